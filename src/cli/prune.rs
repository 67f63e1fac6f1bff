//! `trueup prune`

use super::daemon::unexpected_reply;
use super::{Context, Daemon, Exit, Format, output, view};
use crate::status::{Reply, Request};

/// List held deletions, or carry them out
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup prune                        What is held, why, and its token
  trueup prune shop --yes             Delete what is held in one stack
  trueup prune Namespace/old --yes    Delete one object")]
pub struct Args {
    #[arg(value_name = "STACK|KIND/NAME")]
    target: Option<String>,
    /// Delete them
    #[arg(long)]
    yes: bool,
}

pub fn run(Args { target, yes }: Args, context: &Context) -> anyhow::Result<Exit> {
    let request = Request::Prune {
        target,
        confirm: yes,
    };
    let Reply::Pruned { deleted, held } = Daemon::locate(context)?.ask(&request)? else {
        return Err(unexpected_reply());
    };
    match context.output {
        Format::Json => {
            output::print_json(&serde_json::json!({ "deleted": deleted, "held": held }))?
        }
        Format::Text => output::print(view::pruned(view::Page::for_stdout(true), &deleted, &held))?,
    }
    Ok(Exit::Success)
}
