//! The client: requests with deadlines, watches, and the writes that the planner asks for.

mod connection;
mod discovery;
mod error;
mod event;
mod failure;
mod follow;
mod foresee;
mod lease;
mod managers;
mod observed;
mod obstruction;
mod owner;
mod payload;
mod pods;
mod probe;
mod record;
mod surroundings;
mod target;
mod watch;
mod write;

use std::collections::BTreeSet;

pub use connection::{Call, Connection, Fence, encode};
pub use error::{ApiError, Refusal};
pub use event::Event;
pub use failure::explain;
pub use follow::Follower;
pub use foresee::{Effect, foresee};
pub use lease::Candidate;
pub use owner::Owner;
pub use pods::follow_pods;
pub use probe::probe;
pub use record::{Mark, MarkedRecord, SeenRecord, write_record};
pub use surroundings::{follow_autoscalers, follow_nodes, follow_record};
pub use watch::{Query, Watch, WatchEvent};
pub use write::perform;

use crate::object::{Checksum, GroupKind, ObjectId};
use crate::plan::{KindNews, PodUsage};

/// What the tasks that follow the cluster have to tell.
pub enum News {
    Kind(GroupKind, KindNews),
    Nodes(bool),
    /// Or why they cannot be listed.
    Pods(Result<PodUsage, String>),
    /// Or why they cannot be listed.
    Autoscaled(Result<BTreeSet<ObjectId>, String>),
    /// Its checksum, if it can be read.
    Kubeconfig(Option<Checksum>),
    /// One that was `listed` stands whatever its version.
    Record {
        seen: Box<SeenRecord>,
        listed: bool,
    },
    RecordUnreadable(String),
    RecordWritten(Result<Box<SeenRecord>, ApiError>),
    Leading {
        leading: bool,
        trouble: Option<String>,
    },
    /// Something failed in a way that an outage would explain.
    Suspect,
    Probed(Result<String, ApiError>),
}
