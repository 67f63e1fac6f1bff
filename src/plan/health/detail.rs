//! What a live object says that has to be held against other objects before its health is known.

use serde::Deserialize;
use serde_json::Value;

use crate::object::{GroupKind, ObjectId};
use crate::status::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    Workload {
        /// How many of its pods have to be ready.
        pods: u32,
        update: Option<Box<OrderedUpdate>>,
    },
    /// A claim with no volume, for which no pod has been scheduled.
    UnusedClaim {
        class: Box<str>,
    },
    CronJob {
        last_success: Option<Timestamp>,
    },
}

/// Where a StatefulSet stands that replaces its pods one by one, and only while all are ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrderedUpdate {
    /// The last revision that all pods reached.
    pub current: Box<str>,
    pub target: Box<str>,
    /// Pods with a lower ordinal are to stay as they are.
    pub partition: u64,
}

/// Whether its health depends on pods.
pub fn runs_pods(kind: &GroupKind) -> bool {
    matches!(
        kind.pair(),
        ("", "Pod" | "ReplicationController")
            | ("batch", "Job")
            | (
                "apps",
                "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet"
            )
    )
}

/// The CronJob that a Job belongs to, going by its name, which then ends in the minute of its run.
pub fn cron_job_of(job: &ObjectId) -> Option<ObjectId> {
    let (name, minute) = job
        .name()
        .rsplit_once('-')
        .filter(|_| job.kind().is_job())?;
    let is_minute = minute.len() >= 8 && minute.bytes().all(|digit| digit.is_ascii_digit());
    is_minute.then(|| ObjectId::new(GroupKind::new("batch", "CronJob"), job.namespace(), name))
}

impl Detail {
    /// `has_node` says that the scheduler has chosen a node for a claim's volume.
    pub fn of(
        kind: &GroupKind,
        generation: i64,
        spec: &Value,
        status: &Value,
        has_node: bool,
    ) -> Option<Self> {
        if kind.pair() == ("", "PersistentVolumeClaim") {
            let is_unused =
                status["phase"] == "Pending" && spec["volumeName"].is_null() && !has_node;
            let class = spec["storageClassName"].as_str().filter(|_| is_unused)?;
            return Some(Self::UnusedClaim {
                class: class.into(),
            });
        }
        if kind.pair() == ("batch", "CronJob") {
            let last_success = Timestamp::deserialize(&status["lastSuccessfulTime"]).ok();
            return Some(Self::CronJob { last_success });
        }
        if !runs_pods(kind) || kind.is_job() {
            return None;
        }
        let pods = match kind.kind() {
            "Pod" => u64::from(status["phase"] != "Succeeded"),
            "DaemonSet" => status["desiredNumberScheduled"].as_u64().unwrap_or(0),
            _ => spec["replicas"].as_u64().unwrap_or(1),
        };
        Some(Self::Workload {
            pods: pods.try_into().unwrap_or(u32::MAX),
            update: OrderedUpdate::of(generation, spec, status).map(Box::new),
        })
    }
}

impl OrderedUpdate {
    fn of(generation: i64, spec: &Value, status: &Value) -> Option<Self> {
        let strategy = &spec["updateStrategy"];
        if status["observedGeneration"] != generation || strategy["type"] == "OnDelete" {
            return None;
        }
        let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
        Some(Self {
            current: status["currentRevision"].as_str()?.into(),
            target: status["updateRevision"].as_str()?.into(),
            partition: first + strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0),
        })
    }
}
