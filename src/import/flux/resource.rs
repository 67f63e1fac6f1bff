//! One object of a unit's build.

use std::path::PathBuf;

use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::import::fields::text_at;
use crate::import::objects::{group_of, namespace_of};
use crate::import::place::line_of_field;

/// The labels of what `flux install` makes. People put `part-of: flux` alone on their own dashboards and monitors.
pub const FLUX_ITSELF: &str = "app.kubernetes.io/part-of=flux,app.kubernetes.io/instance";

/// The place of a unit in the order in which they were found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnitIndex(pub usize);

#[derive(Clone)]
pub struct Resource {
    /// The object, with `${NAME}` as it is in the files.
    pub written: Value,
    /// The same as kustomize prints it, which is the text that Flux expands.
    pub text: String,
    /// The object, with every variable expanded whose value is known.
    pub value: Value,
    pub file: PathBuf,
    pub unit: UnitIndex,
}

/// What a `sourceRef`, `valuesFrom` or `dependsOn` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Resource {
    pub fn kind(&self) -> &str {
        text_at(&self.value, "/kind")
    }

    pub fn name(&self) -> &str {
        text_at(&self.value, "/metadata/name")
    }

    pub fn namespace(&self) -> &str {
        namespace_of(&self.value)
    }

    pub fn group(&self) -> &str {
        group_of(&self.value)
    }

    /// Whether only Flux's controllers, or its operator, would act on it.
    pub fn is_for_flux(&self) -> bool {
        self.group().ends_with(".fluxcd.io") || self.group() == "fluxcd.controlplane.io"
    }

    pub fn is_flux_itself(&self) -> bool {
        let labels = &self.value["metadata"]["labels"];
        FLUX_ITSELF
            .split(',')
            .all(|term| match term.split_once('=') {
                Some((key, value)) => labels[key] == value,
                None => labels.get(term).is_some(),
            })
    }

    /// Whether it stays an object in its unit's stack.
    pub fn is_kept(&self) -> bool {
        !self.is_for_flux() && !self.is_flux_itself()
    }

    pub fn is_kustomization(&self) -> bool {
        self.is_for_flux() && self.kind() == "Kustomization"
    }

    pub fn is_release(&self) -> bool {
        self.is_for_flux() && self.kind() == "HelmRelease"
    }

    pub fn is_encrypted(&self) -> bool {
        self.written.get("sops").is_some()
    }

    pub fn reference(&self) -> Reference {
        Reference {
            kind: self.kind().to_owned(),
            namespace: self.namespace().to_owned(),
            name: self.name().to_owned(),
        }
    }

    pub fn is(&self, reference: &Reference) -> bool {
        self.kind() == reference.kind
            && self.name() == reference.name
            && self.namespace() == reference.namespace
            && (self.is_for_flux() || self.group().is_empty())
    }

    /// What `entry` leaves out is as in this resource.
    pub fn referent(&self, entry: &Value) -> Reference {
        let or = |key: &str, own: &str| entry[key].as_str().unwrap_or(own).to_owned();
        Reference {
            kind: or("kind", self.kind()),
            namespace: or("namespace", self.namespace()),
            name: or("name", ""),
        }
    }

    pub fn referents(&self, pointer: &str) -> Vec<Reference> {
        let entries = self.value.pointer(pointer).and_then(Value::as_array);
        entries
            .into_iter()
            .flatten()
            .map(|entry| self.referent(entry))
            .collect()
    }

    /// Says that the omission is about this resource, unless it names an object already.
    pub fn place(&self, omission: Diagnostic) -> Diagnostic {
        self.place_at("", omission)
    }

    /// The same, at a field such as `spec.test`.
    pub fn place_at(&self, field: &str, omission: Diagnostic) -> Diagnostic {
        let mut omission = match omission.file {
            Some(_) => omission,
            None => Diagnostic {
                line: line_of_field(&self.file, &self.written, field),
                ..omission.in_file(&self.file)
            },
        };
        let title = || self.reference().to_string();
        omission.object.get_or_insert_with(title);
        omission
    }

    pub fn place_all(&self, omissions: Vec<(String, Diagnostic)>) -> Vec<Diagnostic> {
        let placed = |(field, omission): (String, _)| self.place_at(&field, omission);
        omissions.into_iter().map(placed).collect()
    }

    /// Whether it has this annotation or label with the value `disabled`, as Flux's switches are written.
    pub fn disables(&self, key: &str) -> bool {
        let maps = ["labels", "annotations"].map(|map| &self.written["metadata"][map]);
        maps.iter().any(|map| map[key] == "disabled")
    }

    pub fn opts_out_of_variables(&self) -> bool {
        self.disables("kustomize.toolkit.fluxcd.io/substitute")
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

pub fn find<'a>(resources: &'a [Resource], reference: &Reference) -> Option<&'a Resource> {
    resources.iter().find(|resource| resource.is(reference))
}
