//! Converges once, with no daemon.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Engine, sleep_until};
use crate::config::Config;
use crate::status::{Board, Status, Summary};

/// How long obstacles, or an apiserver that is down, may stand with nothing else happening.
const PATIENCE: Duration = Duration::from_secs(15);

/// The caller holds the state directory's lock.
pub async fn apply_once(
    config: Arc<Config>,
    kubeconfig: PathBuf,
    prune: bool,
    timeout: Duration,
    mut progress: impl FnMut(Summary),
) -> anyhow::Result<Status> {
    let mut options = super::options(&config);
    options.prune.enabled = prune;
    options.prune.delay = Duration::ZERO;
    let mut engine = Engine::open(config, kubeconfig, Board::default(), options)?;
    let (end, mut last, mut last_change) = (
        Instant::now().checked_add(timeout),
        Summary::default(),
        Instant::now(),
    );
    loop {
        let patience = Some(last_change + PATIENCE).filter(|time| *time > Instant::now());
        tokio::select! {
            () = engine.receive() => {}
            () = sleep_until(patience) => engine.tick(),
            () = sleep_until(end) => break,
        }
        engine.act();
        let now = engine.summary();
        if (now.applied, now.reachable, now.objects) != (last.applied, last.reachable, last.objects)
        {
            last_change = Instant::now();
        }
        if std::mem::replace(&mut last, now) != now {
            progress(now);
        }
        let planner = &engine.planner;
        let passing = planner.has_obstacles() || planner.awaits_cluster() || !now.reachable;
        let hopeful = planner.awaits_health() || (passing && last_change.elapsed() < PATIENCE);
        let deleting =
            planner.may_write_now() && (planner.is_deleting() || planner.has_removals_ahead());
        if now.tried && !deleting && (now.converged || !hopeful) {
            break;
        }
    }
    let status = engine.status();
    engine.close().await;
    Ok(status)
}
