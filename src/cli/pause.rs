//! `trueup pause`

use std::time::Duration;

use super::{Context, Daemon, Exit, parse_duration};
use crate::status::Request;

/// Stop writing to the cluster, for one stack or all
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup pause shop --for 2h --reason 'debugging the web pod'
  trueup pause                        All stacks, until `trueup resume`")]
pub struct Args {
    stack: Option<String>,
    /// Resume after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Shown in the status
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn run(
    Args {
        stack,
        duration,
        reason,
    }: Args,
    context: &Context,
) -> anyhow::Result<Exit> {
    Daemon::order(
        context,
        &Request::Pause {
            stack: stack.map(Into::into),
            duration,
            reason,
        },
    )
}
