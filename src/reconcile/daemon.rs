//! The loop as a service.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::answer::Waiter;
use super::command::Call;
use super::{Engine, Handle, sleep_until};
use crate::config::Config;
use crate::status::{Board, ServiceState, Summary};

pub struct Reconciler {
    engine: Engine,
    config: watch::Receiver<Arc<Config>>,
    calls: mpsc::Receiver<Call>,
    summary: watch::Sender<Summary>,
}

impl Reconciler {
    /// Needs no apiserver. The caller holds the state directory's lock, and is inside the runtime.
    pub fn open(
        mut config: watch::Receiver<Arc<Config>>,
        kubeconfig: PathBuf,
        board: Board,
    ) -> anyhow::Result<(Self, Handle)> {
        let present = config.borrow_and_update().clone();
        let engine = Engine::open(present.clone(), kubeconfig, board, super::options(&present))?;
        let ((sender, calls), (summary, watcher)) = (mpsc::channel(16), watch::channel(Summary::default()));
        Ok((Self { engine, config, calls, summary }, Handle { calls: sender, summary: watcher }))
    }

    /// `ready` is called once the first pass has been tried.
    pub async fn run(self, ready: impl FnOnce(), stop: CancellationToken) -> anyhow::Result<()> {
        let Self { mut engine, mut config, mut calls, summary } = self;
        let (mut ready, mut waiters) = (Some(ready), Vec::<Waiter>::new());
        let (mut posted, mut last_resync) = (engine.board.subscribe(), Instant::now());
        loop {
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
                    if posted.borrow_and_update().services.iter().any(|service| service.state == ServiceState::Restarting) { engine.link.suspect(); }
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
            waiters = waiters.into_iter().filter_map(|waiter| engine.serve(waiter, now)).collect();
            ready.take_if(|_| now.tried).into_iter().for_each(|ready| ready());
            now.tried = ready.is_none();
            if summary.send_if_modified(|told| std::mem::replace(told, now) != now) {
                engine.unsaved.touch(engine.planner.stack_count());
            }
        }
        engine.close().await;
        Ok(())
    }
}
