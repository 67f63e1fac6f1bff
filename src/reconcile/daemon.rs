//! The loop as a service. After a panic it starts afresh from the state directory, as it would after a kill.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::answer::Waiter;
use super::{Engine, sleep_until, stand_in};
use crate::config::Config;
use crate::panics;
use crate::status::{Board, Call, Handle, ServiceState, Summary};
use crate::store::Store;

pub struct Reconciler {
    /// Opened before any service starts, so that a state directory that cannot be used ends the process.
    first: Option<Engine>,
    config: watch::Receiver<Arc<Config>>,
    kubeconfig: PathBuf,
    board: Board,
    /// Locked by whoever answers: the loop, or between two runs the stand-in.
    calls: Arc<Mutex<mpsc::Receiver<Call>>>,
    stand_in: JoinSet<()>,
    summary: watch::Sender<Summary>,
    /// Of the last run's store, which may still be writing.
    store_ended: Option<CancellationToken>,
}

impl Reconciler {
    /// Needs no apiserver. The caller holds the state directory's lock, and is inside the runtime.
    pub fn open(
        mut config: watch::Receiver<Arc<Config>>,
        kubeconfig: PathBuf,
        board: Board,
    ) -> anyhow::Result<(Self, Handle)> {
        let first = open_engine(
            config.borrow_and_update().clone(),
            kubeconfig.clone(),
            board.clone(),
        )?;
        let (sender, calls) = mpsc::channel(16);
        let (summary, watcher) = watch::channel(Summary::default());
        let reconciler = Self {
            first: Some(first),
            config,
            kubeconfig,
            board,
            calls: Arc::new(Mutex::new(calls)),
            stand_in: JoinSet::new(),
            summary,
            store_ended: None,
        };
        Ok((reconciler, Handle::new(sender, watcher)))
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
        let engine = engine?;
        self.store_ended = engine.store.as_ref().map(Store::ended);
        self.stand_in.shutdown().await;
        let ended = panics::catch_async(self.turn(engine, ready, stop)).await;
        if ended.is_err() {
            self.summary.send_replace(Summary::default());
            // The next loop posts these only when it meets their cause itself.
            for key in ["rival", "autoscalers"] {
                self.board.notice(key, None);
            }
            let name = self.config.borrow().name.clone();
            self.stand_in.spawn(stand_in::answer(
                self.calls.clone(),
                name,
                self.board.clone(),
            ));
        }
        Ok(ended?)
    }

    async fn next_engine(&mut self) -> anyhow::Result<Engine> {
        if let Some(engine) = self.first.take() {
            return Ok(engine);
        }
        if let Some(ended) = &self.store_ended {
            ended.cancelled().await;
        }
        let config = self.config.borrow_and_update().clone();
        let (kubeconfig, board) = (self.kubeconfig.clone(), self.board.clone());
        panics::blocking(move || open_engine(config, kubeconfig, board)).await
    }

    async fn turn(&mut self, mut engine: Engine, ready: impl FnOnce(), stop: CancellationToken) {
        let config = &mut self.config;
        let mut calls = self.calls.lock().await;
        let mut ready = Some(ready);
        let mut waiters = Vec::<Waiter>::new();
        let mut posted = engine.board.subscribe();
        let mut last_resync = Instant::now();
        loop {
            panics::fail_point("loop");
            let resync = last_resync.checked_add(engine.config.resync_interval);
            tokio::select! {
                () = stop.cancelled() => break,
                () = engine.receive() => {}
                Some((request, reply)) = calls.recv() => {
                    engine.tick();
                    // A request that follows a config edit is about the edited config.
                    if config.has_changed().unwrap_or(false) {
                        engine.reconfigure(config.borrow_and_update().clone());
                    }
                    waiters.extend(engine.answer(request, reply));
                }
                Ok(()) = config.changed() => {
                    engine.tick();
                    engine.reconfigure(config.borrow_and_update().clone());
                }
                Ok(()) = posted.changed() => {
                    // The embedded apiserver may have just turned ready, or failed.
                    engine.tick();
                    engine.link.poke();
                    let any_restarting =
                        posted.borrow_and_update().services.iter().any(|it| it.state == ServiceState::Restarting);
                    if any_restarting {
                        engine.link.suspect();
                    }
                    engine.unsaved.touch(engine.planner.stack_count());
                }
                () = sleep_until(resync) => {
                    last_resync = Instant::now();
                    engine.tick();
                    engine.resync();
                }
                () = sleep_until(waiters.iter().filter_map(|waiter| waiter.deadline).min()) => engine.tick(),
            }
            engine.act();
            let mut now = engine.summary();
            waiters = waiters
                .into_iter()
                .filter_map(|waiter| engine.serve(waiter, now))
                .collect();
            if now.tried
                && let Some(signal_ready) = ready.take()
            {
                signal_ready();
            }
            now.tried = ready.is_none();
            if *self.summary.borrow() != now {
                self.summary.send_replace(now);
                engine.unsaved.touch(engine.planner.stack_count());
            }
        }
        engine.close().await;
    }
}

fn open_engine(config: Arc<Config>, kubeconfig: PathBuf, board: Board) -> anyhow::Result<Engine> {
    let options = super::options(&config);
    Engine::open(config, kubeconfig, board, options)
}
