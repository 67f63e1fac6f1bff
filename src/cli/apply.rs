//! `trueup apply`

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{BadConfig, Context, Exit, block_on, parse_duration, status, stop_on_signal};
use crate::config::Config;
use crate::disk::{LockError, StateLock};
use crate::status::{Board, Posted, ServiceState, Status, Summary};
use crate::supervise::Manager;
use crate::{control_plane, panics, reconcile};

/// Converge once, with no daemon
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup apply --dir ./manifests --kubeconfig ./cluster.yaml
  trueup apply --prune                Also delete what is no longer declared

Exits 0 if everything was applied, and 1 if not.")]
pub struct Args {
    /// Also delete objects that are no longer declared, with no delay
    #[arg(long)]
    prune: bool,
    /// How long to keep trying objects that wait for something
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "2m")]
    timeout: Duration,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<Exit> {
    let usable = context.usable_config()?;
    if args.prune
        && let Some(doubt) = usable.doubt()
    {
        return Err(BadConfig(vec![doubt.clone()]).into());
    }
    let config = Arc::new(usable.config().clone());
    let _lock = StateLock::acquire(&config.state_dir).map_err(|error| match error {
        LockError::Held { path } => {
            anyhow!(
                "trueup is already running in {}; use `trueup sync` to have it apply now",
                path.display()
            )
        }
        error => error.into(),
    })?;
    usable.begin_using()?;
    let outcome = block_on(async {
        let stop = stop_on_signal()?;
        if config.embedded() {
            with_control_plane(config, &args, &stop).await
        } else {
            converge(config, &args, &stop).await
        }
    })?;
    status::print(context, &outcome, true, false)?;
    Ok(Exit::success_if(outcome.converged))
}

const INTERRUPTED: &str = "stopped before everything was applied";

async fn with_control_plane(
    config: Arc<Config>,
    args: &Args,
    stop: &CancellationToken,
) -> anyhow::Result<Status> {
    let (board, (_sender, fixed)) = (Board::default(), watch::channel(config.clone()));
    let services = control_plane::services(fixed, board.clone());
    let manager = Manager::new(services, board.clone())?.fail_fast();
    let plane = async {
        let _then = stop.drop_guard_ref();
        manager.run(stop.clone()).await
    };
    let work = async {
        let _then = stop.drop_guard_ref();
        let up = |posted: &Posted| {
            posted
                .services
                .iter()
                .any(|it| it.name == "kube-apiserver" && it.state == ServiceState::Ready)
        };
        stop.run_until_cancelled(board.subscribe().wait_for(up))
            .await
            .context(INTERRUPTED)??;
        converge(config, args, stop).await
    };
    let (plane, outcome) = tokio::join!(plane, work);
    plane.and(outcome)
}

async fn converge(
    config: Arc<Config>,
    args: &Args,
    stop: &CancellationToken,
) -> anyhow::Result<Status> {
    let style =
        ProgressStyle::with_template("applying [{bar:40}] {pos}/{len}")?.progress_chars("=> ");
    let bar = ProgressBar::new(0)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let progress = |summary: Summary| {
        bar.set_length(summary.objects as u64);
        bar.set_position(summary.applied as u64);
    };
    let kubeconfig = config.cluster_kubeconfig();
    let applying = reconcile::apply_once(config, kubeconfig, args.prune, args.timeout, progress);
    // Caught, so that an embedded control plane is stopped and not killed.
    stop.run_until_cancelled(panics::catch_async(applying))
        .await
        .context(INTERRUPTED)??
}
