//! Boils what the server sends down to an index entry.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::managers::Managers;
use super::owner::{self, Owner};
use crate::object::{Annotations, Checksum, GroupKind, ObjectId};
use crate::plan::{Live, assess};

/// Short-lived and without `Debug`: an annotation can hold a whole Secret.
#[derive(Deserialize)]
pub struct Observed {
    pub metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    generation: i64,
    deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    pub managed_fields: Managers,
}

impl Observed {
    pub fn index(&self, kind: &GroupKind, owner: &Owner) -> (ObjectId, Live) {
        let Metadata {
            name,
            namespace,
            generation,
            ..
        } = &self.metadata;
        let parse = |raw: Option<&RawValue>| {
            raw.and_then(|raw| serde_json::from_str(raw.get()).ok())
                .unwrap_or(Value::Null)
        };
        // A CRD's spec is large, and says nothing about its health.
        let spec = parse(self.spec.as_deref().filter(|_| !kind.is_crd()));
        let health = assess(kind, *generation, &spec, &parse(self.status.as_deref()));
        (
            ObjectId::new(kind.clone(), namespace.as_deref(), name),
            Live {
                health,
                ..self.metadata.live(owner)
            },
        )
    }
}

impl Metadata {
    pub fn live(&self, owner: &Owner) -> Live {
        let annotation = |key: &str| self.annotations.get(key).map(String::as_str);
        let [annotations, labels] = [&self.annotations, &self.labels].map(|map| {
            map.iter()
                .map(|(key, text)| (key.as_str(), text.as_str()))
                .collect()
        });
        let (annotations, _) = Annotations::read(&annotations, &labels);
        let checksum = annotation(owner::CHECKSUM)
            .and_then(Checksum::parse)
            .unwrap_or_default();
        let [stack, source] =
            [owner::STACK, owner::SOURCE].map(|key| annotation(key).unwrap_or_default());
        Live {
            uid: self.uid.as_str().into(),
            version: self.resource_version.parse().unwrap_or(0),
            generation: self.generation,
            fields: self.managed_fields.fingerprint(owner),
            checksum: checksum.short(),
            stamp: Live::stamp_of(&checksum, stack, source),
            stack: stack.into(),
            source: source.into(),
            adopted: annotation(owner::ADOPTED).is_some(),
            deleting: self.deletion_timestamp.is_some(),
            mode: annotations.mode,
            prune: annotations.prune,
            has_unknown_annotation: annotations.unknown_key.is_some(),
            wave: annotations.wave,
            ca_injected: self.managed_fields.injected_ca(owner),
            health: None,
            others: self.managed_fields.others(owner),
            hand_editors: self.managed_fields.hand_editors(owner),
        }
    }
}
