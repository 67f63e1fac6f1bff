//! The desired set, with no daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::stack_folder::StackFolder;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::Object;
use crate::plan::{self, Resolved};
use crate::sources::{self, ClusterUse};
use crate::stack::{SourceUpdate, StackName, UnpinnedChart};
use crate::status::Now;

/// A chart can need the CRDs of a chart that needs those of a third. Longer chains are not followed.
pub const MOST_READINGS: usize = 5;

pub struct DesiredSet {
    pub resolved: Resolved,
    /// Each stack's file or folder.
    pub paths: BTreeMap<StackName, Arc<str>>,
    pub unpinned: Vec<UnpinnedChart>,
}

impl DesiredSet {
    /// Blocks.
    pub fn read(config: &Config, cluster: ClusterUse) -> Self {
        let updates = sources::read_once(config, cluster);
        let path = |update: &SourceUpdate| match update {
            SourceUpdate::Stack { name, path, .. } => Some((name.clone(), path.clone())),
            _ => None,
        };
        let unpinned = |update: &SourceUpdate| match update {
            SourceUpdate::Inputs(inputs) => Some(inputs.unpinned.clone()),
            _ => None,
        };
        Self {
            paths: updates.iter().filter_map(path).collect(),
            unpinned: updates.iter().find_map(unpinned).unwrap_or_default(),
            resolved: plan::resolve(updates, Now::read()),
        }
    }

    /// Only a chart's objects depend on what the cluster serves.
    pub fn has_charts(&self) -> bool {
        self.paths
            .values()
            .any(|path| StackFolder::at(path).is_chart)
    }

    /// Whether a chart could not be fetched or rendered. Nobody can tell which CRDs and Namespaces it brings.
    pub fn lacks_a_chart(&self) -> bool {
        let failed = self.resolved.diagnostics.iter().map(|(stack, _)| stack);
        let mut paths = failed.filter_map(|stack| self.paths.get(stack));
        paths.any(|path| StackFolder::at(path).is_chart)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.resolved.objects.iter().map(|(_, _, object)| object)
    }

    /// Those of the chosen stacks, and those of whole directories, where any stack might lie.
    pub fn errors(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<Diagnostic> {
        let all = self.resolved.diagnostics.iter();
        let chosen = all.filter(|(stack, _)| stack.is_empty() || is_chosen(stack));
        let mut errors: Vec<_> = chosen.map(|(_, error)| error.clone()).collect();
        errors.dedup();
        errors
    }

    /// `group/version` and `group/version/Kind` of each CRD, as a chart's `.Capabilities` has them.
    fn defined_apis(&self) -> BTreeSet<String> {
        let mut apis = BTreeSet::new();
        for object in self.objects() {
            let Some(definition) = &object.defines else {
                continue;
            };
            for version in object.served_versions() {
                let api_version = definition.kind.api_version(&version);
                apis.insert(format!("{api_version}/{}", definition.kind.kind()));
                apis.insert(api_version);
            }
        }
        apis
    }
}

/// Charts see the CRDs of all stacks, as they would on a node. Blocks.
pub fn read_offline(config: &Config) -> DesiredSet {
    let mut config = config.clone();
    let mut desired = DesiredSet::read(&config, ClusterUse::Offline);
    for _ in 1..MOST_READINGS {
        let mut apis = desired.defined_apis();
        apis.retain(|api| !config.assumed_apis.contains(api));
        if apis.is_empty() || !desired.has_charts() {
            break;
        }
        config.assumed_apis.extend(apis);
        desired = DesiredSet::read(&config, ClusterUse::Offline);
    }
    desired
}
