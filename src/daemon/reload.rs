//! Takes edits of the config into the running daemon: whole, or not at all.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::admin::{self, systemd};
use crate::config::shipped::Layers;
use crate::config::{Config, ConfigFlags, Usable};
use crate::diagnostic::Diagnostic;
use crate::file_events::PathWatcher;
use crate::object::Checksum;
use crate::panics;
use crate::shipping::{self, Courier};
use crate::status::{Board, Handle, Notice, Request};
use crate::supervise::Service;

/// A slow pass must not fail `systemctl reload`, or keep the next edit waiting.
const PASS_PATIENCE: Duration = Duration::from_secs(10);

/// Decides when to reload: after an edit, on SIGHUP, at each resync, and when the control socket asks.
pub struct Reloader {
    /// Locked for the whole of a reload, so that a hung disk ties up one thread and no more.
    running: Arc<Mutex<RunningConfig>>,
    config: watch::Receiver<Arc<Config>>,
    usable: watch::Receiver<Arc<Usable>>,
    /// Outlives an attempt, so that a SIGHUP between two attempts is not lost.
    hangup: Mutex<Signal>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reloaded {
    Changed,
    Unchanged,
}

impl Reloader {
    pub fn new(running: RunningConfig, hangup: Signal) -> Self {
        Self {
            config: running.subscribe(),
            usable: running.for_courier.subscribe(),
            running: Arc::new(Mutex::new(running)),
            hangup: Mutex::new(hangup),
        }
    }

    pub fn service(self: Arc<Self>, reconciler: Handle, started: CancellationToken) -> Service {
        Service::new("config-reloader", move |ready, stop| {
            let (reloader, reconciler, started) =
                (self.clone(), reconciler.clone(), started.clone());
            async move {
                ready.signal();
                stop.run_until_cancelled(reloader.follow_edits(&reconciler, &started))
                    .await;
                Ok(())
            }
        })
    }

    /// The service that takes the config from sources, and has it put in force here.
    pub fn courier_service(&self, courier: Courier, reconciler: Handle) -> Service {
        let running = self.running.clone();
        let apply: shipping::Apply = Arc::new(move |layers| {
            let running = running.clone();
            Box::pin(async move {
                let mut running = running.lock_owned().await;
                panics::blocking(move || running.apply(&layers)).await
            })
        });
        courier.service(self.usable.clone(), apply, reconciler)
    }

    pub fn on_request(self: &Arc<Self>) -> admin::Reload {
        let reloader = self.clone();
        Arc::new(move || {
            let reloader = reloader.clone();
            Box::pin(async move {
                reloader.reload().await;
            })
        })
    }

    /// Reloads at each edit and at SIGHUP. It never returns.
    async fn follow_edits(&self, reconciler: &Handle, started: &CancellationToken) {
        let mut hangup = self.hangup.lock().await;
        let mut watcher = self.catch_up(PathWatcher::new()).await;
        loop {
            let resync = self.config.borrow().resync_interval;
            tokio::select! {
                () = watcher.changed(resync) => watcher = self.catch_up(watcher).await,
                _ = hangup.recv() => {
                    tracing::info!("rereading the config and the files");
                    // Before the start, READY=1 would tell systemd that the daemon has started.
                    if started.is_cancelled() {
                        systemd::reloading();
                    }
                    watcher = self.catch_up(watcher).await;
                    let _ = tokio::time::timeout(PASS_PATIENCE, reconciler.ask(Request::Sync)).await;
                    if started.is_cancelled() {
                        systemd::ready();
                    }
                }
            }
        }
    }

    /// Watches first and reads second, so that no edit falls between. A new config may name new files to watch.
    async fn catch_up(&self, mut watcher: PathWatcher) -> PathWatcher {
        panics::fail_point("reloader");
        loop {
            let paths = self.config.borrow().watched_paths();
            watcher = panics::blocking(move || {
                watcher.follow(paths);
                watcher
            })
            .await;
            let reloaded = self.reload().await;
            if reloaded == Reloaded::Unchanged {
                return watcher;
            }
        }
    }

    async fn reload(&self) -> Reloaded {
        let mut running = self.running.clone().lock_owned().await;
        panics::blocking(move || running.reload()).await
    }
}

/// The config in force, and the only sender of configs to the services. Its methods block on the disk.
pub struct RunningConfig {
    flags: ConfigFlags,
    usable: Usable,
    /// The checksums of the files that the config names, as they were when it was last sent.
    named_files: Vec<Option<Checksum>>,
    sender: watch::Sender<Arc<Config>>,
    for_courier: watch::Sender<Arc<Usable>>,
    board: Board,
}

impl RunningConfig {
    /// `errors` are posted at once, so that a daemon that starts on its last good config is never converged.
    pub fn new(flags: ConfigFlags, usable: Usable, errors: &[Diagnostic], board: Board) -> Self {
        let running = Self {
            flags,
            named_files: named_files(usable.config()),
            sender: watch::Sender::new(Arc::new(usable.config().clone())),
            for_courier: watch::Sender::new(Arc::new(usable.clone())),
            usable,
            board,
        };
        running.post(errors);
        running.post_age_keys();
        running
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.sender.subscribe()
    }

    fn reload(&mut self) -> Reloaded {
        let edited = panics::catch(|| self.read_edit()).unwrap_or_else(|panicked| {
            Err(vec![
                Diagnostic::new(panicked.to_string()).in_file(&self.usable.config().file),
            ])
        });
        let mut errors = Vec::new();
        match edited {
            Ok(usable) => self.usable = usable,
            Err(found) => errors = found,
        }
        let reloaded = self.send_if_changed();
        self.post(&errors);
        // Tried at each reload, in case the disk has room again, and logged once for each edit.
        let saved = self.usable.remember();
        if reloaded == Reloaded::Changed
            && let Err(warning) = saved
        {
            tracing::warn!("{warning}");
        }
        reloaded
    }

    /// It goes by the own files that were last accepted, so that a bad edit of those stops no undoing.
    fn apply(&mut self, layers: &Layers) -> Result<(), Vec<Diagnostic>> {
        self.usable = self.usable.with_layers(layers)?;
        self.send_if_changed();
        Ok(())
    }

    fn post_age_keys(&self) {
        let outcome = shipping::age_recipients(self.usable.config());
        let error = outcome
            .as_ref()
            .err()
            .map(|it| Diagnostic::new(format!("{it:#}")));
        self.board.notice("age-key", error.map(Notice::warning));
        self.board
            .edit(|posted| posted.age_recipients = outcome.unwrap_or_default());
    }

    fn read_edit(&self) -> Result<Usable, Vec<Diagnostic>> {
        panics::fail_point("config");
        let edited = self
            .usable
            .reread(&self.flags)
            .map_err(|rejected| rejected.diagnostics)?;
        let errors = self.usable.config().needs_restart(edited.config());
        if errors.is_empty() {
            Ok(edited)
        } else {
            Err(errors)
        }
    }

    fn send_if_changed(&mut self) -> Reloaded {
        self.post_age_keys();
        let (config, earlier) = (self.usable.config(), self.for_courier.borrow().clone());
        if config != earlier.config() || self.usable.own() != earlier.own() {
            self.for_courier.send_replace(Arc::new(self.usable.clone()));
        }
        let named_files = named_files(config);
        if *config == **self.sender.borrow() && named_files == self.named_files {
            return Reloaded::Unchanged;
        }
        tracing::info!("the config was reloaded");
        self.named_files = named_files;
        self.sender.send_replace(Arc::new(config.clone()));
        Reloaded::Changed
    }

    fn post(&self, errors: &[Diagnostic]) {
        let rejected = rejection(errors).map(Notice::blocking);
        let doubt = self.usable.doubt().cloned().map(Notice::warning);
        self.board.notice("config", rejected.or(doubt));
    }
}

fn named_files(config: &Config) -> Vec<Option<Checksum>> {
    let mut paths = config.watched_paths();
    // The config's own file counts by its meaning, so that a new comment restarts nothing.
    paths.retain(|path| *path != config.file && path.is_file());
    let checksum = |path| std::fs::read(path).ok().map(Checksum::of);
    paths.into_iter().map(checksum).collect()
}

fn rejection(errors: &[Diagnostic]) -> Option<Diagnostic> {
    let outcome = "the config edit was rejected, and the running config is kept";
    Diagnostic::summing_up(outcome, errors)
}
