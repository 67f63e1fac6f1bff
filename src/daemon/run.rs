//! The daemon, from its start to its stop.

use std::pin::pin;
use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::reload::{Reloader, RunningConfig};
use super::runtime::{Ending, block_on, stop_on_signal};
use super::services::{self, RunMode, Shared};
use super::state_dir;
use crate::config::{Config, ConfigFlags, Usable};
use crate::diagnostic::Diagnostic;
use crate::reconcile::Reconciler;
use crate::shipping::Courier;
use crate::status::{Board, Posted, Summary};
use crate::supervise::Manager;
use crate::{panics, upgrade};

/// Returns once a signal, or a service that failed for good, has stopped every service.
///
/// With `config_errors`, the files were rejected and `usable` is the last good config.
pub fn run(
    flags: ConfigFlags,
    usable: Usable,
    config_errors: &[Diagnostic],
    on_started: impl FnOnce(&Config),
) -> anyhow::Result<Ending> {
    let _lock = state_dir::claim(&usable)?;
    log_directories(usable.config());
    let board = Board::default();
    let (courier, usable) = Courier::open(usable, board.clone());
    let programs = upgrade::Start::settle(usable.config(), &board)?;
    if programs.needs_restart {
        return Ok(Ending::Restart);
    }
    let running = RunningConfig::new(flags, usable, config_errors, board.clone());
    let ending = block_on(serve(running, courier, board, programs, on_started))?;
    tracing::info!("stopped");
    Ok(ending)
}

fn log_directories(config: &Config) {
    let directories = crate::sources::directory_paths(config);
    let names: Vec<_> = directories
        .iter()
        .map(|path| path.to_string_lossy())
        .collect();
    tracing::info!(
        "trueup {} follows {}",
        env!("CARGO_PKG_VERSION"),
        names.join(", ")
    );
}

async fn serve(
    running: RunningConfig,
    courier: Courier,
    board: Board,
    programs: upgrade::Start,
    on_started: impl FnOnce(&Config),
) -> anyhow::Result<Ending> {
    let signalled = stop_on_signal()?;
    let (stop, restart) = (signalled.child_token(), CancellationToken::new());
    let hangup = signal(SignalKind::hangup())?;
    let started = CancellationToken::new();
    let (shared, mode) = open(
        running,
        courier,
        board,
        hangup,
        started.clone(),
        programs,
        restart.clone(),
    );
    let manager = Manager::new(services::list(&shared, mode), shared.board.clone())?;

    let first = shared.config.borrow().clone();
    let services_ready = manager.ready();
    let announce_start = async {
        let ready = async {
            services_ready.await;
            first_pass_tried(shared.summary, &first).await;
        };
        let mut ready = pin!(ready);
        tokio::select! {
            () = &mut ready => {}
            () = keeps_failing(&shared.board) => {
                // systemd would otherwise hold up the boot, and in the end kill a daemon that still fetches and reports.
                started.cancel();
                ready.await;
            }
        }
        tracing::info!("ready");
        started.cancel();
        on_started(&first);
    };
    let announce = async {
        stop.run_until_cancelled(panics::catch_async(announce_start))
            .await;
        stop.cancelled().await;
        tracing::info!("stopping");
    };
    let stop_for_restart = async {
        stop.run_until_cancelled(restart.cancelled()).await;
        stop.cancel();
    };
    let ((), (), outcome) = tokio::join!(announce, stop_for_restart, manager.run(stop.clone()));
    outcome.map(|()| Ending::of(restart.is_cancelled(), &signalled))
}

/// Reads the state directory. No service runs yet, so this holds up nothing.
fn open(
    running: RunningConfig,
    courier: Courier,
    board: Board,
    hangup: Signal,
    started: CancellationToken,
    programs: upgrade::Start,
    restart: CancellationToken,
) -> (Shared, RunMode) {
    let config = running.subscribe();
    let kubeconfig = config.borrow().cluster_kubeconfig();
    let (reconciler, handle) = Reconciler::open(config.clone(), kubeconfig, board.clone());
    let shared = Shared {
        config,
        board,
        summary: handle.summary(),
    };
    let mode = RunMode::Daemon {
        reconciler: Box::new(reconciler),
        handle,
        reloader: Arc::new(Reloader::new(running, hangup)),
        courier: Box::new(courier),
        started,
        programs: Box::new(programs),
        restart,
    };
    (shared, mode)
}

/// Resolves once a service has failed too often for the start to be merely slow.
async fn keeps_failing(board: &Board) {
    const FAILURES: u32 = 5;
    let has_failed = |posted: &Posted| posted.services.iter().any(|it| it.restarts >= FAILURES);
    // This cannot fail, since `board` holds the sender.
    let _ = board.subscribe().wait_for(has_failed).await;
}

/// An attached apiserver may be down. An embedded one has to have been reached.
async fn first_pass_tried(mut summary: watch::Receiver<Summary>, config: &Config) {
    let tried = |now: &Summary| now.tried && (now.reachable || !config.embedded());
    // The sender goes only when the daemon stops.
    let _ = summary.wait_for(tried).await;
}
