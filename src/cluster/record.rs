//! The record as the cluster holds it: the Secret `kube-system/trueup-NAME`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::owner::{HOME, Owner};
use super::{ApiError, Call, Connection};
use crate::object::Checksum;
use crate::plan::{Record, Removals};

/// Of the Secret's keys `record` and `removals`. The second is there only while it has something to say.
const VERSION: u32 = 1;
const REMOVALS_VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MarkedRecord {
    #[serde(flatten)]
    pub record: Record,
    pub mark: Mark,
}

/// The daemon that wrote last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub daemon: String,
    /// The checksum of its files, kept up only under leader election.
    pub files: Option<Checksum>,
}

#[derive(Default)]
pub struct SeenRecord {
    /// `None` if there is no such Secret.
    pub resource_version: Option<String>,
    /// `None` if it cannot be read; it is then rebuilt from our copy.
    pub content: Option<MarkedRecord>,
    /// A later release wrote it, in this format.
    pub newer_format: Option<u64>,
}

impl SeenRecord {
    pub(super) fn of(secret: Option<&Value>) -> Self {
        let Some(secret) = secret else {
            return Self::default();
        };
        let (record, newer_record) = decode(secret, "record", VERSION);
        let (removals, newer_removals) = decode(secret, "removals", REMOVALS_VERSION);
        let newer_format = newer_record.or(newer_removals);
        let mut content = MarkedRecord::deserialize(&record)
            .ok()
            .filter(|_| newer_format.is_none());
        if let Some(content) = &mut content {
            content.record.removals = Removals::deserialize(&removals).unwrap_or_default();
        }
        Self {
            resource_version: secret["metadata"]["resourceVersion"]
                .as_str()
                .map(Into::into),
            content,
            newer_format,
        }
    }
}

/// The document under `key`, or null, and its version if that is later than `known`.
fn decode(secret: &Value, key: &str, known: u32) -> (Value, Option<u64>) {
    let bytes = secret["data"][key]
        .as_str()
        .and_then(|text| BASE64_STANDARD.decode(text).ok());
    let document: Value = bytes
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    let newer = document["version"]
        .as_u64()
        .filter(|version| *version > known.into());
    (document, newer)
}

fn encode(content: &impl Serialize, version: u32) -> Value {
    let mut document = json!(content);
    document["version"] = version.into();
    BASE64_STANDARD.encode(document.to_string()).into()
}

/// Fails with 409 if the Secret is no longer at `resource_version`.
pub async fn write_record(
    connection: &Connection,
    owner: &Owner,
    content: &MarkedRecord,
    resource_version: Option<&str>,
) -> Result<SeenRecord, ApiError> {
    let mut data = json!({"record": encode(content, VERSION)});
    if !content.record.removals.is_empty() {
        data["removals"] = encode(&content.record.removals, REMOVALS_VERSION);
    } else if resource_version.is_some() {
        data["removals"] = Value::Null;
    }
    let name = owner.object_name();
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "resourceVersion": resource_version},
        "data": data,
    });
    let (collection, query) = (
        format!("/api/v1/namespaces/{HOME}/secrets"),
        format!("?fieldManager={}", owner.manager),
    );
    let call = match resource_version {
        Some(_) => Call::merge_patch(format!("{collection}/{name}{query}"), &secret),
        None => Call::post(format!("{collection}{query}"), &secret),
    };
    Ok(SeenRecord::of(Some(&connection.json(call).await?)))
}
