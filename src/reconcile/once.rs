//! Converges once, with no daemon.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::pass::PassStage;
use super::setup::planner_options;
use crate::config::Config;
use crate::panics;
use crate::status::{Board, Status, Summary};
use crate::timing::sleep_until;

/// How long obstacles, or an apiserver that is down, may stand with nothing else happening.
const PATIENCE: Duration = Duration::from_secs(15);

/// The caller holds the state directory's lock.
pub async fn apply_once(
    config: Arc<Config>,
    kubeconfig: PathBuf,
    board: Board,
    prune: bool,
    timeout: Duration,
    mut progress: impl FnMut(Summary),
) -> anyhow::Result<Status> {
    let mut options = planner_options(&config);
    options.prune.enabled |= prune;
    options.prune.keeps_orphans = !prune;
    options.prune.delay = Duration::ZERO;
    // Whoever runs this wants it now.
    options.ignores_windows = true;
    // Only the daemon talks to the node.
    options.awaits_images = false;
    let mut posted = board.subscribe();
    let mut engine = panics::blocking(|| Engine::open(config, kubeconfig, board, options)).await?;
    let end = Instant::now().checked_add(timeout);
    tokio::select! {
        () = engine.catch_up_with_sources() => {}
        () = sleep_until(end) => {}
    }
    let mut last = Summary::default();
    let mut retry_until = Some(Instant::now() + PATIENCE);
    loop {
        tokio::select! {
            () = engine.receive() => {}
            Ok(()) = posted.changed() => engine.tick(),
            () = sleep_until(retry_until) => {
                retry_until = None;
                engine.tick();
            }
            () = sleep_until(end) => break,
        }
        engine.act();
        let now = engine.summary();
        if now.applied != last.applied
            || now.objects != last.objects
            || now.reachable != last.reachable
        {
            retry_until = Some(Instant::now() + PATIENCE);
        }
        if now != last {
            progress(now);
            last = now;
        }
        let last_stage = if retry_until.is_some() {
            PassStage::Retry
        } else {
            PassStage::Health
        };
        let awaits_admission = retry_until.is_some() && posted.borrow().admission.settling;
        if engine.is_past(last_stage) && !awaits_admission {
            break;
        }
    }
    let status = engine.status();
    engine.close().await;
    Ok(status)
}
