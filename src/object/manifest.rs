//! One checked manifest, kept as canonical JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::keys;
use super::{Annotations, Checksum, Diagnostic, GroupKind, ObjectId, Origin};

/// What is wrong inside one object. It never quotes a value.
#[derive(Debug, PartialEq, Eq)]
pub struct Flaw {
    /// Keys from the object's root to the offending value; the reader turns them into a line.
    pub path: Vec<String>,
    pub message: String,
    pub remedy: &'static str,
}

impl Flaw {
    pub(super) fn new(path: &[&str], message: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            path: path.iter().map(|key| (*key).to_owned()).collect(),
            message: message.into(),
            remedy,
        }
    }
}

/// The kind that a CustomResourceDefinition defines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub kind: GroupKind,
    pub namespaced: bool,
}

/// Has no `Debug` of its text, which may be secret.
#[derive(Clone)]
pub struct Object {
    /// Always has a namespace, the stack's if it names none; `Scopes` drops it where the kind has none.
    pub declared: ObjectId,
    pub version: Box<str>,
    pub origin: Origin,
    /// Of the canonical JSON, which leaves the namespace out.
    pub checksum: Checksum,
    pub annotations: Annotations,
    /// A Secret, or anything that was decrypted: its values are never shown or published unkeyed.
    pub sensitive: bool,
    /// It was read from decrypted text. Not kept in stored revisions.
    pub decrypted: bool,
    pub defines: Option<Box<Definition>>,
    json: Box<str>,
}

impl Object {
    /// Checks a document and strips what the server sets. `namespace` is for one that names none.
    pub fn new(mut value: Value, namespace: &str, origin: Origin) -> Result<Self, Vec<Flaw>> {
        let (declared, version) = identify(&value, namespace)?;
        let mut flaws = string_map_flaws(&value, declared.kind());
        let pairs = |map: &str| {
            let entries = value["metadata"][map].as_object().into_iter().flatten();
            entries
                .filter_map(|(key, text)| Some((key.as_str(), text.as_str()?)))
                .collect()
        };
        let (annotations, mark_flaws) = Annotations::read(&pairs("annotations"), &pairs("labels"));
        flaws.extend(mark_flaws);
        if !flaws.is_empty() {
            return Err(flaws);
        }
        strip_server_fields(&mut value);
        let defines = declared
            .kind()
            .is_crd()
            .then(|| definition(&value["spec"]))
            .flatten();
        // serde_json keeps keys sorted, so this text is canonical.
        let json = value.to_string().into_boxed_str();
        let (checksum, sensitive) = (Checksum::of(&*json), declared.kind().is_secret());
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

    /// Canonical JSON, without `metadata.namespace`.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The whole object under its resolved identity, without our marks.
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

fn identify(value: &Value, default_namespace: &str) -> Result<(ObjectId, Box<str>), Vec<Flaw>> {
    const NOT_A_MANIFEST: &str = "add it, or list the file in .trueupignore if it is no manifest";
    let text = |path: &[&str], remedy: &'static str| {
        let field = path.join(".");
        match path.iter().fold(value, |value, key| &value[key]) {
            Value::String(text) if !text.is_empty() => Ok(text.as_str()),
            Value::Null | Value::String(_) => Err(Flaw::new(
                path,
                format!("the document has no {field}"),
                remedy,
            )),
            _ => Err(Flaw::new(
                path,
                format!("{field} must be a string"),
                "put it in quotes",
            )),
        }
    };
    // These become parts of a URL.
    let segment = |path: &[&str], text: &str| match text {
        "" | "." | ".." => Err(Flaw::new(
            path,
            format!("{} is not valid", path.join(".")),
            "correct it",
        )),
        _ if text.contains(['/', '%']) || text.contains(char::is_control) => {
            let message = format!(
                "{} may not hold `/`, `%` or a control character",
                path.join(".")
            );
            Err(Flaw::new(path, message, "correct it"))
        }
        _ => Ok(()),
    };
    let identity = || {
        let kind = text(&["kind"], NOT_A_MANIFEST)?;
        if !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Flaw::new(
                &["kind"],
                "kind must be one word, such as ConfigMap",
                "correct it",
            ));
        }
        let api_version = text(&["apiVersion"], NOT_A_MANIFEST)?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let plain = |part: &str| {
            part.chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
        };
        if !plain(group) || !plain(version) || group.starts_with('.') {
            return Err(Flaw::new(
                &["apiVersion"],
                "apiVersion must be like v1 or apps/v1",
                "correct it",
            ));
        }
        segment(&["apiVersion"], version)?;
        let name = text(
            &["metadata", "name"],
            "give it a fixed name; generateName cannot be applied",
        )?;
        segment(&["metadata", "name"], name)?;
        let named = &value["metadata"]["namespace"];
        let unnamed = named.is_null() || named == "";
        let namespace = if unnamed {
            default_namespace
        } else {
            text(&["metadata", "namespace"], "")?
        };
        segment(&["metadata", "namespace"], namespace)?;
        Ok((
            ObjectId::new(GroupKind::new(group, kind), Some(namespace), name),
            version.into(),
        ))
    };
    identity().map_err(|flaw| vec![flaw])
}

/// The server answers these mistakes with a 500 that quotes the value, so they are caught here.
fn string_map_flaws(value: &Value, kind: &GroupKind) -> Vec<Flaw> {
    let mut maps: Vec<(&[&str], bool)> = vec![
        (&["metadata", "labels"], false),
        (&["metadata", "annotations"], false),
    ];
    match kind.pair() {
        ("", "ConfigMap") => maps.extend([(&["data"][..], false), (&["binaryData"], true)]),
        ("", "Secret") => maps.extend([(&["stringData"][..], false), (&["data"], true)]),
        _ => {}
    }
    let mut flaws = Vec::new();
    for (path, base64) in maps {
        let field = path.join(".");
        let entries = match path.iter().fold(value, |value, key| &value[key]) {
            Value::Null => continue,
            Value::Object(entries) => entries,
            _ => {
                flaws.push(Flaw::new(
                    path,
                    format!("{field} must be a map"),
                    "write `key: value` lines",
                ));
                continue;
            }
        };
        for (key, entry) in entries {
            let (problem, remedy) = match entry {
                Value::String(text)
                    if base64
                        && BASE64_STANDARD
                            .decode(text.replace(['\n', '\r'], ""))
                            .is_err() =>
                {
                    (
                        "is not base64",
                        "encode it, or use stringData (in a ConfigMap, data) for plain text",
                    )
                }
                Value::String(_) | Value::Null => continue,
                Value::Number(_) => ("is a number, and must be a string", "put it in quotes"),
                Value::Bool(_) => ("is a boolean, and must be a string", "put it in quotes"),
                _ => (
                    "is a list or a map, and must be a string",
                    "put it in quotes or a `|` block",
                ),
            };
            flaws.push(Flaw::new(
                &[path, &[key]].concat(),
                format!("{field}.{key} {problem}"),
                remedy,
            ));
        }
    }
    flaws
}

/// Makes saved `kubectl get` output fit to apply, our own marks on it included.
fn strip_server_fields(value: &mut Value) {
    const ANNOTATIONS: [&str; 6] = [
        "deployment.kubernetes.io/revision",
        keys::LAST_APPLIED,
        keys::ADOPTED,
        keys::CHECKSUM,
        keys::SOURCE,
        keys::STACK,
    ];
    super::exported::strip_bindings(value);
    let Some(root) = value.as_object_mut() else {
        return;
    };
    root.remove("status");
    let Some(Value::Object(metadata)) = root.get_mut("metadata") else {
        return;
    };
    metadata
        .retain(|key, _| key != "namespace" && !keys::SERVER_SET_METADATA.contains(&key.as_str()));
    for (map, ours) in [
        ("annotations", &ANNOTATIONS[..]),
        ("labels", &[keys::OWNER_LABEL]),
    ] {
        if let Some(Value::Object(entries)) = metadata.get_mut(map) {
            let before = entries.len();
            entries.retain(|key, _| !ours.contains(&key.as_str()));
            if entries.is_empty() && before > 0 {
                metadata.remove(map);
            }
        }
    }
}

fn definition(spec: &Value) -> Option<Box<Definition>> {
    let kind = GroupKind::new(spec["group"].as_str()?, spec["names"]["kind"].as_str()?);
    Some(Box::new(Definition {
        kind,
        namespaced: spec["scope"] != "Cluster",
    }))
}
