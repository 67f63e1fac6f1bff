//! The timer. It also keeps the status up to date with the record, and clears up after a backup that was killed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::progress::Progress;
use super::record::Record;
use super::save::{Trigger, save};
use super::site::Site;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::file_events::PathWatcher;
use crate::node::Trust;
use crate::panics::blocking;
use crate::status::{BackupStatus, Board, Notice, Timestamp};
use crate::supervise::Service;
use crate::timing::doubling;

const NAME: &str = "backup";
/// A box that has just booted has better things to do.
const AFTER_START: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// `node` says which paths root may follow. It is `None` in the daemon of a box with no node.
pub fn service(config: watch::Receiver<Arc<Config>>, node: Option<Trust>, board: Board) -> Service {
    Service::new(NAME, move |ready, stop| {
        let (config, board) = (config.clone(), board.clone());
        async move {
            ready.signal();
            stop.run_until_cancelled(follow(config, node, board)).await;
            Ok(())
        }
    })
    .unlisted()
}

/// Starts afresh when the section `backup` is edited.
async fn follow(
    mut configs: watch::Receiver<Arc<Config>>,
    node: Option<Trust>,
    board: Board,
) -> Infallible {
    loop {
        let config = configs.borrow_and_update().clone();
        let edited = async {
            if configs
                .wait_for(|it| it.backup != config.backup)
                .await
                .is_err()
            {
                std::future::pending().await
            }
        };
        let timer = Timer {
            config: config.clone(),
            node,
            board: board.clone(),
        };
        tokio::select! {
            never = timer.run() => return never,
            () = edited => {}
        }
    }
}

struct Timer {
    config: Arc<Config>,
    node: Option<Trust>,
    board: Board,
}

/// Ends the backup when the future that waits for it is dropped.
#[derive(Default)]
struct Cancel(Arc<AtomicBool>);

impl Drop for Cancel {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Timer {
    async fn run(self) -> Infallible {
        let settings = &self.config.backup;
        if settings.repository.is_none() {
            self.board.edit(|posted| posted.backup = None);
            self.board.notice(NAME, None);
            // A backup may have been killed before the repository was taken out of the config.
            let _ = self.at_site(|site| site.take_turn().map(drop)).await;
            return std::future::pending().await;
        }
        let file = Site::folder_of(&self.config, self.node.is_some()).join(Record::FILE);
        let mut watcher = PathWatcher::new();
        let mut earliest = Instant::now() + AFTER_START.min(settings.interval);
        let (mut failures, mut failure) = (0, None::<(_, String)>);
        loop {
            watcher.follow(vec![file.clone()]);
            let (mut record, is_idle) = self.look().await;
            // The disk may have been too full for the record.
            failure.take_if(|(last_good, _)| *last_good != record.last_good);
            record.error = record.error.or(failure.clone().map(|(_, error)| error));
            self.post(&record);
            let due_in = record.due_in(settings.interval, Timestamp::now());
            let wait = due_in.max(earliest.saturating_duration_since(Instant::now()));
            if !wait.is_zero() || !is_idle {
                let pause = if is_idle { wait } else { LOOK_INTERVAL };
                watcher.changed(pause.min(LOOK_INTERVAL)).await;
                continue;
            }
            failure = self.back_up().await.map(|error| (record.last_good, error));
            failures = if failure.is_some() { failures + 1 } else { 0 };
            let pause = doubling(FIRST_RETRY / 2, LONGEST_RETRY, failures);
            earliest = Instant::now() + pause.min(settings.interval);
        }
    }

    /// The record, and whether no backup runs.
    async fn look(&self) -> (Record, bool) {
        let look = |site: &Site| {
            let is_idle = !site.folder().exists() || site.take_turn()?.is_some();
            Ok((site.record()?, is_idle))
        };
        self.at_site(look).await.unwrap_or_else(|error| {
            let mut record = Record::default();
            record.error = Some(format!("no backup can be made: {error:#}"));
            (record, false)
        })
    }

    /// Gives the error, if it fails.
    async fn back_up(&self) -> Option<String> {
        let cancel = Cancel::default();
        let cancelled = cancel.0.clone();
        let saved = self.at_site(move |site| {
            let progress = Progress {
                show: &|_| {},
                cancelled: &cancelled,
            };
            save(site, Trigger::Timer, &progress)
        });
        match saved.await {
            Ok(saved) => {
                let (id, volumes) = (saved.snapshot, saved.volumes.len());
                let frozen = saved.frozen.as_secs_f64();
                tracing::info!(
                    "saved the backup {id}; volumes: {volumes}; longest freeze: {frozen:.2} s"
                );
                None
            }
            Err(error) => Some(format!("the last backup failed: {error:#}")),
        }
    }

    async fn at_site<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Site) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (config, node) = (self.config.clone(), self.node);
        blocking(move || work(&Site::open(config, node)?)).await
    }

    fn post(&self, record: &Record) {
        let last_good = record.last_good.as_ref();
        let status = BackupStatus {
            time: last_good.map(|it| it.time),
            snapshot: last_good.map(|it| it.snapshot.clone()),
            error: record.error.clone(),
            interval_seconds: self.config.backup.interval.as_secs(),
        };
        self.board.edit(|posted| posted.backup = Some(status));
        let warning = |error: &str| {
            let remedy = "mend that, and try it with `trueup backup --repository`";
            Notice::warning(Diagnostic::new(error).with_remedy(remedy))
        };
        self.board
            .notice(NAME, record.error.as_deref().map(warning));
    }
}
