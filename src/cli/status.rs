//! `trueup status`

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::Serialize;

use super::client::{DaemonClient, is_absent, unexpected_reply};
use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::view::{self, Extent, Freshness, Page};
use crate::status::{ObjectStatus, Reply, Request, Status};
use crate::store;
use crate::timing::parse_duration;

/// Show what is wrong, what changed last and what was deleted
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup status                       One screen, trouble first
  trueup status shop                  One stack and its objects
  trueup status Deployment/shop/web   File, health, last change and last drift
  trueup status --wait 5m --healthy   Wait for a rollout
  trueup status --wait 5m --running   A boot gate, as for greenboot

Exits 0 if converged, or as a flag asks; 1 if not, and 3 if no daemon runs.")]
pub struct Args {
    /// One stack, or one object such as deploy/web or Deployment/shop/web
    #[arg(value_name = "STACK|KIND/NAME")]
    target: Option<String>,
    /// Reread the files, then wait this long for convergence (and for a daemon that is starting)
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Also require that all of it works
    #[arg(long)]
    healthy: bool,
    /// Require only that what is in force works
    #[arg(long, conflicts_with = "healthy")]
    running: bool,
    /// List everything, however long
    #[arg(long)]
    all: bool,
}

const POLL: Duration = Duration::from_millis(50);
/// The least time that a sync gets. Even `--wait 0s` is about the files as they are now.
const SHORTEST_SYNC: Duration = Duration::from_secs(1);

enum StatusAnswer {
    Node(Status),
    /// The status narrowed to one stack, and that stack's objects.
    Stack(Status, Vec<ObjectStatus>),
    Object(Box<ObjectStatus>),
}

impl StatusAnswer {
    fn satisfies(&self, args: &Args) -> bool {
        let (converged, healthy, running) = match self {
            Self::Node(it) | Self::Stack(it, _) => (it.converged, it.healthy, it.running),
            Self::Object(it) => (it.converged, it.healthy, it.running),
        };
        match args.running {
            true => running,
            false => converged && (healthy || !args.healthy),
        }
    }
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let daemon = DaemonClient::locate(context)?;
    let extent = if args.all {
        Extent::Everything
    } else {
        Extent::OneScreen
    };
    let answer = match args.wait {
        Some(time) => wait(&daemon, &args, Instant::now() + time),
        None => look(&daemon, &args),
    };
    if answer.as_ref().is_err_and(is_absent) {
        match store::saved_status(&daemon.state_dir) {
            Ok(Some(saved)) => show(context, &from_saved(saved, &args), Freshness::Saved, extent)?,
            Ok(None) => {}
            Err(unreadable) => tracing::warn!("{unreadable:#}"),
        }
    }
    let answer = answer?;
    show(context, &answer, Freshness::Live, extent)?;
    Ok(CommandExit::success_if(answer.satisfies(&args)))
}

/// Waits for the status that was asked for, also on a daemon that is not running yet or restarts meanwhile.
fn wait(daemon: &DaemonClient, args: &Args, deadline: Instant) -> anyhow::Result<StatusAnswer> {
    let mut has_reread = false;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        // The daemon waits only for the whole node, so a single target is polled.
        let answer = if args.target.is_none() {
            let request = Request::Wait {
                timeout: left,
                healthy: args.healthy,
                running: args.running,
            };
            daemon.status(&request).map(StatusAnswer::Node)
        } else if has_reread {
            look(daemon, args)
        } else {
            let synced = daemon.sync_within(left.max(SHORTEST_SYNC));
            synced.and_then(|()| look(daemon, args))
        };
        has_reread = answer.is_ok();
        let is_final = match &answer {
            Ok(answer) => answer.satisfies(args),
            Err(error) => !daemon.may_yet_start(error),
        };
        if is_final || Instant::now() >= deadline {
            return answer;
        }
        sleep(if has_reread { 5 * POLL } else { POLL });
    }
}

fn look(daemon: &DaemonClient, args: &Args) -> anyhow::Result<StatusAnswer> {
    let status = daemon.status(&Request::Status)?;
    let Some(target) = &args.target else {
        return Ok(StatusAnswer::Node(status));
    };
    let request = Request::Objects {
        target: target.clone(),
    };
    let Reply::Objects(mut objects) = daemon.ask(&request)? else {
        return Err(unexpected_reply());
    };
    if status.has_stack(target) {
        return Ok(StatusAnswer::Stack(
            status.narrowed_to(target, &objects),
            objects,
        ));
    }
    match objects.len() {
        0 => bail!("no stack declares {target}"),
        1 => Ok(StatusAnswer::Object(objects.remove(0).into())),
        count => {
            let names: Vec<_> = objects
                .iter()
                .take(5)
                .map(|it| it.object.as_str())
                .collect();
            bail!(
                "`{target}` names {count} objects; choose one, such as {}",
                names.join(", ")
            )
        }
    }
}

/// The saved status knows stacks, but no objects.
fn from_saved(saved: Status, args: &Args) -> StatusAnswer {
    match &args.target {
        Some(name) if saved.has_stack(name) => {
            StatusAnswer::Stack(saved.narrowed_to(name, &[]), Vec::new())
        }
        _ => StatusAnswer::Node(saved),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusDocument<'a> {
    /// Whether the daemon answered. If not, the rest is what a daemon last saved.
    live: bool,
    #[serde(flatten)]
    status: &'a Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    stack_objects: Option<&'a [ObjectStatus]>,
}

/// Prints the whole node's status, for the commands that end with it.
pub fn print(context: &Context, status: Status) -> anyhow::Result<()> {
    show(
        context,
        &StatusAnswer::Node(status),
        Freshness::Live,
        Extent::OneScreen,
    )
}

fn show(
    context: &Context,
    answer: &StatusAnswer,
    freshness: Freshness,
    extent: Extent,
) -> anyhow::Result<()> {
    match context.output {
        OutputFormat::Json => print_json(answer, freshness),
        OutputFormat::Text => output::print(text(answer, freshness, extent)),
    }
}

fn print_json(answer: &StatusAnswer, freshness: Freshness) -> anyhow::Result<()> {
    let (status, stack_objects) = match answer {
        StatusAnswer::Node(status) => (status, None),
        StatusAnswer::Stack(status, objects) => (status, Some(objects.as_slice())),
        StatusAnswer::Object(object) => return output::print_json(object),
    };
    output::print_json(&StatusDocument {
        live: freshness == Freshness::Live,
        status,
        stack_objects,
    })
}

fn text(answer: &StatusAnswer, freshness: Freshness, extent: Extent) -> String {
    let uncut = Page::for_stdout(Extent::Everything);
    match answer {
        StatusAnswer::Node(status) => view::node(Page::for_stdout(extent), status, freshness),
        StatusAnswer::Stack(status, objects) => view::stack(uncut, status, freshness, objects),
        StatusAnswer::Object(object) => view::object(uncut, object),
    }
}
