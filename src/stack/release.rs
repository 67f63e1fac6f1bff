//! A chart's place in Helm's life cycle, as `render` and the planner tell each other of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hook::Hook;
use super::name::StackName;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, ObjectId};

/// A chart with its values, and the release that is to be made of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chart {
    pub release: Arc<str>,
    pub namespace: Arc<str>,
    /// The checksum of the chart's files and its values.
    pub inputs: Checksum,
}

impl Chart {
    /// To Helm, another name or namespace is another release.
    pub fn is_same_release(&self, other: &Self) -> bool {
        self.release == other.release && self.namespace == other.namespace
    }
}

/// A chart that has no output yet, and is rendered once the planner orders it.
#[derive(Clone, Debug, Hash)]
pub struct Unrendered {
    pub chart: Chart,
    pub depends_on: Vec<StackName>,
}

/// Has a stack rendered again, whatever the cache holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RenderOrder {
    /// Tells it from every other order of this process.
    pub serial: u64,
    /// Without this, a chart goes back to being [`Unrendered`].
    pub release: Option<ReleaseOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReleaseOrder {
    /// The order is void if the chart has changed since.
    pub inputs: Checksum,
    pub revision: NextRevision,
    /// What the chart has in `crds/` is known to be established.
    pub has_crds: bool,
}

/// What `.Release.Revision` is to be. Revision 1 is the install, and every later one an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextRevision {
    Known(u32),
    /// We have applied nothing of it. If Helm has installed it, it is the one after Helm's, and otherwise 1.
    AfterHelm,
    /// We have applied it, and the record says no more. It is the one after the last render, or 1.
    AfterLastRender,
}

/// Whether a render could see the kinds that the chart's own `crds/` define.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OwnCrds {
    Established,
    /// It saw whatever the cluster had at the time.
    Unknown,
    /// It failed against the cluster, and was made without one. Only its CRDs may be applied.
    Assumed,
}

/// `helm.crds`: what becomes of the CRDs in a chart's `crds/`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CrdPolicy {
    /// Creates those that are missing, and updates those that this release wrote. Charts ship old copies of shared
    /// CRDs, and an older schema drops the newer fields from every stored object.
    #[default]
    Own,
    Replace,
    Skip,
}

/// What a chart's output is to Helm, beyond its objects.
#[derive(Debug)]
pub struct Release {
    pub chart: Chart,
    pub revision: u32,
    /// The serial of the order that it answers; `None` if it came from the cache.
    pub order: Option<u64>,
    /// Whether the output is in format 1, whose hooks ran as waves.
    pub is_inherited: bool,
    pub own_crds: OwnCrds,
    /// The objects from `crds/`, as they are declared.
    pub crds: BTreeSet<ObjectId>,
    pub crd_policy: CrdPolicy,
    /// The install and upgrade hooks, in the order in which Helm runs them.
    pub hooks: Vec<Hook>,
    /// A warning for each delete and rollback hook.
    pub skipped: Vec<Diagnostic>,
    /// Post hooks wait for the other objects to be healthy.
    pub wait: bool,
}
