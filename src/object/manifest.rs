//! One checked manifest, kept as canonical JSON.

use std::sync::Arc;

use serde_json::Value;

use super::annotations::Annotations;
use super::checksum::Checksum;
use super::field_error::FieldError;
use super::id::{GroupKind, ObjectId};
use super::interned::Interned;
use super::{exported, validation};
use crate::diagnostic::{Diagnostic, Origin};

static VERSIONS: Interned<Arc<str>> = Interned::new();

/// The kind that a CustomResourceDefinition defines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub kind: GroupKind,
    pub namespaced: bool,
}

/// A declared object. It has no `Debug` of its text, which may be secret.
#[derive(Clone)]
pub struct Object {
    /// The declared identity. It always has a namespace, the stack's if it names none; `Scopes` drops it where the kind
    /// has none.
    pub declared: ObjectId,
    pub version: Arc<str>,
    pub origin: Origin,
    /// The checksum of the canonical JSON, which leaves the namespace out.
    pub checksum: Checksum,
    pub annotations: Annotations,
    /// A Secret, or anything that was decrypted: its values are never shown or published unkeyed.
    pub sensitive: bool,
    /// Whether it was read from decrypted text. Not kept in stored revisions.
    pub decrypted: bool,
    pub defines: Option<Box<Definition>>,
    json: Box<str>,
}

impl Object {
    /// Checks a document and strips what the server sets. `namespace` is for one that names none.
    pub fn new(mut value: Value, namespace: &str, origin: Origin) -> Result<Self, Vec<FieldError>> {
        let (declared, version) =
            validation::identify(&value, namespace).map_err(|error| vec![error])?;
        let version = VERSIONS.share(version.into());
        let mut errors = validation::string_map_errors(&value, declared.kind());
        let pairs = |map: &str| {
            let entries = value["metadata"][map].as_object().into_iter().flatten();
            entries
                .filter_map(|(key, text)| Some((key.as_str(), text.as_str()?)))
                .collect()
        };
        let (annotations, annotation_errors) =
            Annotations::read(&pairs("annotations"), &pairs("labels"));
        errors.extend(annotation_errors);
        if !errors.is_empty() {
            return Err(errors);
        }
        exported::strip(&mut value);
        let defines = declared
            .kind()
            .is_crd()
            .then(|| definition(&value["spec"]))
            .flatten();
        // serde_json keeps keys sorted, so this text is canonical.
        let json = value.to_string().into_boxed_str();
        let checksum = Checksum::of(&*json);
        let sensitive = declared.kind().is_secret();
        Ok(Self {
            declared,
            version,
            origin,
            checksum,
            annotations,
            sensitive,
            decrypted: false,
            defines,
            json,
        })
    }

    /// Reads back what [`Self::json`] gave.
    pub fn from_stored(json: &str, namespace: &str, origin: Origin) -> Option<Self> {
        Self::new(parse_own(json), namespace, origin).ok()
    }

    pub fn kind(&self) -> &GroupKind {
        self.declared.kind()
    }

    pub fn unknown_key_warning(&self) -> Option<Diagnostic> {
        let (message, remedy) = self.annotations.explain_unknown_key()?;
        let object = format!("{}/{}", self.kind().kind(), self.declared.name());
        Some(Diagnostic {
            object: Some(object),
            ..Diagnostic::new(message)
                .at(&self.origin)
                .with_remedy(remedy)
        })
    }

    /// The served versions of a CustomResourceDefinition.
    pub fn served_versions(&self) -> Vec<String> {
        let definition = parse_own(&self.json);
        let versions = definition["spec"]["versions"]
            .as_array()
            .into_iter()
            .flatten();
        let served = versions.filter(|version| version["served"] == true);
        served
            .filter_map(|it| Some(it["name"].as_str()?.to_owned()))
            .collect()
    }

    /// Canonical JSON, without `metadata.namespace`.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The whole object under its resolved identity, without our annotations.
    pub fn to_value(&self, id: &ObjectId) -> Value {
        let mut value = parse_own(&self.json);
        if let Some(namespace) = id.namespace() {
            value["metadata"]["namespace"] = namespace.into();
        }
        value
    }
}

impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {:?} at {}",
            self.declared, self.checksum, self.origin
        )
    }
}

fn parse_own(json: &str) -> Value {
    let mut reader = serde_json::Deserializer::from_str(json);
    // Its depth was limited when it was first read.
    reader.disable_recursion_limit();
    serde::Deserialize::deserialize(&mut reader).unwrap_or_default()
}

fn definition(spec: &Value) -> Option<Box<Definition>> {
    let kind = GroupKind::new(spec["group"].as_str()?, spec["names"]["kind"].as_str()?);
    Some(Box::new(Definition {
        kind,
        namespaced: spec["scope"] != "Cluster",
    }))
}
