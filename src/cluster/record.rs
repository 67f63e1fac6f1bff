//! The record as the cluster holds it: the Secret `kube-system/trueup-NAME`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::owner::{HOME, Owner};
use super::{ApiError, Call, Connection};
use crate::object::Checksum;
use crate::plan::Record;

const VERSION: u32 = 1;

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
        let Some(secret) = secret else { return Self::default() };
        let bytes = secret["data"]["record"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        let document: Value = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let newer_format = document["version"].as_u64().filter(|version| *version > VERSION.into());
        Self {
            resource_version: secret["metadata"]["resourceVersion"].as_str().map(Into::into),
            content: MarkedRecord::deserialize(&document).ok().filter(|_| newer_format.is_none()),
            newer_format,
        }
    }
}

/// Fails with 409 if the Secret is no longer at `resource_version`.
pub async fn write_record(
    connection: &Connection,
    owner: &Owner,
    content: &MarkedRecord,
    resource_version: Option<&str>,
) -> Result<SeenRecord, ApiError> {
    let mut document = json!(content);
    document["version"] = VERSION.into();
    let name = owner.object_name();
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "resourceVersion": resource_version},
        "data": {"record": BASE64_STANDARD.encode(document.to_string())},
    });
    let (collection, query) =
        (format!("/api/v1/namespaces/{HOME}/secrets"), format!("?fieldManager={}", owner.manager));
    let call = match resource_version {
        Some(_) => Call::merge_patch(format!("{collection}/{name}{query}"), &secret),
        None => Call::post(format!("{collection}{query}"), &secret),
    };
    Ok(SeenRecord::of(Some(&connection.json(call).await?)))
}
