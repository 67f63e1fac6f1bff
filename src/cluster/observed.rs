//! Reduces an object from the server to an entry of the planner's live index.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::managed_fields::ManagedFields;
use super::fields::server_defaults;
use super::owner::Owner;
use crate::client::{ApiError, shorten};
use crate::object::{Annotations, Checksum, GroupKind, ObjectId, keys};
use crate::plan::{AppliedHash, Detail, Live, assess};
use crate::status::Timestamp;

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
    pub managed_fields: ManagedFields,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// A condition of a Node or a Pod.
#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    pub r#type: String,
    status: String,
    pub reason: String,
    pub message: String,
    pub last_heartbeat_time: Option<String>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn explanation(&self) -> String {
        let said = [&self.message, &self.reason]
            .into_iter()
            .find(|text| !text.is_empty());
        said.map_or_else(
            || format!("{} is {}", self.r#type, self.status),
            |text| shorten(text),
        )
    }
}

/// One odd time must not make a whole list unreadable.
pub fn parse_time(text: &Option<String>) -> Option<Timestamp> {
    Timestamp::deserialize(Value::from(text.as_deref()?)).ok()
}

impl Observed {
    /// Whether nobody has written its status. A CRD's defaults may have put empty lists and maps there.
    pub fn is_silent(&self) -> bool {
        fn is_empty(value: &Value) -> bool {
            match value {
                Value::Object(fields) => fields.values().all(is_empty),
                Value::Array(items) => items.is_empty(),
                other => other.is_null(),
            }
        }
        let status = self.status.as_ref();
        status.is_none_or(|raw| serde_json::from_str(raw.get()).is_ok_and(|it| is_empty(&it)))
    }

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
        let status = parse(self.status.as_deref());
        let health = assess(kind, *generation, &spec, &status);
        let annotations = &self.metadata.annotations;
        let has_node = annotations.contains_key("volume.kubernetes.io/selected-node");
        let detail = Detail::of(kind, *generation, &spec, &status, has_node).map(Box::new);
        (
            ObjectId::new(kind.clone(), namespace.as_deref(), name),
            Live {
                health,
                detail,
                ..self.metadata.live(owner)
            },
        )
    }
}

impl Metadata {
    pub fn of(object: &Value) -> Result<Self, ApiError> {
        Self::deserialize(&object["metadata"]).map_err(ApiError::unreadable)
    }

    /// 0 from a server whose versions are not numbers.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub fn live(&self, owner: &Owner) -> Live {
        let annotation = |key: &str| self.annotations.get(key).map(String::as_str);
        let [annotations, labels] = [&self.annotations, &self.labels].map(|map| {
            map.iter()
                .map(|(key, text)| (key.as_str(), text.as_str()))
                .collect()
        });
        let (annotations, _) = Annotations::read(&annotations, &labels);
        let checksum = annotation(keys::CHECKSUM)
            .and_then(Checksum::parse)
            .unwrap_or_default();
        let stack = annotation(keys::STACK).unwrap_or_default();
        let source = annotation(keys::SOURCE).unwrap_or_default();
        Live {
            uid: self.uid.as_str().into(),
            version: self.version(),
            generation: self.generation,
            fields: self.managed_fields.fingerprint(owner),
            checksum: checksum.short(),
            applied_hash: AppliedHash::of(&checksum, stack, source),
            stack: stack.into(),
            source: source.into(),
            adopted: annotation(keys::ADOPTED).is_some(),
            deleting: self.deletion_timestamp.is_some(),
            mode: annotations.mode,
            prune: annotations.prune,
            has_unknown_annotation: annotations.unknown_key.is_some(),
            wave: annotations.wave,
            is_hook: annotations.is_hook,
            ca_injected: self.managed_fields.injected_ca(owner),
            owns_account: server_defaults::has_account(self.managed_fields.our_fields(owner)),
            has_our_schema: self.managed_fields.our_fields(owner)["f:spec"]["f:versions"]
                .is_object(),
            has_owner: !self.owner_references.is_empty(),
            was_autoscaled: self.managed_fields.was_autoscaled(),
            health: None,
            awaits_watch: false,
            detail: None,
            others: self.managed_fields.others(owner),
            hand_editors: self.managed_fields.hand_editors(owner),
        }
    }
}
