//! Takes edits of the config into the running daemon: whole, or not at all.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::watcher::Watcher;
use crate::admin::systemd;
use crate::config::{Config, Overrides, Usable};
use crate::object::{Checksum, Diagnostic};
use crate::panics;
use crate::status::{Board, Handle, Notice, Request};

/// A slow pass must not fail `systemctl reload`, or keep the next edit waiting.
const PASS_PATIENCE: Duration = Duration::from_secs(10);

pub struct Reloader {
    /// Locked for the whole of a reload, so that a hung disk ties up one thread and no more.
    running: Arc<Mutex<Running>>,
    config: watch::Receiver<Arc<Config>>,
    daemon: Handle,
}

/// The config in force.
struct Running {
    flags: Overrides,
    usable: Usable,
    /// Of the files that the config names, as they were when it was last sent.
    named_files: Vec<Option<Checksum>>,
    sender: watch::Sender<Arc<Config>>,
    board: Board,
}

impl Reloader {
    /// `faults` are posted at once, so that a daemon that starts on its last good config is never converged.
    pub fn new(
        flags: Overrides,
        usable: Usable,
        diagnostics: &[Diagnostic],
        sender: watch::Sender<Arc<Config>>,
        board: Board,
        daemon: Handle,
    ) -> Self {
        let config = sender.subscribe();
        let named_files = named_files(usable.config());
        let running = Running {
            flags,
            usable,
            named_files,
            sender,
            board,
        };
        running.post(diagnostics);
        Self {
            running: Arc::new(Mutex::new(running)),
            config,
            daemon,
        }
    }

    /// Never returns.
    pub async fn run(&self, hangup: &mut Signal, started: &CancellationToken) {
        let mut watcher = Watcher::new();
        let mut asked = false;
        loop {
            panics::fail_point("reloader");
            // Reading comes after watching, so that no edit falls between them.
            watcher = self.follow(watcher).await;
            while self.reload().await {
                watcher = self.follow(watcher).await;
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

    async fn follow(&self, mut watcher: Watcher) -> Watcher {
        let paths = self.config.borrow().watched_paths();
        panics::blocking(move || {
            watcher.follow(paths);
            watcher
        })
        .await
    }

    /// Whether a new config was sent.
    pub async fn reload(&self) -> bool {
        let mut running = self.running.clone().lock_owned().await;
        panics::blocking(move || running.reload()).await
    }
}

impl Running {
    fn reload(&mut self) -> bool {
        let edited = panics::catch(|| self.read_edit());
        let mut diagnostics = Vec::new();
        match edited {
            Ok(Ok(usable)) => self.usable = usable,
            Ok(Err(found)) => diagnostics = found,
            Err(panicked) => diagnostics
                .push(Diagnostic::new(panicked.to_string()).in_file(&self.usable.config().file)),
        }
        let config = self.usable.config();
        let named_files = named_files(config);
        let changed = *config != **self.sender.borrow() || named_files != self.named_files;
        if changed {
            tracing::info!("the config was reloaded");
            self.named_files = named_files;
            self.sender.send_replace(Arc::new(config.clone()));
        }
        self.post(&diagnostics);
        // Tried at each reload, in case the disk has room again, and logged once for each edit.
        let saved = self.usable.remember();
        if changed && let Err(diagnostic) = saved {
            tracing::warn!("{diagnostic}");
        }
        changed
    }

    fn read_edit(&self) -> Result<Usable, Vec<Diagnostic>> {
        panics::fail_point("config");
        let edited = self
            .usable
            .reread(&self.flags)
            .map_err(|rejected| rejected.diagnostics)?;
        let diagnostics = self.usable.config().needs_restart(edited.config());
        if diagnostics.is_empty() {
            Ok(edited)
        } else {
            Err(diagnostics)
        }
    }

    fn post(&self, diagnostics: &[Diagnostic]) {
        let rejected = rejection(diagnostics).map(Notice::blocking);
        let doubt = self.usable.doubt().cloned().map(Notice::warning);
        self.board.notice("config", rejected.or(doubt));
    }
}

fn named_files(config: &Config) -> Vec<Option<Checksum>> {
    // The config's own file counts by its meaning, so that a new comment restarts nothing.
    let paths = config
        .watched_paths()
        .into_iter()
        .filter(|path| *path != config.file && path.is_file());
    paths
        .map(|path| std::fs::read(path).ok().map(Checksum::of))
        .collect()
}

fn rejection(diagnostics: &[Diagnostic]) -> Option<Diagnostic> {
    let mut diagnostic = diagnostics.first()?.clone();
    diagnostic.message = format!(
        "the config edit was rejected, and the running config is kept: {}",
        diagnostic.message
    );
    if diagnostics.len() > 1 {
        diagnostic.message += &format!(" (and {} more)", diagnostics.len() - 1);
    }
    Some(diagnostic)
}
