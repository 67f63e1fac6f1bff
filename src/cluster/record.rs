//! The record as the cluster holds it: the Secret `kube-system/trueup-NAME`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::owner::{HOME, Owner};
use crate::client::{ApiError, Call, Connection};
use crate::object::Checksum;
use crate::plan::{Record, Releases, Removals};

/// The format of the Secret's keys `record`, `removals` and `releases`. The last two are left out while empty.
const VERSION: u32 = 1;
const REMOVALS_VERSION: u32 = 1;
const RELEASES_VERSION: u32 = 1;

/// The record, and who wrote it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SignedRecord {
    #[serde(flatten)]
    pub record: Record,
    #[serde(rename = "mark")]
    pub writer: LastWriter,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastWriter {
    pub daemon: String,
    /// The checksum of its files, kept up only under leader election.
    pub files: Option<Checksum>,
}

/// The default is a Secret that does not exist.
#[derive(Default)]
pub struct RecordSecret {
    pub resource_version: Option<String>,
    pub content: RecordContent,
}

#[derive(Default)]
pub enum RecordContent {
    /// Absent or damaged. It is rebuilt from our copy.
    #[default]
    Missing,
    Valid(Box<SignedRecord>),
    /// A later release wrote it, so it must be left alone.
    Newer {
        format: u64,
    },
}

impl RecordSecret {
    pub(super) fn decode(secret: &Value) -> Self {
        Self {
            resource_version: secret["metadata"]["resourceVersion"]
                .as_str()
                .map(Into::into),
            content: RecordContent::decode(secret),
        }
    }
}

impl RecordContent {
    fn decode(secret: &Value) -> Self {
        let record = document(secret, "record");
        let removals = document(secret, "removals");
        let releases = document(secret, "releases");
        if let Some(format) = newer_format(&record, VERSION)
            .or(newer_format(&removals, REMOVALS_VERSION))
            .or(newer_format(&releases, RELEASES_VERSION))
        {
            return Self::Newer { format };
        }
        let Ok(mut signed) = SignedRecord::deserialize(&record) else {
            return Self::Missing;
        };
        signed.record.removals = Removals::deserialize(&removals).unwrap_or_default();
        signed.record.releases = Releases::deserialize(&releases).unwrap_or_default();
        Self::Valid(Box::new(signed))
    }
}

/// The JSON under `key`, or null.
fn document(secret: &Value, key: &str) -> Value {
    let text = secret["data"][key].as_str().unwrap_or_default();
    let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

fn newer_format(document: &Value, known: u32) -> Option<u64> {
    document["version"]
        .as_u64()
        .filter(|version| *version > known.into())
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
    content: &SignedRecord,
    resource_version: Option<&str>,
) -> Result<RecordSecret, ApiError> {
    let mut data = json!({"record": encode(content, VERSION)});
    if !content.record.removals.is_empty() {
        data["removals"] = encode(&content.record.removals, REMOVALS_VERSION);
    } else if resource_version.is_some() {
        data["removals"] = Value::Null;
    }
    if !content.record.releases.is_empty() {
        data["releases"] = encode(&content.record.releases, RELEASES_VERSION);
    } else if resource_version.is_some() {
        data["releases"] = Value::Null;
    }
    let name = owner.object_name();
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "resourceVersion": resource_version},
        "data": data,
    });
    let collection = format!("/api/v1/namespaces/{HOME}/secrets");
    let query = format!("?fieldManager={}", owner.manager);
    let call = match resource_version {
        Some(_) => Call::merge_patch(format!("{collection}/{name}{query}"), &secret),
        None => Call::post(format!("{collection}{query}"), &secret),
    };
    Ok(RecordSecret::decode(&connection.json(call).await?))
}
