//! The loop as other tasks reach it.

use tokio::sync::{mpsc, oneshot, watch};

use super::protocol::{Reply, Request};
use super::report::{Status, Summary};

/// A request, and where its reply goes.
pub type PendingRequest = (Request, oneshot::Sender<Reply>);

/// A handle of the loop, which stays valid while the loop restarts.
#[derive(Clone)]
pub struct Handle {
    requests: mpsc::Sender<PendingRequest>,
    summary: watch::Receiver<Summary>,
}

impl Handle {
    pub fn new(requests: mpsc::Sender<PendingRequest>, summary: watch::Receiver<Summary>) -> Self {
        Self { requests, summary }
    }

    /// Has no time limit. Cancelling does not take back a request that the loop has received.
    pub async fn ask(&self, request: Request) -> Reply {
        let wants_status = matches!(
            request,
            Request::Status
                | Request::Sync
                | Request::Fetch
                | Request::SyncNow
                | Request::Wait { .. }
        );
        let mut reply = self.call(request).await;
        // A loop that panics drops its requests. The status then says so.
        if reply.is_none() && wants_status {
            reply = self.call(Request::Status).await;
        }
        reply.unwrap_or_else(|| {
            Reply::Refused("the daemon is stopping or restarting; try again".into())
        })
    }

    /// `None` while the daemon stops.
    pub async fn status(&self) -> Option<Status> {
        match self.ask(Request::Status).await {
            Reply::Status(status) => Some(*status),
            _ => None,
        }
    }

    async fn call(&self, request: Request) -> Option<Reply> {
        let (reply, answer) = oneshot::channel();
        self.requests.send((request, reply)).await.ok()?;
        answer.await.ok()
    }

    pub fn summary(&self) -> watch::Receiver<Summary> {
        self.summary.clone()
    }
}
