//! `trueup status`

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::Serialize;

use super::daemon::{is_absent, unexpected_reply};
use super::view::{self, Page};
use super::{Context, Daemon, Exit, Format, output, parse_duration};
use crate::status::{ObjectStatus, Reply, Request, StackState, Status};
use crate::store;

/// Show what is wrong, what changed last and what was deleted
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup status                       One screen, trouble first
  trueup status shop                  One stack and its objects
  trueup status Deployment/shop/web   File, health, last change and last drift
  trueup status --wait 5m --healthy   For Ansible or greenboot

Exits 0 if converged, 1 if not, and 3 if no daemon runs.")]
pub struct Args {
    #[arg(value_name = "STACK|KIND/NAME")]
    target: Option<String>,
    /// Reread the files, then wait this long for convergence (and for a daemon that is starting)
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Also require that the objects report ready
    #[arg(long)]
    healthy: bool,
    /// List everything, however long
    #[arg(long)]
    all: bool,
}

const POLL: Duration = Duration::from_millis(50);
/// Even `--wait 0s` is about the files as they are now.
const SHORTEST_SYNC: Duration = Duration::from_secs(1);

enum Answer {
    Node(Status),
    /// The status narrowed to one stack, and that stack's objects.
    Stack(Status, Vec<ObjectStatus>),
    Object(Box<ObjectStatus>),
}

impl Answer {
    fn satisfies(&self, args: &Args) -> bool {
        let (converged, healthy) = match self {
            Self::Node(status) | Self::Stack(status, _) => (status.converged, status.healthy),
            Self::Object(object) => (object.converged, object.healthy),
        };
        converged && (healthy || !args.healthy)
    }
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<Exit> {
    let daemon = Daemon::locate(context)?;
    let answer = match args.wait {
        Some(time) => wait(&daemon, &args, Instant::now() + time),
        None => look(&daemon, &args, &Request::Status),
    };
    match answer {
        Ok(answer) => {
            show(context, &answer, true, args.all)?;
            Ok(Exit::success_if(answer.satisfies(&args)))
        }
        Err(error) if is_absent(&error) => {
            match store::saved_status(&daemon.state_dir) {
                Ok(Some(saved)) => show(context, &from_saved(saved, &args), false, args.all)?,
                Ok(None) => {}
                Err(unreadable) => tracing::warn!("{unreadable:#}"),
            }
            Err(error)
        }
        Err(error) => Err(error),
    }
}

fn wait(daemon: &Daemon, args: &Args, deadline: Instant) -> anyhow::Result<Answer> {
    let mut reread = false;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        // The daemon waits only for the whole node, so a single target is polled.
        let answer = match args.target {
            None => look(
                daemon,
                args,
                &Request::Wait {
                    timeout: left,
                    healthy: args.healthy,
                },
            ),
            Some(_) if reread => look(daemon, args, &Request::Status),
            Some(_) => daemon
                .sync_within(left.max(SHORTEST_SYNC))
                .and_then(|()| look(daemon, args, &Request::Status)),
        };
        reread = answer.is_ok();
        let settled = answer
            .as_ref()
            .map_or_else(|error| !is_absent(error), |answer| answer.satisfies(args));
        if settled || Instant::now() >= deadline {
            return answer;
        }
        sleep(if reread { 5 * POLL } else { POLL });
    }
}

fn look(daemon: &Daemon, args: &Args, request: &Request) -> anyhow::Result<Answer> {
    let status = daemon.status(request)?;
    let Some(target) = &args.target else {
        return Ok(Answer::Node(status));
    };
    let is_stack = status.stacks.iter().any(|stack| *stack.name == **target);
    let Reply::Objects(mut objects) = daemon.ask(&Request::Objects {
        target: target.clone(),
    })?
    else {
        return Err(unexpected_reply());
    };
    match objects.len() {
        _ if is_stack => Ok(Answer::Stack(narrow(status, target, &objects), objects)),
        0 => bail!("no stack declares {target}"),
        1 => Ok(Answer::Object(objects.remove(0).into())),
        _ => {
            let names: Vec<_> = objects
                .iter()
                .take(5)
                .map(|object| object.object.as_str())
                .collect();
            bail!(
                "`{target}` names {} objects; choose one, such as {}",
                objects.len(),
                names.join(", ")
            )
        }
    }
}

/// The saved status knows stacks, but no objects.
fn from_saved(saved: Status, args: &Args) -> Answer {
    match args
        .target
        .as_deref()
        .filter(|name| saved.stacks.iter().any(|stack| *stack.name == **name))
    {
        Some(name) => Answer::Stack(narrow(saved, name, &[]), Vec::new()),
        None => Answer::Node(saved),
    }
}

fn narrow(mut status: Status, name: &str, objects: &[ObjectStatus]) -> Status {
    status.stacks.retain(|stack| &*stack.name == name);
    status.held.retain(|held| &*held.stack == name);
    status.pending.retain(|pending| &*pending.stack == name);
    status.hand_edits.retain(|edit| &*edit.stack == name);
    status.recent.retain(|change| &*change.stack == name);
    status.objects = status.stacks.iter().map(|stack| stack.objects).sum();
    status.converged |= status.apiserver.reachable
        && objects
            .iter()
            .all(|object| object.converged || object.state == "unwanted")
        && status.stacks.iter().all(|stack| {
            matches!(
                stack.state,
                StackState::Ready | StackState::Progressing | StackState::Paused
            ) && stack.errors.is_empty()
                && stack.revision > 0
                && stack.applied == stack.objects
        });
    status.healthy = status.converged
        && status
            .stacks
            .iter()
            .all(|stack| stack.ready == stack.with_health);
    status
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    /// False when the rest is what a daemon last saved.
    live: bool,
    #[serde(flatten)]
    status: &'a Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    stack_objects: Option<&'a [ObjectStatus]>,
}

/// Prints the whole node's status.
pub fn print(context: &Context, status: &Status, live: bool, all: bool) -> anyhow::Result<()> {
    match context.output {
        Format::Json => output::print_json(&Document {
            live,
            status,
            stack_objects: None,
        }),
        Format::Text => output::print(view::node(Page::for_stdout(all), status, live)),
    }
}

fn show(context: &Context, answer: &Answer, live: bool, all: bool) -> anyhow::Result<()> {
    match (answer, context.output) {
        (Answer::Node(status), _) => print(context, status, live, all),
        (Answer::Stack(status, objects), Format::Json) => output::print_json(&Document {
            live,
            status,
            stack_objects: Some(objects),
        }),
        (Answer::Stack(status, objects), Format::Text) => {
            output::print(view::stack(Page::for_stdout(true), status, live, objects))
        }
        (Answer::Object(object), Format::Json) => output::print_json(object),
        (Answer::Object(object), Format::Text) => {
            output::print(view::object(Page::for_stdout(true), object))
        }
    }
}
