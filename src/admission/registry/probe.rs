//! Has the apiserver call us once.

use std::time::Duration;

use anyhow::bail;
use serde_json::json;
use tokio::time::sleep;

use super::client::{Configuration, Registry};
use super::hooks::{Endpoint, PROBE_LABEL, probe_webhooks};
use crate::admission::webhook::PROBE_ARRIVED;
use crate::client::{Call, Connection};
use crate::disk::random;
use crate::timing::doubling;

const DRY_RUN: &str = "/api/v1/namespaces/kube-system/configmaps?dryRun=All";
/// The number of tries, which take about ten seconds in all.
const TRIES: u32 = 16;
/// The apiserver found nobody, or somebody else, at that port on its own loopback. A timeout proves nothing: on a busy
/// machine it would take enforcement away.
const SIGNS_OF_ANOTHER_LOOPBACK: [&str; 4] =
    ["connection refused", "x509", "tls:", "No agent available"];

pub enum Probed {
    Arrived,
    /// The apiserver could not be asked, with what the apiserver said.
    Unreachable(String),
}

pub async fn probe(
    connection: &Connection,
    registry: &Registry,
    endpoint: &Endpoint,
) -> anyhow::Result<Probed> {
    // A new value each time, so that the webhook of an earlier probe cannot answer for this one.
    let label_value = hex::encode(random::<8>());
    let webhooks = probe_webhooks(endpoint, &label_value);
    registry.put(Configuration::Probe, &webhooks).await?;
    let probed = send_until_seen(connection, &label_value).await;
    registry.delete(Configuration::Probe).await?;
    probed
}

async fn send_until_seen(connection: &Connection, label_value: &str) -> anyhow::Result<Probed> {
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"generateName": "trueup-probe-", "labels": {PROBE_LABEL: label_value}},
    });
    for attempt in 0..TRIES {
        let Err(error) = connection.send(Call::post(DRY_RUN, &config_map)).await else {
            // The apiserver has not taken in the webhook yet.
            let (first, longest) = (Duration::from_millis(10), Duration::from_secs(1));
            sleep(doubling(first, longest, attempt)).await;
            continue;
        };
        let said = error.to_string();
        if said.contains(PROBE_ARRIVED) {
            return Ok(Probed::Arrived);
        }
        let is_about_probe = said.contains("failed calling webhook \"probe.admission.trueup\"");
        if is_about_probe && SIGNS_OF_ANOTHER_LOOPBACK.iter().any(|it| said.contains(it)) {
            let cause = said.rsplit("\": ").next().unwrap_or_default();
            return Ok(Probed::Unreachable(cause.into()));
        }
        return Err(error.into());
    }
    bail!("the apiserver calls no webhooks; its admission plugins for them must be on")
}
