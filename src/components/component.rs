//! What a component is, and how it becomes a stack.

use std::sync::Arc;

use include_dir::{Dir, include_dir};
use k8s_openapi::api::rbac::v1::{RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{Components, Config};
use crate::object::{Content, Diagnostic, Object, Origin, Reading, StackSettings};

static MANIFESTS: Dir<'static> = include_dir!("$CARGO_MANIFEST_DIR/manifests");

/// It is ready when its objects are healthy, like any stack.
pub struct Component {
    /// The stack's name.
    pub name: &'static str,
    pub depends_on: &'static [&'static str],
    /// Its pods are kept to nodes of this operating system.
    pub os: Option<&'static str>,
    /// Whether it may take over objects that someone else made.
    pub may_adopt: bool,
    pub enabled: fn(&Components) -> bool,
    pub objects: fn(&Components) -> Result<Vec<Value>, Diagnostic>,
}

impl Component {
    pub fn read(&self, config: &Config) -> Reading {
        let objects = (self.objects)(&config.components)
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
            Err(diagnostic) if diagnostic.file.is_some() => Reading::Failed(vec![diagnostic]),
            Err(diagnostic) => Reading::Failed(vec![diagnostic.in_file(&config.file)]),
        }
    }

    fn object(&self, mut value: Value) -> Result<Arc<Object>, Diagnostic> {
        if let (Some(os), Some(pod)) = (self.os, value.pointer_mut("/spec/template/spec")) {
            pod["nodeSelector"]["kubernetes.io/os"] = os.into();
        }
        let object = Object::new(
            value,
            "default",
            Origin {
                source: self.name.into(),
                line: 0,
            },
        );
        object.map(Arc::new).map_err(|flaws| {
            Diagnostic::new(flaws.into_iter().map(|f| f.message).collect::<String>())
        })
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
    let files = MANIFESTS.get_dir(folder).into_iter().flat_map(Dir::files);
    let documents = files.flat_map(|file| serde_yaml::Deserializer::from_slice(file.contents()));
    let objects = documents.map(Value::deserialize).collect::<Result<_, _>>();
    objects.map_err(|error| {
        Diagnostic::new(format!(
            "this build's manifests/{folder} is broken: {error}"
        ))
    })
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
