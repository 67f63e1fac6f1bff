//! `trueup rollback`

use super::{Context, Daemon, Exit};
use crate::status::Request;

/// Go back to an earlier revision of a stack, until its files change again
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup rollback shop                The last healthy revision
  trueup rollback shop 4              One that `trueup history shop` lists")]
pub struct Args {
    stack: String,
    revision: Option<u32>,
}

pub fn run(Args { stack, revision }: Args, context: &Context) -> anyhow::Result<Exit> {
    Daemon::order(
        context,
        &Request::Rollback {
            stack: stack.into(),
            revision,
        },
    )
}
