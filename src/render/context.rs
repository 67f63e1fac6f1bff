//! What a job runs with, besides its inputs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::cache::RenderCache;
use super::stand_in::StandIns;
use crate::config::Config;
use crate::stack::RenderOrder;

#[derive(Clone, Copy, PartialEq)]
pub enum ClusterAccess {
    /// Charts are rendered without a cluster, as for `check`.
    Unused,
    /// Charts that are not in the cache wait.
    Down,
    Up,
}

pub struct RenderContext {
    pub config: Arc<Config>,
    pub cache: Option<RenderCache>,
    pub cluster: ClusterAccess,
    /// The order that the run answers. With one, the cache is passed over.
    pub order: Option<RenderOrder>,
    /// A flag that is set once the job's result is no longer wanted.
    pub cancelled: Arc<AtomicBool>,
    pub stand_ins: StandIns,
}

impl RenderContext {
    /// The context for a run outside the queue.
    pub fn without_cluster(config: Arc<Config>) -> Self {
        Self {
            config,
            cache: None,
            cluster: ClusterAccess::Unused,
            order: None,
            cancelled: Arc::default(),
            stand_ins: StandIns::default(),
        }
    }
}
