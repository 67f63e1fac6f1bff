//! The root part, from its start to its stop.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::child::DaemonChild;
use super::config::RootConfig;
use super::fitness::Fitness;
use crate::backup;
use crate::config::{Config, ConfigFlags};
use crate::daemon::runtime::{Ending, block_on, stop_on_signal};
use crate::diagnostic::Diagnostic;
use crate::file_events::PathWatcher;
use crate::node::{self, Credentials, Inputs, Owner, Trust};
use crate::panics::blocking;
use crate::shipping::Handover;
use crate::status::{Board, Notice};
use crate::supervise::Manager;
use crate::upgrade::root::NodeShelf;

const CONFIG_NOTICE: &str = "node-config";
const QUIET_WAIT: Duration = Duration::from_secs(5);

/// Returns once a signal has stopped every service. The pods go on.
pub fn run(flags: ConfigFlags, accepted: RootConfig) -> anyhow::Result<Ending> {
    let (config, trust) = (accepted.config().clone(), Trust::RootOnly);
    let shelf = NodeShelf::open(&config, trust);
    let fitness = Fitness::at_start(&config, trust)?;
    accepted.remember();
    block_on(async {
        let stop = stop_on_signal()?;
        serve_with(shelf, fitness, &flags, config, trust, &stop).await
    })
}

/// Works as [`run`], with a daemon that gets `args`. That runs as the owner of the state directory, if there is one yet.
pub fn run_with_daemon(
    flags: ConfigFlags,
    config: &Config,
    args: Vec<OsString>,
) -> anyhow::Result<Ending> {
    let user = Owner::other_than_root(&config.state_dir);
    let trust = match user {
        Some(_) => Trust::RootOnly,
        None => Trust::Anything,
    };
    let accepted = RootConfig::read(&flags, trust).map_err(node::Unfit)?;
    let config = accepted.config().clone();
    let shelf = NodeShelf::open(&config, trust);
    let fitness = Fitness::at_start(&config, trust)?;
    accepted.remember();
    let daemon = DaemonChild::new(&config, user, args);
    block_on(async {
        let stop = stop_on_signal()?;
        let node_stopped = CancellationToken::new();
        let node = async {
            let _tell = node_stopped.drop_guard_ref();
            serve_with(shelf, fitness, &flags, config, trust, &stop).await
        };
        let daemon = async {
            let _tell = stop.drop_guard_ref();
            daemon.keep_running(&stop, &node_stopped).await
        };
        let (node, daemon) = tokio::join!(node, daemon);
        daemon.and(node)
    })
}

/// Serves until a signal comes, or the daemon orders other programs.
async fn serve_with(
    shelf: NodeShelf,
    fitness: Fitness,
    flags: &ConfigFlags,
    config: Config,
    trust: Trust,
    signalled: &CancellationToken,
) -> anyhow::Result<Ending> {
    let (stop, own_flags) = (signalled.child_token(), flags.clone());
    let is_upgrade = shelf.has_changed();
    let keys = move || RootConfig::read(&own_flags, trust).ok()?.keys();
    let outdated = async {
        let _stop = stop.drop_guard_ref();
        stop.run_until_cancelled(shelf.until_outdated(keys)).await
    };
    let serving = async {
        let _stop = stop.drop_guard_ref();
        serve(fitness, flags, config, trust, is_upgrade, &stop).await
    };
    let (outdated, outcome) = tokio::join!(outdated, serving);
    outcome?;
    let ending = Ending::of(outdated.is_some(), signalled);
    if ending == Ending::Stop {
        tracing::info!(
            "the node has stopped, and its pods keep running; `trueup node reset` ends them"
        );
    }
    Ok(ending)
}

async fn serve(
    fitness: Fitness,
    flags: &ConfigFlags,
    config: Config,
    trust: Trust,
    is_upgrade: bool,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let Some((machine, config)) = fitness.until_fit(flags, config, trust, stop).await? else {
        return Ok(());
    };
    let machine = Arc::new(machine);
    let Some(credentials) = stop.run_until_cancelled(first_credentials(&config)).await else {
        return Ok(());
    };
    let mut inputs = blocking(move || Inputs::read(config, credentials, trust)).await;
    inputs.is_upgrade = is_upgrade;
    let board = Board::default();
    loop {
        note_name(inputs.config()).await;
        let mut services = node::services(machine.clone(), inputs.clone(), board.clone());
        services.push(node::report::sender(board.clone(), &inputs.config().state_dir).unlisted());
        let config = watch::channel(Arc::new(inputs.config().clone())).1;
        services.push(backup::service(config, Some(trust), board.clone()));
        let manager = Manager::new(services, board.clone())?;
        let end_of_round = stop.child_token();
        let follow = async {
            let _end = end_of_round.drop_guard_ref();
            let outdated = until_outdated(inputs.clone(), flags, trust, &board);
            tokio::select! {
                fresh = outdated => Some(fresh),
                () = machine.wants_new_round() => Some(inputs.clone()),
                () = end_of_round.cancelled() => None,
            }
        };
        let (outcome, fresh) = tokio::join!(manager.run(end_of_round.clone()), follow);
        outcome?;
        match fresh {
            Some(fresh) if !stop.is_cancelled() => inputs = fresh,
            _ => return Ok(()),
        }
    }
}

/// Beside the volumes, where it outlives the state directory.
async fn note_name(config: &Config) {
    tracing::info!("starting the node {}", config.node.node_name());
    let node = config.node.clone();
    if let Err(error) = blocking(move || node.note_name_in(&node.data_dir)).await {
        tracing::warn!("the node's name cannot be noted: {error}");
    }
}

async fn first_credentials(config: &Config) -> Credentials {
    let began = Instant::now();
    let mut has_explained = false;
    loop {
        let state_dir = config.state_dir.clone();
        let error = match blocking(move || Credentials::read(&state_dir)).await {
            Ok(credentials) => return credentials,
            Err(error) => error,
        };
        if began.elapsed() > QUIET_WAIT && !has_explained {
            has_explained = true;
            tracing::info!(
                "waiting for `trueup run`, with the same config, to issue certificates ({error:#})"
            );
        }
        sleep((began.elapsed() / 20).clamp(Duration::from_millis(50), Duration::from_secs(1)))
            .await;
    }
}

async fn until_outdated(
    mut running: Inputs,
    flags: &ConfigFlags,
    trust: Trust,
    board: &Board,
) -> Inputs {
    let mut watcher = PathWatcher::new();
    loop {
        let mut paths = running.watched_paths();
        paths.push(Handover::file(&running.config().state_dir));
        watcher.follow(paths);
        let (config, flags, board) = (running.config().clone(), flags.clone(), board.clone());
        let fresh = blocking(move || reread(config, &flags, trust, &board)).await;
        if let Some(fresh) = fresh {
            if let Some(reason) = running.outdated_by(&fresh) {
                tracing::info!("restarting the node's programs: {reason}");
                return fresh;
            }
            running.keep_up_with(&fresh);
        }
        watcher.changed(running.config().resync_interval).await;
    }
}

/// A config that cannot be taken leaves the running one in force. `None` while a certificate is missing.
fn reread(running: Config, flags: &ConfigFlags, trust: Trust, board: &Board) -> Option<Inputs> {
    let (config, problem) = take_edit(running, flags, trust, board);
    let notice = problem.map(|mut error| {
        error.message = format!("the node runs with its earlier config: {}", error.message);
        Notice::warning(error)
    });
    board.notice(CONFIG_NOTICE, notice);
    let credentials = Credentials::read(&config.state_dir).ok()?;
    Some(Inputs::read(config, credentials, trust))
}

/// After a bad edit of the box's own files, a source's config is still taken and undone, over the last good ones.
fn take_edit(
    running: Config,
    flags: &ConfigFlags,
    trust: Trust,
    board: &Board,
) -> (Config, Option<Diagnostic>) {
    let edited = match RootConfig::read(flags, trust) {
        Ok(edited) => edited,
        Err(errors) => return (running, errors.into_iter().next()),
    };
    let mut problem = edited.rejection().cloned();
    if problem.is_none() {
        edited.remember();
    }
    if let Some(error) = running.needs_restart(edited.config()).pop() {
        let remedy = "restart trueup and trueup-node, or undo the edit";
        return (running, Some(error.with_remedy(remedy)));
    }
    let answer = edited.answer().cloned();
    problem = problem.or_else(|| answer.clone()?.refusal.map(Diagnostic::new));
    board.edit(|posted| posted.node.shipped_config = answer);
    (edited.config().clone(), problem)
}
