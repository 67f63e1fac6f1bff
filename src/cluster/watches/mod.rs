//! The tasks that watch the cluster for the planner. Each reduces what it sees to a few facts, and reports those
//! in a [`ClusterEvent`](super::ClusterEvent).

pub mod backoff;
pub mod context;
mod definitions;
pub mod failed_creates;
pub mod kinds;
pub mod machine;
pub mod nodes;
pub mod pod_status;
pub mod pods;
