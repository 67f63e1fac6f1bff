//! The life of one service.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::service::Readiness;
use super::{Exit, Ready, Service, Table};
use crate::panics::{self, Panicked};
use crate::status::ServiceState;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A service that did get ready is likely to again, so it is not kept down for long.
const LONGEST_DELAY_AFTER_READY: Duration = Duration::from_secs(3);
/// Being ready for this long wipes out earlier failures.
const STABLE: Duration = Duration::from_secs(10);
pub const STOP_LIMIT: Duration = Duration::from_secs(15);

pub struct Supervisor<'a> {
    pub service: Service,
    pub index: usize,
    pub table: &'a Table,
    pub stop: &'a CancellationToken,
    pub fail_fast: bool,
}

/// An attempt that ended unasked.
struct Failure {
    error: anyhow::Error,
    ready_for: Option<Duration>,
}

impl Supervisor<'_> {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.set(ServiceState::Waiting);
        let outcome = self.keep_running().await;
        self.stop.cancel();
        self.table.dependents_stopped(self.index).await;
        self.set(ServiceState::Stopped);
        outcome
    }

    async fn keep_running(&mut self) -> anyhow::Result<()> {
        let name = self.service.name;
        let (mut backoff, mut pause) = (FIRST_DELAY, Duration::ZERO);
        loop {
            let turn = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                self.table.needs_ready(self.index).await;
            };
            if self.stop.run_until_cancelled(turn).await.is_none() {
                return Ok(());
            }
            let Some(Failure { error, ready_for }) = self.attempt().await else {
                return Ok(());
            };
            self.fail_fast &= ready_for.is_none();
            let message = format!("{error:#}");
            match error.downcast_ref() {
                Some(Exit::Restart(_)) => {
                    tracing::info!("restarting {name}: {message}");
                    (backoff, pause) = (FIRST_DELAY, Duration::ZERO);
                }
                None if !self.fail_fast => {
                    pause = match ready_for {
                        Some(span) if span >= STABLE => FIRST_DELAY,
                        Some(_) => backoff.min(LONGEST_DELAY_AFTER_READY),
                        None => backoff,
                    };
                    backoff = (pause * 2).min(LONGEST_DELAY);
                    tracing::warn!(
                        "{name} failed: {message}; next try in {}",
                        humantime::format_duration(pause)
                    );
                }
                Some(Exit::Fatal(_)) | None => return Err(anyhow!("{name} failed: {message}")),
            }
            self.table.edit(self.index, |row| {
                row.status.state = ServiceState::Restarting;
                row.status.restarts += u32::from(!row.off);
                row.status.message = Some(message);
                row.off = false;
            });
        }
    }

    /// `None` once the service has stopped on request.
    async fn attempt(&mut self) -> Option<Failure> {
        let Self {
            table,
            index,
            stop,
            service: Service { name, .. },
            ..
        } = *self;
        self.set(ServiceState::Starting);
        let (sender, mut readiness) = watch::channel(Readiness::Starting);
        let own_stop = CancellationToken::new();
        // A set aborts its task when dropped.
        let mut task = JoinSet::new();
        let started =
            panics::catch(|| (self.service.start)(Ready(Arc::new(sender)), own_stop.clone()));
        task.spawn(async move { started?.await });
        let mut overdue = pin!(async {
            stop.cancelled().await;
            table.dependents_stopped(index).await;
            own_stop.cancel();
            sleep(STOP_LIMIT).await;
        });
        let mut ready_since = None;
        let ended = loop {
            tokio::select! {
                biased;
                Ok(()) = readiness.changed() => {
                    let off = *readiness.borrow() == Readiness::Off;
                    ready_since.get_or_insert_with(Instant::now);
                    tracing::debug!("{name} is {}", if off { "turned off" } else { "ready" });
                    table.edit(index, |row| {
                        (row.status.state, row.status.message, row.off) = (ServiceState::Ready, None, off);
                    });
                }
                Some(ended) = task.join_next() => break ended.unwrap_or_else(|_| Err(Panicked.into())),
                () = &mut overdue => {
                    task.shutdown().await;
                    break Err(anyhow!("it took longer than {}", humantime::format_duration(STOP_LIMIT)));
                }
            }
        };
        if stop.is_cancelled() {
            ended.unwrap_or_else(|error| tracing::warn!("{name} did not stop cleanly: {error:#}"));
            return None;
        }
        let error = ended.err().unwrap_or_else(|| anyhow!("it ended by itself"));
        Some(Failure {
            error,
            ready_for: ready_since.map(|since| since.elapsed()),
        })
    }

    fn set(&self, state: ServiceState) {
        self.table.edit(self.index, |row| row.status.state = state);
    }
}
