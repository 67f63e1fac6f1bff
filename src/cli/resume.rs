//! `trueup resume`

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use crate::status::Request;

/// End a pause
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trueup resume shop\n  trueup resume")]
pub struct Args {
    /// The stack to resume; without it, every pause ends
    #[arg(value_name = "STACK")]
    stack: Option<String>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let stack = args.stack.map(Into::into);
    DaemonClient::send_and_print(context, &Request::Resume { stack })?;
    Ok(CommandExit::Success)
}
