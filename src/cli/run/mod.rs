//! `trueup run`: the daemon.

mod hint;
mod reload;
mod services;
mod watcher;

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{BadConfig, Context, Exit, block_on, stop_on_signal};
use crate::admin::systemd;
use crate::config::{Rejected, Usable};
use crate::disk::StateLock;
use crate::object::Diagnostic;
use crate::panics;
use crate::reconcile::Reconciler;
use crate::status::Board;
use reload::Reloader;
use services::Services;

/// Run the daemon; SIGHUP reloads the config and the files, SIGTERM stops it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup run --dir ./manifests        With an embedded control plane
  trueup run --kubeconfig /etc/rancher/k3s/k3s.yaml")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> anyhow::Result<Exit> {
    let (usable, diagnostics) = match Usable::read(&context.overrides()) {
        Ok(usable) => (usable, Vec::new()),
        Err(Rejected {
            diagnostics,
            last_good: Some(usable),
        }) => (*usable, diagnostics),
        Err(Rejected {
            diagnostics,
            last_good: None,
        }) => return Err(BadConfig(diagnostics).into()),
    };
    let _lock = StateLock::acquire(&usable.config().state_dir)?;
    usable.begin_using()?;
    block_on(serve(usable, &diagnostics, context))?;
    tracing::info!("stopped");
    Ok(Exit::Success)
}

/// With `faults`, the files were rejected and `usable` is the last good config.
async fn serve(
    usable: Usable,
    diagnostics: &[Diagnostic],
    context: &Context,
) -> anyhow::Result<()> {
    let first = Arc::new(usable.config().clone());
    let stop = stop_on_signal()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let directories: Vec<_> = first
        .directories
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    tracing::info!(
        "trueup {} follows {}",
        env!("CARGO_PKG_VERSION"),
        directories.join(", ")
    );

    let board = Board::default();
    let (sender, config) = watch::channel(first.clone());
    let (reconciler, daemon) =
        Reconciler::open(config.clone(), first.cluster_kubeconfig(), board.clone())?;
    let reloader = Arc::new(Reloader::new(
        context.overrides(),
        usable,
        diagnostics,
        sender,
        board.clone(),
        daemon.clone(),
    ));
    let services = Services {
        config,
        board,
        daemon: daemon.clone(),
        reloader: reloader.clone(),
    };

    let started = CancellationToken::new();
    let start = async {
        tokio::select! {
            () = services.started() => {}
            () = systemd::extend_start() => {}
        }
        systemd::ready();
        tracing::info!("ready");
        hint::show(&context.overrides(), &first);
        started.cancel();
    };
    let attend = async {
        let reload = panics::keep_running("reloading the config", async || {
            reloader.run(&mut hangup, &started).await
        });
        let report = panics::keep_running("notifying systemd", async || {
            systemd::report(daemon.clone()).await
        });
        let duties = async { tokio::join!(panics::catch_async(start), reload, report) };
        stop.run_until_cancelled(duties).await;
        systemd::stopping();
        tracing::info!("stopping");
    };
    tokio::join!(services.run(reconciler, &stop), attend).0
}
