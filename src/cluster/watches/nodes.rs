//! Watches the nodes, and reduces each to what health depends on.

use serde::Deserialize;
use tokio::sync::mpsc::Sender;

use super::context::{BriefMetadata, report_changes, unlisted};
use super::machine::Machine;
use crate::client::{Connection, Mirror, Mirrored, Query};
use crate::cluster::event::ClusterEvent;
use crate::cluster::observed::{Condition, parse_time};
use crate::object::ObjectId;
use crate::plan::{Input, Locality, NodeReport};

/// The conditions under which a Ready node takes no new pods.
const HINDRANCES: [(&str, &str); 4] = [
    ("DiskPressure", "is short of disk (DiskPressure)"),
    ("MemoryPressure", "is short of memory (MemoryPressure)"),
    ("PIDPressure", "is short of process ids (PIDPressure)"),
    (
        "NetworkUnavailable",
        "has no pod network (NetworkUnavailable)",
    ),
];

#[derive(Deserialize, PartialEq)]
struct Node {
    metadata: BriefMetadata,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase", default)]
struct NodeStatus {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "machineID")]
    machine_id: String,
    #[serde(rename = "containerRuntimeVersion")]
    runtime: String,
}

impl Mirrored for Node {
    fn id(&self) -> ObjectId {
        self.metadata.id("", "Node")
    }
}

/// `own_name` is what a kubelet on this machine would register as.
pub async fn watch_nodes(connection: Connection, own_name: String, events: Sender<ClusterEvent>) {
    let machine = Machine::read().await;
    let query = Query::all("/api/v1/nodes").in_pages_of(50);
    report_changes(Mirror::<Node>::new(connection, query), events, |nodes| {
        Input::Nodes(nodes.map_err(unlisted).map(|nodes| {
            let report = |node: &Node| {
                let is_here =
                    node.id().name() == own_name || node.has_ids_of(&machine, nodes.len() == 1);
                node.report(&machine, is_here)
            };
            nodes.values().map(report).collect()
        }))
        .into()
    })
    .await;
}

impl Node {
    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.r#type == name)
    }

    fn report(&self, machine: &Machine, is_here: bool) -> NodeReport {
        let ready = self.condition("Ready");
        let heartbeat = ready.and_then(|ready| parse_time(&ready.last_heartbeat_time));
        let hindrance = HINDRANCES
            .into_iter()
            .find(|(name, _)| self.condition(name).is_some_and(Condition::is_true))
            .map(|(_, words)| words);
        let boot_id = &self.status.node_info.boot_id;
        let is_other_boot =
            !boot_id.is_empty() && !machine.boot_id.is_empty() && *boot_id != machine.boot_id;
        let locality = if !is_here {
            Locality::Elsewhere
        } else if is_other_boot || heartbeat.is_some_and(|time| machine.was_before_boot(time)) {
            Locality::HereBeforeBoot
        } else {
            Locality::Here
        };
        NodeReport {
            name: self.id().name().into(),
            unready: ready.filter(|it| !it.is_true()).map(Condition::explanation),
            hindrance: hindrance.or(self.spec.unschedulable.then_some("is cordoned")),
            has_kubelet: !self.status.node_info.runtime.is_empty(),
            heartbeat,
            locality,
        }
    }

    fn has_ids_of(&self, machine: &Machine, is_only_node: bool) -> bool {
        let info = &self.status.node_info;
        let is_same = |theirs: &str, ours: &str| !ours.is_empty() && theirs == ours;
        is_same(&info.boot_id, &machine.boot_id)
            // Machines from one image often share this id.
            || (is_only_node && is_same(&info.machine_id, &machine.machine_id))
    }
}
