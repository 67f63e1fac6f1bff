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
        target: target.clone(),
        confirm: yes,
    };
    let Reply::Pruned {
        deleted,
        released,
        held,
    } = DaemonClient::locate(context)?.ask(&request)?
    else {
        return Err(unexpected_reply());
    };
    match context.output {
        OutputFormat::Json => output::print_json(
            &serde_json::json!({ "deleted": deleted, "released": released, "held": held }),
        )?,
        OutputFormat::Text => output::print(view::pruned(
            view::Page::for_stdout(view::Extent::Everything),
            &deleted,
            &released,
            &held,
        ))?,
    }
    // All that is listed for a stack is of that stack, so any other target names one object.
    let is_still_held = |target: String| held.iter().any(|held| *held.stack != *target);
    let has_failed = yes && target.is_some_and(is_still_held);
    Ok(CommandExit::success_if(!has_failed))
}
