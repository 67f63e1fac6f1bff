//! The life of one service.

use std::pin::pin;
use std::time::Duration;

use anyhow::{anyhow, bail};
use humantime::format_duration;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::service::{Exit, Readiness, Ready, Service};
use super::table::ServiceTable;
use crate::panics::{self, Panicked};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A service that did get ready is likely to again, so it is not kept down for long.
const LONGEST_DELAY_AFTER_READY: Duration = Duration::from_secs(3);
/// The time for which a service must be ready to wipe out earlier failures.
const STABLE: Duration = Duration::from_secs(10);
pub const STOP_LIMIT: Duration = Duration::from_secs(15);

/// What becomes of a service that fails before it was ever ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Retry,
    GiveUp,
}

pub struct Supervisor<'a> {
    service: Service,
    index: usize,
    table: &'a ServiceTable,
    stop: &'a CancellationToken,
    on_failure: OnFailure,
    backoff: Duration,
}

enum AttemptEnd {
    Stopped,
    Failed {
        error: anyhow::Error,
        ready_for: Option<Duration>,
    },
}

impl<'a> Supervisor<'a> {
    pub fn new(
        service: Service,
        index: usize,
        table: &'a ServiceTable,
        stop: &'a CancellationToken,
        on_failure: OnFailure,
    ) -> Self {
        Self {
            service,
            index,
            table,
            stop,
            on_failure,
            backoff: FIRST_DELAY,
        }
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        let outcome = self.keep_running().await;
        self.stop.cancel();
        // Even with nothing running here, etcd must not stop before the dependents of a failed apiserver have.
        self.table.may_stop(self.index).await;
        self.table.stopped(self.index);
        outcome
    }

    async fn keep_running(&mut self) -> anyhow::Result<()> {
        let mut delay = Duration::ZERO;
        loop {
            let table = self.table;
            let index = self.index;
            let turn = async {
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                table.may_start(index).await;
            };
            if self.stop.run_until_cancelled(turn).await.is_none() {
                return Ok(());
            }
            let AttemptEnd::Failed { error, ready_for } = self.attempt().await else {
                return Ok(());
            };
            delay = self.delay_after(&error, ready_for)?;
            table.restarting(index, format!("{error:#}"));
        }
    }

    /// How long to wait before the next attempt, or the error that ends the run.
    fn delay_after(
        &mut self,
        error: &anyhow::Error,
        ready_for: Option<Duration>,
    ) -> anyhow::Result<Duration> {
        let name = self.service.name();
        if ready_for.is_some() {
            self.on_failure = OnFailure::Retry;
        }
        match (error.downcast_ref(), self.on_failure) {
            (Some(Exit::CannotStart(_)), _) => bail!("{error:#}"),
            (Some(Exit::Fatal(_)), _) | (None, OnFailure::GiveUp) => {
                bail!("{name} failed: {error:#}")
            }
            (Some(Exit::Restart(_)), _) => {
                tracing::info!("restarting {name}: {error:#}");
                self.backoff = FIRST_DELAY;
                Ok(Duration::ZERO)
            }
            (None, OnFailure::Retry) => {
                let delay = match ready_for {
                    Some(span) if span >= STABLE => FIRST_DELAY,
                    Some(_) => self.backoff.min(LONGEST_DELAY_AFTER_READY),
                    None => self.backoff,
                };
                self.backoff = (delay * 2).min(LONGEST_DELAY);
                tracing::warn!(
                    "{name} failed: {error:#}; next try in {}",
                    format_duration(delay)
                );
                Ok(delay)
            }
        }
    }

    async fn attempt(&mut self) -> AttemptEnd {
        let Self {
            table, index, stop, ..
        } = *self;
        let name = self.service.name();
        table.starting(index);
        let (ready, mut reports) = Ready::channel();
        let own_stop = CancellationToken::new();
        let started = panics::catch(|| self.service.start(ready, own_stop.clone()));
        let mut task = AbortOnDropHandle::new(tokio::spawn(async move { started?.await }));
        let mut overdue = pin!(async {
            stop.cancelled().await;
            table.may_stop(index).await;
            own_stop.cancel();
            sleep(STOP_LIMIT).await;
        });
        let mut ready_since = None;
        let ended = loop {
            tokio::select! {
                biased;
                Ok(()) = reports.changed() => {
                    let readiness = *reports.borrow();
                    if readiness != Readiness::Waiting {
                        ready_since.get_or_insert_with(Instant::now);
                    }
                    tracing::debug!("{name} is {}", describe(readiness));
                    table.reported(index, readiness);
                }
                ended = &mut task => break ended.unwrap_or_else(|_| Err(Panicked.into())),
                () = &mut overdue => {
                    task.abort();
                    // Its child process, if any, is killed only once the task is dropped.
                    let _ = task.await;
                    break Err(anyhow!("it took longer than {}", format_duration(STOP_LIMIT)));
                }
            }
        };
        if stop.is_cancelled() {
            if let Err(error) = ended {
                tracing::warn!("{name} did not stop cleanly: {error:#}");
            }
            return AttemptEnd::Stopped;
        }
        AttemptEnd::Failed {
            error: ended.err().unwrap_or_else(|| anyhow!("it ended by itself")),
            ready_for: ready_since.map(|since| since.elapsed()),
        }
    }
}

fn describe(readiness: Readiness) -> &'static str {
    match readiness {
        Readiness::Waiting => "waiting",
        Readiness::Ready => "ready",
        Readiness::Off => "turned off",
    }
}
