//! `trueup rollback`

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use crate::status::Request;

/// Go back to an earlier revision of a stack
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup rollback shop                The last healthy revision
  trueup rollback shop 4              One that `trueup history shop` lists

A rollback ends when the files change, or with a rollback to the newest
revision.")]
pub struct Args {
    /// The stack to roll back
    #[arg(value_name = "STACK")]
    stack: String,
    /// Its number; without it, the last earlier one that was healthy
    revision: Option<u32>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let request = Request::Rollback {
        stack: args.stack.into(),
        revision: args.revision,
    };
    DaemonClient::send_and_print(context, &request)?;
    Ok(CommandExit::Success)
}
