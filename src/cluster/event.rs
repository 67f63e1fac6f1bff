//! What the tasks that watch the cluster report.

use std::collections::BTreeSet;

use super::record::RecordSecret;
use crate::client::ApiError;
use crate::object::ObjectId;
use crate::plan::Input;
use crate::status::Role;

pub enum ClusterEvent {
    /// What only the planner needs to hear.
    Planner(Input<'static>),
    /// The workloads that a HorizontalPodAutoscaler scales.
    Autoscaled(Result<BTreeSet<ObjectId>, ApiError>),
    /// The record from a list, or a deletion. It stands whatever its `resourceVersion`, which a restore turns back.
    RecordListed(RecordSecret),
    /// The record from a watch, which may lag behind the reply to our own write.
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

impl From<Input<'static>> for ClusterEvent {
    fn from(input: Input<'static>) -> Self {
        Self::Planner(input)
    }
}
