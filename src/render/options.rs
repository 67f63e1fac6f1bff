//! How one stack's text becomes objects: its namespace, variables and exclusions.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::cache::ProgramOutput;
use super::rendered::Rendered;
use super::variables::Variables;
use crate::config::VersionRange;
use crate::object::text::{Expand, Reader, RepeatedKeys};
use crate::object::{Checksum, GroupKind, ObjectId, ObjectRef};
use crate::stack::{CrdPolicy, StackSettings};

/// A stack's `trueup.yaml`, checked.
#[derive(PartialEq)]
pub struct StackOptions {
    pub settings: StackSettings,
    pub namespace: String,
    /// The variables, if the stack opts in.
    pub variables: Option<Variables>,
    /// A secret variable went into the settings, and so may be in any object.
    pub holds_secret: bool,
    /// Whether the variables go into `trueup.yaml` and values files, and never into manifests. That is so for
    /// `substitute: inputs`, and for a chart with `substitute: flux`.
    pub substitutes_inputs_only: bool,
    pub exclude: Vec<ObjectRef>,
    pub helm: Option<HelmSettings>,
}

impl Default for StackOptions {
    fn default() -> Self {
        Self {
            settings: StackSettings::default(),
            namespace: "default".into(),
            variables: None,
            holds_secret: false,
            substitutes_inputs_only: false,
            exclude: Vec::new(),
            helm: None,
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct HelmSettings {
    pub chart: Option<String>,
    /// The chart's repository. With this, `chart` is a name, until `sources` has put the path of the fetched chart in
    /// its place.
    pub repository: Option<String>,
    pub version: Option<VersionRange>,
    /// The checksum of the chart's archive.
    pub digest: Option<Checksum>,
    pub release: Option<String>,
    pub values_files: Vec<String>,
    pub values: Map<String, Value>,
    /// Values by their paths, as for Helm's `--set`.
    pub set: Map<String, Value>,
    pub skip_schema_validation: bool,
    pub create_namespace: bool,
    pub crds: CrdPolicy,
    pub wait: bool,
    pub patches: Vec<HelmPatch>,
}

impl Default for HelmSettings {
    fn default() -> Self {
        Self {
            chart: None,
            repository: None,
            version: None,
            digest: None,
            release: None,
            values_files: Vec::new(),
            values: Map::new(),
            set: Map::new(),
            skip_schema_validation: false,
            create_namespace: false,
            crds: CrdPolicy::Own,
            wait: true,
            patches: Vec::new(),
        }
    }
}

/// An entry of a kustomization's `patches`. It has either `patch` or `path`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HelmPatch {
    pub patch: Option<String>,
    pub path: Option<String>,
    pub target: Option<Map<String, Value>>,
    pub options: Option<Map<String, Value>>,
}

/// Whether variables are expanded in a text.
#[derive(Clone, Copy, PartialEq)]
pub enum Expansion {
    AsSettingsSay,
    Never,
}

/// Manifests as text.
pub struct ManifestText<'a> {
    pub text: &'a str,
    pub source: &'a Arc<str>,
    /// Whether something decrypted went into it.
    pub secret: bool,
}

impl StackOptions {
    pub(super) fn expands_output(&self) -> bool {
        self.variables.is_some() && !self.substitutes_inputs_only
    }

    pub(super) fn variables_for_values(&self) -> Option<&Variables> {
        self.variables
            .as_ref()
            .filter(|_| self.substitutes_inputs_only)
    }

    pub(super) fn read_output(&self, output: &ProgramOutput, source: &Arc<str>) -> Rendered {
        let manifests = ManifestText {
            text: &output.text,
            source,
            secret: output.secret,
        };
        self.read(manifests, |_| true)
    }

    /// Reads the objects. `prepare` may edit each object that is not excluded, and says whether to keep it.
    pub(super) fn read(
        &self,
        manifests: ManifestText,
        prepare: impl FnMut(&mut Value) -> bool,
    ) -> Rendered {
        self.read_with(
            manifests,
            RepeatedKeys::Refused,
            Expansion::AsSettingsSay,
            prepare,
        )
    }

    pub(super) fn read_with(
        &self,
        manifests: ManifestText,
        repeated_keys: RepeatedKeys,
        expansion: Expansion,
        mut prepare: impl FnMut(&mut Value) -> bool,
    ) -> Rendered {
        let expands = expansion == Expansion::AsSettingsSay && self.expands_output();
        let variables = self.variables.as_ref().filter(|_| expands);
        let expand = variables.map(|variables| |text: &str| variables.expand(text));
        let names_secret = variables.is_some_and(|all| all.is_secret_in(manifests.text));
        let reader = Reader {
            secret: manifests.secret || names_secret || self.holds_secret,
            expand: expand.as_ref().map(|expand| expand as Expand),
            expands_text: variables.is_some_and(Variables::go_into_text),
            repeated_keys,
            ..Reader::new(manifests.source.clone(), &self.namespace)
        };
        let mut excluded = BTreeSet::new();
        let parsed = reader.read(manifests.text, &mut |value| {
            let matches = self.exclusions(value);
            excluded.extend(&matches);
            matches.is_empty() && prepare(value)
        });
        Rendered {
            objects: parsed.objects,
            errors: parsed.errors,
            warnings: parsed.warnings,
            excluded,
            variables: None,
            release: None,
        }
    }

    /// Goes by the raw value, so that an invalid object can be excluded too.
    fn exclusions(&self, value: &Value) -> Vec<usize> {
        if self.exclude.is_empty() {
            return Vec::new();
        }
        let text = |pointer| {
            value
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let (group, _) = text("/apiVersion").split_once('/').unwrap_or_default();
        let namespace = match text("/metadata/namespace") {
            "" => &self.namespace,
            named => named,
        };
        let kind = GroupKind::new(group, text("/kind"));
        let id = ObjectId::new(kind, Some(namespace), text("/metadata/name"));
        (0..self.exclude.len())
            .filter(|index| self.exclude[*index].matches(&id))
            .collect()
    }
}
