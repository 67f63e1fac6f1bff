//! Takes edits of the config into the running daemon: whole, or not at all.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::watcher::Watcher;
use crate::admin::systemd;
use crate::config::{Config, Overrides};
use crate::object::{Checksum, Fault};
use crate::reconcile::{Handle, Request};
use crate::status::{Board, Notice};

/// A slow pass must not fail `systemctl reload`, or keep the next edit waiting.
const PASS_PATIENCE: Duration = Duration::from_secs(10);

pub struct Reloader {
    flags: Overrides,
    config: watch::Sender<Arc<Config>>,
    /// Of the files that the config names, as they were when it was last sent.
    named_files: Mutex<Vec<Option<Checksum>>>,
    board: Board,
    daemon: Handle,
}

impl Reloader {
    pub fn new(flags: Overrides, config: watch::Sender<Arc<Config>>, board: Board, daemon: Handle) -> Self {
        let named_files = named_files(&config.borrow()).into();
        Self { flags, config, named_files, board, daemon }
    }

    /// Never returns.
    pub async fn run(&self, mut hangup: Signal, started: &CancellationToken) {
        let mut watcher = Watcher::new();
        let mut asked = false;
        loop {
            // Reading comes after watching, so that no edit falls between them.
            watcher.follow(self.config.borrow().watched_paths());
            while self.reload() {
                watcher.follow(self.config.borrow().watched_paths());
            }
            if asked {
                let _ = tokio::time::timeout(PASS_PATIENCE, self.daemon.ask(Request::Sync)).await;
                if started.is_cancelled() {
                    systemd::ready();
                }
            }
            let resync = self.config.borrow().resync_interval;
            asked = tokio::select! {
                _ = hangup.recv() => true,
                () = watcher.changed(resync) => false,
            };
            if asked {
                tracing::info!("rereading the config and the files");
                if started.is_cancelled() {
                    systemd::reloading();
                }
            }
        }
    }

    /// Whether a new config was sent.
    pub fn reload(&self) -> bool {
        let running = self.config.borrow().clone();
        let edited = Config::load(&self.flags).and_then(|edited| match running.needs_restart(&edited) {
            faults if faults.is_empty() => Ok(edited),
            faults => Err(faults),
        });
        self.board.notice("config", edited.as_ref().err().map(|faults| Notice::blocking(rejection(faults))));
        let config = edited.map_or_else(|_| running.clone(), Arc::new);
        let named_files = named_files(&config);
        let mut sent_files = self.named_files.lock().unwrap_or_else(PoisonError::into_inner);
        let changed = config != running || named_files != *sent_files;
        if changed {
            tracing::info!("the config was reloaded");
            *sent_files = named_files;
            self.config.send_replace(config);
        }
        changed
    }
}

fn named_files(config: &Config) -> Vec<Option<Checksum>> {
    // The config's own file counts by its meaning, so that a new comment restarts nothing.
    let paths = config.watched_paths().into_iter().filter(|path| *path != config.file && path.is_file());
    paths.map(|path| std::fs::read(path).ok().map(Checksum::of)).collect()
}

fn rejection(faults: &[Fault]) -> Fault {
    let mut fault = faults.first().cloned().unwrap_or_default();
    fault.message =
        format!("the config edit was rejected, and the running config is kept: {}", fault.message);
    if faults.len() > 1 {
        fault.message += &format!(" (and {} more)", faults.len() - 1);
    }
    fault
}
