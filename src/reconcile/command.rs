//! What can be asked of the loop. The control socket carries these as they are.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use crate::object::StackName;
use crate::status::{Held, ObjectStatus, RevisionStatus, Status, Summary};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "camelCase")]
pub enum Request {
    /// Answered with `Done` by the loop itself, which proves that it turns.
    Ping,
    Status,
    /// A stack name, or `Kind/name`; answered with `Objects`.
    Objects {
        target: String,
    },
    /// Rereads everything, retries what waits, and answers with `Status` once that pass was tried.
    Sync,
    /// As `Sync`, but answers when converged (and healthy, if asked) or after `timeout`.
    Wait {
        timeout: Duration,
        healthy: bool,
    },
    Pause {
        stack: Option<StackName>,
        duration: Option<Duration>,
        reason: Option<String>,
    },
    Resume {
        stack: Option<StackName>,
    },
    /// `target` is a stack name or `Kind/name`; with `confirm`, answers once the deletes were tried.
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
    /// With a sentence for the user.
    Done(String),
    Status(Box<Status>),
    Objects(Vec<ObjectStatus>),
    Pruned {
        deleted: Vec<String>,
        held: Vec<Held>,
    },
    History(Vec<RevisionStatus>),
    /// With the cause and the remedy.
    Refused(String),
}

pub(super) type Call = (Request, oneshot::Sender<Reply>);

/// The outside of the loop.
#[derive(Clone)]
pub struct Handle {
    pub(super) calls: mpsc::Sender<Call>,
    pub(super) summary: watch::Receiver<Summary>,
}

impl Handle {
    pub async fn ask(&self, request: Request) -> Reply {
        let wants_status = matches!(
            request,
            Request::Status | Request::Sync | Request::Wait { .. }
        );
        let mut reply = self.call(request).await;
        // A loop that panics drops its calls. The status then says so.
        if reply.is_none() && wants_status {
            reply = self.call(Request::Status).await;
        }
        reply.unwrap_or_else(|| {
            Reply::Refused("the daemon is stopping or restarting; try again".into())
        })
    }

    async fn call(&self, request: Request) -> Option<Reply> {
        let (reply, answer) = oneshot::channel();
        self.calls.send((request, reply)).await.ok()?;
        answer.await.ok()
    }

    pub fn summary(&self) -> watch::Receiver<Summary> {
        self.summary.clone()
    }
}
