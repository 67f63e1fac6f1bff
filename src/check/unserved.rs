//! Why the throwaway server has no such kind.

use crate::cluster::{Objection, ServedKinds};
use crate::object::Object;

pub enum Unserved {
    Mistyped(Objection),
    /// The kind's CRD is in none of the files.
    Undefined(Objection),
    /// An APIService among the files would serve it.
    Aggregated(Objection),
    /// The CRD has an error of its own, which is the one to fix.
    RefusedDefinition,
}

impl Unserved {
    /// Says why a kind is not served. `all` is every object of the files.
    pub fn explain(object: &Object, all: &[&Object], served: &ServedKinds) -> Self {
        let kind = object.kind();
        let api_version = kind.api_version(&object.version);
        let mut definitions = all.iter().filter_map(|it| it.defines.as_ref());
        if !served.has_kind(kind) && definitions.any(|it| it.kind == *kind) {
            return Self::RefusedDefinition;
        }
        let api_service = format!("{}.{}", object.version, kind.group());
        let serves_it =
            |it: &&Object| it.kind().kind() == "APIService" && it.declared.name() == api_service;
        if all.iter().any(serves_it) {
            let note = format!("{api_version} is served by a pod, and none runs here");
            return Self::Aggregated(Objection::new(&["kind"], note, ""));
        }

        let message = format!("the apiserver has no {} in {api_version}", kind.kind());
        if let Some((key, meant)) = served.correction(kind, &object.version) {
            let remedy = format!("did you mean `{key}: {meant}`?");
            return Self::Mistyped(Objection::new(&[key], message, remedy));
        }
        // The group of a CRD always has a dot.
        if !kind.group().contains('.') {
            let remedy = "correct kind and apiVersion; Kubernetes may have removed it";
            return Self::Mistyped(Objection::new(&["kind"], message, remedy));
        }
        Self::Undefined(Objection::new(
            &["kind"],
            format!("{message}, and no stack declares its CRD"),
            "add the CRD, in a further --dir if it is only for this check, or use --allow-missing",
        ))
    }
}
