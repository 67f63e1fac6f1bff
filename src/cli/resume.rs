//! `trueup resume`

use super::{Context, Daemon, Exit};
use crate::status::Request;

/// End a pause
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trueup resume shop\n  trueup resume")]
pub struct Args {
    stack: Option<String>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<Exit> {
    Daemon::order(
        context,
        &Request::Resume {
            stack: args.stack.map(Into::into),
        },
    )
}
