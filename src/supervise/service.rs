//! What a service is, and how it speaks to the manager.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

type Start =
    Box<dyn FnMut(Ready, CancellationToken) -> BoxFuture<'static, anyhow::Result<()>> + Send>;

pub struct Service {
    pub(super) name: &'static str,
    pub(super) needs: Vec<&'static str>,
    pub(super) start: Start,
}

impl Service {
    /// `start` is called for each attempt. Its future signals [`Ready`] and ends once the token is
    /// cancelled. Ending earlier, or panicking, leads to another attempt; see also [`Exit`].
    pub fn new<F>(
        name: &'static str,
        mut start: impl FnMut(Ready, CancellationToken) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self {
            name,
            needs: Vec::new(),
            start: Box::new(move |ready, stop| Box::pin(start(ready, stop))),
        }
    }

    /// Starts only while `other` is ready, and stops before it. A restart of `other` leaves it running.
    pub fn after(mut self, other: &'static str) -> Self {
        self.needs.push(other);
        self
    }
}

/// Errors that ask the manager for something other than a restart with backoff.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// Start again at once, for this reason.
    #[error("{0}")]
    Restart(String),
    /// No further attempt can succeed: stop every service, and fail.
    #[error("{0:#}")]
    Fatal(anyhow::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Starting,
    Ready,
    Off,
}

/// One attempt's way to say that dependents may start.
#[derive(Clone)]
pub struct Ready(pub(super) Arc<watch::Sender<Readiness>>);

impl Ready {
    pub fn signal(&self) {
        self.0.send_replace(Readiness::Ready);
    }

    /// The config has turned this service off, so the status leaves it out.
    pub fn turned_off(&self) {
        self.0.send_replace(Readiness::Off);
    }
}
