//! The state of nodes and pods, and recent warnings. Nothing of a pod's spec, whose environment may hold secrets.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::client::{Call, Connection};
use crate::config::Config;

const LIMIT: Duration = Duration::from_secs(10);

const NODE_FIELDS: [&str; 5] = [
    "/metadata/name",
    "/spec/taints",
    "/status/conditions",
    "/status/allocatable",
    "/status/nodeInfo",
];
const POD_FIELDS: [&str; 6] = [
    "/metadata/namespace",
    "/metadata/name",
    "/status/phase",
    "/status/reason",
    "/status/startTime",
    "/status/conditions",
];
/// The fields to keep. `message` is not among them, since a container writes that itself.
const CONTAINER_FIELDS: [&str; 9] = [
    "/name",
    "/image",
    "/ready",
    "/restartCount",
    "/state/waiting/reason",
    "/state/terminated/reason",
    "/state/terminated/exitCode",
    "/lastState/terminated/reason",
    "/lastState/terminated/exitCode",
];
const EVENT_FIELDS: [&str; 7] = [
    "/involvedObject/kind",
    "/involvedObject/namespace",
    "/involvedObject/name",
    "/reason",
    "/message",
    "/count",
    "/lastTimestamp",
];

pub fn overview(config: &Config) -> anyhow::Result<Value> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let connection = Connection::open(&config.cluster_kubeconfig(), &config.name).await?;
        let version: Value = connection.json(Call::get("/version").within(LIMIT)).await?;
        Ok(json!({
            "version": version["gitVersion"],
            "nodes": list(&connection, "nodes?", |node| picked(node, &NODE_FIELDS)).await,
            "pods": list(&connection, "pods?", pod).await,
            "warnings": list(&connection, "events?fieldSelector=type%3DWarning&", |event| picked(event, &EVENT_FIELDS)).await,
        }))
    })
}

/// The first 500, or why they cannot be listed.
async fn list(connection: &Connection, query: &str, reduce: fn(&Value) -> Value) -> Value {
    let call = Call::get(format!("/api/v1/{query}limit=500")).within(LIMIT);
    match connection.json::<Value>(call).await {
        Ok(list) => list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(reduce)
            .collect(),
        Err(error) => json!({"error": error.to_string()}),
    }
}

fn pod(pod: &Value) -> Value {
    let lists =
        ["initContainerStatuses", "containerStatuses"].map(|key| pod["status"][key].as_array());
    let containers = lists.into_iter().flatten().flatten();
    let mut reduced = picked(pod, &POD_FIELDS);
    reduced["containers"] = containers.map(|it| picked(it, &CONTAINER_FIELDS)).collect();
    reduced
}

/// The picked fields, each under a key such as `status.phase`.
fn picked(object: &Value, pointers: &[&str]) -> Value {
    let field = |pointer: &&str| {
        Some((
            pointer[1..].replace('/', "."),
            object.pointer(pointer)?.clone(),
        ))
    };
    pointers
        .iter()
        .filter_map(field)
        .collect::<Map<_, _>>()
        .into()
}
