//! What a service is, and how it speaks to the manager.

use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

type Attempt = BoxFuture<'static, anyhow::Result<()>>;

/// A long-running part of the daemon.
///
/// # Flow
///
/// 1. The manager waits until the services that this one comes [`after`](Self::after) are ready.
/// 2. It calls `start`, and runs the returned future, the *attempt*, as a task.
/// 3. The attempt sets itself up, calls [`Ready::signal`], and works until its token is cancelled.
/// 4. At shutdown the token is cancelled once the services that stop before this one have stopped. The attempt
///    cleans up and returns `Ok`.
///
/// # Guarantees
///
/// - Attempts never overlap.
/// - An attempt that ends unasked, with `Ok`, an error or a panic, is followed by another, with backoff from 100 ms
///   to 30 s. The status shows why. An [`Exit`] asks for something else.
/// - A restart touches no other service, so each must cope with those that it needs being away for a while.
///
/// # What an attempt must not do
///
/// Block. All attempts share one thread with the loop. Use `panics::blocking` for the disk. Work that must not wait
/// behind the loop gets a thread of its own, which the attempt starts, and waits for before it returns.
///
/// # Cancellation
///
/// An attempt that still runs 15 s after its token was cancelled is dropped at its next `await`. Whatever it owns,
/// such as a child process or a thread, has to end on drop.
pub struct Service {
    name: &'static str,
    relations: Vec<(Relation, &'static str)>,
    required_for_ready: bool,
    listed: bool,
    start: Box<dyn FnMut(Ready, CancellationToken) -> Attempt + Send>,
}

/// How a service stands to another.
#[derive(Clone, Copy)]
pub(super) enum Relation {
    After,
    Before,
    StopsBefore,
}

impl Service {
    /// Makes a service. `name` appears in the status, the log and the metrics.
    pub fn new<F>(
        name: &'static str,
        mut start: impl FnMut(Ready, CancellationToken) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self {
            name,
            relations: Vec::new(),
            required_for_ready: false,
            listed: true,
            start: Box::new(move |ready, stop| Box::pin(start(ready, stop))),
        }
    }

    /// Starts only while `other` is ready, and stops before it.
    pub fn after(mut self, other: &'static str) -> Self {
        self.relations.push((Relation::After, other));
        self
    }

    /// The reverse of [`after`](Self::after): `other` starts only while this is ready, and stops first.
    pub fn before(mut self, other: &'static str) -> Self {
        self.relations.push((Relation::Before, other));
        self
    }

    /// Starts without waiting for `other`, but can still use it while stopping.
    pub fn stops_before(mut self, other: &'static str) -> Self {
        self.relations.push((Relation::StopsBefore, other));
        self
    }

    /// The daemon tells systemd that it has started only once this service is ready.
    pub fn required_for_ready(mut self) -> Self {
        self.required_for_ready = true;
        self
    }

    /// Leaves it out of the status and the metrics. Its failures are still logged.
    pub fn unlisted(mut self) -> Self {
        self.listed = false;
        self
    }

    pub(super) fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn relations(&self) -> &[(Relation, &'static str)] {
        &self.relations
    }

    pub(super) fn is_required_for_ready(&self) -> bool {
        self.required_for_ready
    }

    pub(super) fn is_listed(&self) -> bool {
        self.listed
    }

    pub(super) fn start(&mut self, ready: Ready, stop: CancellationToken) -> Attempt {
        (self.start)(ready, stop)
    }
}

/// Errors that ask the manager for something other than a restart with backoff.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// Start again at once, for this reason.
    #[error("{0}")]
    Restart(String),
    /// No further attempt can succeed: stop every service, and fail with "NAME failed: " and this error.
    #[error("{0:#}")]
    Fatal(anyhow::Error),
    /// A failure like `Fatal` that is reported without the service's name: a port is taken, or a program cannot be
    /// installed.
    #[error("{0:#}")]
    CannotStart(anyhow::Error),
}

/// What an attempt has last said about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Waiting,
    Ready,
    Off,
}

/// One attempt's way to tell the manager how it stands. Each call replaces the last.
#[derive(Clone)]
pub struct Ready(watch::Sender<Readiness>);

impl Ready {
    /// The receiver sees a change only once the attempt has said something.
    pub(super) fn channel() -> (Self, watch::Receiver<Readiness>) {
        let (sender, receiver) = watch::channel(Readiness::Waiting);
        (Self(sender), receiver)
    }

    /// Dependents may start.
    pub fn signal(&self) {
        self.0.send_replace(Readiness::Ready);
    }

    /// Reports that something outside the daemon is missing, such as an attached apiserver. This is no failure.
    pub fn waiting(&self) {
        self.0.send_replace(Readiness::Waiting);
    }

    /// The config has turned this service off. It holds nothing up, and the status leaves it out.
    pub fn turned_off(&self) {
        self.0.send_replace(Readiness::Off);
    }
}
