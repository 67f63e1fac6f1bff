//! The ConfigMap of used blocks. All daemons on a cluster share it, whatever their names.

use anyhow::ensure;
use serde_json::{Value, json};

use super::used::UsedBlocks;
use crate::client::{ApiError, Call, Connection};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const NAME: &str = "scc-ranges.trueup";
const VERSION: u32 = 1;

pub struct Ledger {
    pub used: UsedBlocks,
    /// The ledger's version, or `None` if there is no ledger yet.
    resource_version: Option<String>,
}

impl Ledger {
    pub async fn read(connection: &Connection) -> anyhow::Result<Self> {
        let call = Call::get(format!("{CONFIG_MAPS}/{NAME}"));
        let found: Value = connection.find(call).await?.unwrap_or_default();
        let text = |value: &Value| value.as_str().map(String::from);
        let version = text(&found["data"]["version"]).and_then(|it| it.parse().ok());
        ensure!(
            version.unwrap_or(VERSION) <= VERSION,
            "the ConfigMap kube-system/{NAME} was written by a newer trueup"
        );
        Ok(Self {
            used: text(&found["data"]["used"]).unwrap_or_default().into(),
            resource_version: text(&found["metadata"]["resourceVersion"]),
        })
    }

    /// Fails with 409 if another daemon has written it since it was read.
    pub async fn replace(self, connection: &Connection, used: &UsedBlocks) -> Result<(), ApiError> {
        let config_map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "resourceVersion": self.resource_version},
            "data": {"version": VERSION.to_string(), "used": String::from(used.clone())},
        });
        let call = match self.resource_version {
            Some(_) => Call::put(format!("{CONFIG_MAPS}/{NAME}"), &config_map),
            None => Call::post(CONFIG_MAPS, &config_map),
        };
        connection.send(call.metadata_only()).await.map(drop)
    }
}
