//! What a component is, and how it becomes a stack.

use std::sync::Arc;

use include_dir::{Dir, include_dir};
use k8s_openapi::api::rbac::v1::{RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::config::Config;
use crate::diagnostic::{Diagnostic, Origin};
use crate::object::Object;
use crate::object::text::{Reader, decode};
use crate::stack::{Content, Reading, StackSettings};

static MANIFESTS: Dir<'static> = include_dir!("$CARGO_MANIFEST_DIR/manifests");

/// A built-in stack. It is ready when its objects are healthy, like any stack.
pub struct Component {
    /// The stack's name.
    pub name: &'static str,
    pub depends_on: &'static [&'static str],
    /// The operating system of the nodes to which its pods are kept.
    pub os: Option<&'static str>,
    /// Whether it may take over objects that someone else made.
    pub may_adopt: bool,
    pub enabled: fn(&Config) -> bool,
    pub objects: fn(&Config) -> Result<Vec<Value>, Diagnostic>,
}

impl Component {
    pub fn read(&self, config: &Config) -> Reading {
        let objects = (self.objects)(config)
            .and_then(|values| values.into_iter().map(|value| self.object(value)).collect());
        let depends_on = self.depends_on.iter().map(|name| (*name).into()).collect();
        let settings = StackSettings {
            depends_on,
            ..StackSettings::default()
        };
        match objects {
            Ok(objects) => Reading::Read(Content {
                objects,
                settings,
                ..Content::default()
            }),
            Err(error) if error.file.is_some() => Reading::Failed(vec![error]),
            Err(error) => Reading::Failed(vec![error.in_file(&config.file)]),
        }
    }

    fn object(&self, mut value: Value) -> Result<Arc<Object>, Diagnostic> {
        if let (Some(os), Some(pod)) = (self.os, value.pointer_mut("/spec/template/spec")) {
            pod["nodeSelector"]["kubernetes.io/os"] = os.into();
        }
        let origin = Origin {
            source: self.name.into(),
            line: 0,
        };
        let object = Object::new(value, "default", origin).map_err(|errors| {
            let messages: Vec<_> = errors.into_iter().map(|error| error.message).collect();
            Diagnostic::new(messages.join("; "))
        })?;
        Ok(Arc::new(object))
    }
}

/// The text of a file under `manifests/`.
pub fn embedded_text(path: &str) -> Result<&'static str, Diagnostic> {
    let text = MANIFESTS
        .get_file(path)
        .and_then(|file| file.contents_utf8());
    text.ok_or_else(|| Diagnostic::new(format!("this build lacks manifests/{path}")))
}

/// The objects in a folder of `manifests/`.
pub fn embedded_objects(folder: &str) -> Result<Vec<Value>, Diagnostic> {
    let mut objects = Vec::new();
    for file in MANIFESTS.get_dir(folder).into_iter().flat_map(Dir::files) {
        let documents = documents_in(file.contents()).map_err(|errors| {
            let cause = errors.first().map(ToString::to_string).unwrap_or_default();
            Diagnostic::new(format!(
                "this build's manifests/{folder} is broken: {cause}"
            ))
        })?;
        objects.extend(documents);
    }
    Ok(objects)
}

/// Reads YAML documents, in the same dialect as users' files.
fn documents_in(bytes: &[u8]) -> Result<Vec<Value>, Vec<Diagnostic>> {
    let text = decode(bytes).map_err(|error| vec![error])?;
    Reader::new("", "").values(&text)
}

pub fn metadata(namespace: Option<&str>, name: &str) -> ObjectMeta {
    ObjectMeta {
        namespace: namespace.map(Into::into),
        name: Some(name.into()),
        ..ObjectMeta::default()
    }
}

pub fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef {
        api_group: "rbac.authorization.k8s.io".into(),
        kind: kind.into(),
        name: name.into(),
    }
}

pub fn service_account(namespace: &str, name: &str) -> Subject {
    Subject {
        api_group: None,
        kind: "ServiceAccount".into(),
        name: name.into(),
        namespace: Some(namespace.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    /// Stored checksums may come from either dialect, so a bare `yes` or `0644` would rewrite the object.
    #[test]
    fn every_embedded_file_reads_the_same_in_yaml_1_1_and_1_2() {
        let files: Vec<_> = MANIFESTS.dirs().flat_map(Dir::files).collect();
        assert!(files.len() >= 13);
        for file in files {
            let documents = serde_yaml::Deserializer::from_slice(file.contents());
            let expected: Vec<_> = documents
                .map(|document| Value::deserialize(document).unwrap())
                .collect();
            assert_eq!(
                documents_in(file.contents()).unwrap(),
                expected,
                "{}",
                file.path().display()
            );
        }
    }
}
