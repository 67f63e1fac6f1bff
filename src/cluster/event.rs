//! What the tasks that watch the cluster report.

use std::collections::BTreeSet;
use std::time::Instant;

use super::record::RecordSecret;
use crate::client::ApiError;
use crate::object::{GroupKind, ObjectId};
use crate::plan::{Dependent, FailedCreates, KindEvent, NodeReport, PodEvent, PodUsage, Unlisted};
use crate::status::Role;

pub enum ClusterEvent {
    Kind(GroupKind, KindEvent),
    Nodes(Result<Vec<NodeReport>, Unlisted>),
    Pod(PodEvent),
    /// The StorageClasses that bind a claim only for its first consumer.
    LateBindingClasses(BTreeSet<String>),
    /// What pods use, for pruning.
    Pods(Result<PodUsage, ApiError>),
    /// The answer to the search that started at this time.
    Dependents(Instant, Result<Vec<Dependent>, ApiError>),
    /// The workloads that a HorizontalPodAutoscaler scales.
    Autoscaled(Result<BTreeSet<ObjectId>, ApiError>),
    FailedCreates(GroupKind, FailedCreates),
    /// From a list, or a deletion. It stands whatever its `resourceVersion`, which an etcd restore turns back.
    RecordListed(RecordSecret),
    /// From a watch, which may lag behind the reply to our own write.
    RecordChanged(RecordSecret),
    RecordUnreadable(ApiError),
    Election {
        role: Role,
        /// Why the Lease cannot be written, if trying again will not help.
        error: Option<String>,
    },
    /// A request failed in a way that an outage would explain.
    PossibleOutage,
}
