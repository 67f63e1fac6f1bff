//! `trueup pause`

use std::time::Duration;

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use crate::status::Request;
use crate::timing::parse_duration;

/// Stop writing to the cluster, for one stack or all
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup pause shop --for 2h --reason 'debugging the web pod'
  trueup pause                        All stacks, until `trueup resume`")]
pub struct Args {
    /// The stack to pause; without it, all of them
    #[arg(value_name = "STACK")]
    stack: Option<String>,
    /// Resume after this long, such as 30m or 8h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Why, for whoever reads the status
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let request = Request::Pause {
        stack: args.stack.map(Into::into),
        duration: args.duration,
        reason: args.reason,
    };
    DaemonClient::send_and_print(context, &request)?;
    Ok(CommandExit::Success)
}
