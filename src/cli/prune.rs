//! `trueup prune`

use super::client::{DaemonClient, unexpected_reply};
use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::view;
use crate::status::{Reply, Request};

/// List held deletions, or carry them out
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup prune                        What is held, why, and its token
  trueup prune shop --yes             Delete what is held in one stack
  trueup prune Namespace/old --yes    Delete one object")]
pub struct Args {
    /// Only what is held in this stack, or only this object
    #[arg(value_name = "STACK|KIND/NAME")]
    target: Option<String>,
    /// Delete them
    #[arg(long)]
    yes: bool,
}

pub fn run(Args { target, yes }: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let request = Request::Prune {
        target,
        confirm: yes,
    };
    let Reply::Pruned { deleted, held } = DaemonClient::locate(context)?.ask(&request)? else {
        return Err(unexpected_reply());
    };
    match context.output {
        OutputFormat::Json => {
            output::print_json(&serde_json::json!({ "deleted": deleted, "held": held }))?
        }
        OutputFormat::Text => output::print(view::pruned(
            view::Page::for_stdout(view::Extent::Everything),
            &deleted,
            &held,
        ))?,
    }
    Ok(CommandExit::Success)
}
