//! `trueup run`: the daemon.

mod hint;
mod reload;
mod services;
mod watcher;

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Context, Exit, block_on, stop_on_signal};
use crate::admin::systemd;
use crate::config::Config;
use crate::disk::StateLock;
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
    let config = context.config()?;
    let _lock = StateLock::acquire(&config.state_dir)?;
    block_on(serve(Arc::new(config), context))?;
    tracing::info!("stopped");
    Ok(Exit::Success)
}

async fn serve(first: Arc<Config>, context: &Context) -> anyhow::Result<()> {
    let stop = stop_on_signal()?;
    let hangup = signal(SignalKind::hangup())?;
    let directories: Vec<_> = first.directories.iter().map(|path| path.display().to_string()).collect();
    tracing::info!("trueup {} follows {}", env!("CARGO_PKG_VERSION"), directories.join(", "));

    let board = Board::default();
    let (sender, config) = watch::channel(first.clone());
    let (reconciler, daemon) = Reconciler::open(config.clone(), first.cluster_kubeconfig(), board.clone())?;
    let reloader = Arc::new(Reloader::new(context.overrides(), sender, board.clone(), daemon.clone()));
    let services = Services { config, board, daemon: daemon.clone(), reloader: reloader.clone() };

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
        let duties = async { tokio::join!(start, reloader.run(hangup, &started), systemd::report(daemon)) };
        stop.run_until_cancelled(duties).await;
        systemd::stopping();
        tracing::info!("stopping");
    };
    tokio::join!(services.run(reconciler, &stop), attend).0
}
