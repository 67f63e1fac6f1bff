//! What can be asked of the loop, and its answers. The control socket carries each as one line of JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::report::{Held, ObjectStatus, RevisionStatus, Status};
use crate::stack::StackName;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "camelCase")]
pub enum Request {
    /// A request that is answered with `Done` by the loop itself, which proves that it is not stuck.
    Ping,
    Status,
    /// A stack name, or `Kind/name`; answered with `Objects`.
    Objects {
        target: String,
    },
    /// A request that rereads everything, retries what waits, and answers with `Status` once that pass was tried.
    Sync,
    /// A `Sync` after a fetch of every source.
    Fetch,
    /// A `Fetch` that also lets in what waits for a window.
    SyncNow,
    /// A `Sync` that is answered when the node is as asked, by default converged, or after `timeout`.
    Wait {
        timeout: Duration,
        healthy: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        running: bool,
    },
    /// A request that has the stack rendered again, and then is as `Sync`.
    Render {
        stack: StackName,
    },
    Pause {
        stack: Option<StackName>,
        duration: Option<Duration>,
        reason: Option<String>,
    },
    Resume {
        stack: Option<StackName>,
    },
    /// A request to prune. `target` is a stack name or `Kind/name`; with `confirm`, answers once the deletes were
    /// tried.
    Prune {
        target: Option<String>,
        confirm: bool,
    },
    History {
        stack: StackName,
    },
    Rollback {
        stack: StackName,
        revision: Option<u32>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    /// A success, with a sentence for the user.
    Done(String),
    Status(Box<Status>),
    Objects(Vec<ObjectStatus>),
    Pruned {
        deleted: Vec<String>,
        /// The objects and stacks that a lower directory may now take over.
        #[serde(default)]
        released: Vec<String>,
        held: Vec<Held>,
    },
    History(Vec<RevisionStatus>),
    /// A refusal, with the cause and the remedy.
    Refused(String),
}
