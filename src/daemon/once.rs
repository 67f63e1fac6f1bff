//! One pass over the files, on the same cluster services as the daemon's.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use tokio::sync::{oneshot, watch};

use super::runtime::{block_on, stop_on_signal};
use super::services::{self, RunMode, Shared};
use super::state_dir;
use crate::config::{Config, Usable};
use crate::disk::LockError;
use crate::status::{Board, Status, Summary};
use crate::supervise::Manager;
use crate::{panics, reconcile};

pub struct OnceOptions {
    /// Whether to delete what is no longer declared, with no delay.
    pub prune: bool,
    /// How long to keep trying objects that wait for something.
    pub timeout: Duration,
}

/// Returns the status at the end of the pass, converged or not, once an embedded control plane has stopped again.
pub fn apply(
    usable: &Usable,
    options: OnceOptions,
    on_progress: impl FnMut(Summary) + Send + 'static,
) -> anyhow::Result<Status> {
    let _lock = state_dir::claim(usable).map_err(|error| match error.downcast_ref() {
        Some(LockError::Held { path }) => anyhow!(
            "trueup is already running in {}; use `trueup sync` to have it apply now",
            path.display()
        ),
        _ => error,
    })?;
    block_on(converge(
        Arc::new(usable.config().clone()),
        options,
        on_progress,
    ))
}

async fn converge(
    config: Arc<Config>,
    OnceOptions { prune, timeout }: OnceOptions,
    mut on_progress: impl FnMut(Summary) + Send + 'static,
) -> anyhow::Result<Status> {
    let stop = stop_on_signal()?;
    let fixed_config = watch::Sender::new(config.clone());
    let summary = watch::Sender::new(Summary::default());
    let shared = Shared {
        config: fixed_config.subscribe(),
        board: Board::default(),
        summary: summary.subscribe(),
    };

    let (finished, mut outcome) = oneshot::channel();
    let stop_services = stop.clone();
    let board = Board::default();
    let pass_board = board.clone();
    let pass = Box::pin(async move {
        let progress = move |now| {
            summary.send_replace(now);
            on_progress(now);
        };
        let kubeconfig = config.cluster_kubeconfig();
        let applying =
            reconcile::apply_once(config, kubeconfig, pass_board, prune, timeout, progress);
        // A panic is an outcome too: the pass is not started again.
        let _ = finished.send(panics::catch_async(applying).await);
        stop_services.cancel();
    });

    let services = services::list(&shared, RunMode::Once { pass, board });
    Manager::new(services, shared.board)?
        .fail_fast()
        .run(stop)
        .await?;
    outcome
        .try_recv()
        .ok()
        .context("stopped before everything was applied")??
}
