//! The loop as a service. After a panic it starts afresh from the state directory, as it would after a kill.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::engine::Engine;
use super::engine::commands::PendingCommands;
use super::setup::planner_options;
use super::stand_in;
use crate::config::Config;
use crate::panics::{self, Panicked};
use crate::status::{Board, Handle, PendingRequest, Summary};
use crate::timing::sleep_until;

pub struct Reconciler {
    /// Opened before any service starts, so that the first request finds it. After a failure, `run` tries again.
    first: Option<Engine>,
    config: watch::Receiver<Arc<Config>>,
    kubeconfig: PathBuf,
    board: Board,
    /// Locked by whoever answers: the loop, or between two runs the stand-in.
    requests: Arc<Mutex<mpsc::Receiver<PendingRequest>>>,
    stand_in: JoinSet<()>,
    summary: watch::Sender<Summary>,
    /// Signals the end of the last run's store, which may still be writing.
    store_ended: Option<CancellationToken>,
}

impl Reconciler {
    /// Needs no apiserver. The caller holds the state directory's lock, and is inside the runtime.
    pub fn open(
        mut config: watch::Receiver<Arc<Config>>,
        kubeconfig: PathBuf,
        board: Board,
    ) -> (Self, Handle) {
        let first = open_engine(
            config.borrow_and_update().clone(),
            kubeconfig.clone(),
            board.clone(),
        );
        let (sender, requests) = mpsc::channel(16);
        let (summary, watcher) = watch::channel(Summary::default());
        let reconciler = Self {
            first: first.ok(),
            config,
            kubeconfig,
            board,
            requests: Arc::new(Mutex::new(requests)),
            stand_in: JoinSet::new(),
            summary,
            store_ended: None,
        };
        (reconciler, Handle::new(sender, watcher))
    }

    /// `ready` is called once the first pass has been tried. After an error, this can be called again.
    pub async fn run(
        &mut self,
        ready: impl FnOnce(),
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let Some(engine) = stop.run_until_cancelled(self.next_engine()).await else {
            return Ok(());
        };
        let engine = match engine {
            Ok(engine) => engine,
            Err(error) => {
                self.answer_with(format!("the reconciler cannot start: {error:#}"));
                return Err(error);
            }
        };
        self.store_ended = engine.store_ended();
        self.stand_in.shutdown().await;
        let ended = panics::catch_async(self.drive(engine, ready, stop)).await;
        if ended.is_err() {
            self.summary.send_replace(Summary::default());
            Engine::withdraw_notices(&self.board);
            self.answer_with(format!("the reconciler is starting again after {Panicked}"));
        }
        Ok(ended?)
    }

    fn answer_with(&mut self, why: String) {
        let name = self.config.borrow().name.clone();
        let answer = stand_in::answer(self.requests.clone(), name, self.board.clone(), why);
        // Dropping the old set ends the last stand-in.
        self.stand_in = JoinSet::new();
        self.stand_in.spawn(answer);
    }

    async fn next_engine(&mut self) -> anyhow::Result<Engine> {
        if let Some(engine) = self.first.take() {
            return Ok(engine);
        }
        if let Some(ended) = &self.store_ended {
            ended.cancelled().await;
        }
        let config = self.config.borrow_and_update().clone();
        let kubeconfig = self.kubeconfig.clone();
        let board = self.board.clone();
        panics::blocking(move || open_engine(config, kubeconfig, board)).await
    }

    async fn drive(&mut self, mut engine: Engine, ready: impl FnOnce(), stop: CancellationToken) {
        let config = &mut self.config;
        let mut requests = self.requests.lock().await;
        let mut ready = Some(ready);
        let mut commands = PendingCommands::default();
        let mut posted = self.board.subscribe();
        posted.mark_changed();
        let mut last_resync = Instant::now();
        loop {
            panics::fail_point("loop");
            let resync = last_resync.checked_add(engine.resync_interval());
            tokio::select! {
                () = stop.cancelled() => break,
                () = engine.receive() => {}
                Some((request, reply)) = requests.recv() => {
                    engine.tick();
                    // A request that follows a config edit is about the edited config.
                    if config.has_changed().unwrap_or(false) {
                        engine.reconfigure(config.borrow_and_update().clone());
                    }
                    commands.begin(&mut engine, request, reply);
                }
                Ok(()) = config.changed() => {
                    engine.tick();
                    engine.reconfigure(config.borrow_and_update().clone());
                }
                Ok(()) = posted.changed() => {
                    engine.tick();
                    engine.follow_board(&posted.borrow_and_update());
                }
                () = sleep_until(resync) => {
                    last_resync = Instant::now();
                    engine.tick();
                    engine.resync();
                }
                () = sleep_until(commands.next_deadline()) => engine.tick(),
            }
            engine.act();
            let mut now = engine.summary();
            commands.answer_finished(&mut engine);
            if now.tried
                && let Some(signal_ready) = ready.take()
            {
                signal_ready();
            }
            // Once tried, always tried: a later edit must not make the daemon unready.
            now.tried = ready.is_none();
            if *self.summary.borrow() != now {
                self.summary.send_replace(now);
                engine.schedule_save();
            }
        }
        engine.close().await;
    }
}

fn open_engine(config: Arc<Config>, kubeconfig: PathBuf, board: Board) -> anyhow::Result<Engine> {
    let options = planner_options(&config);
    Engine::open(config, kubeconfig, board, options)
}
