//! `trueup history`

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::view::{self, Extent, Page, Tense};
use crate::diff;

/// List a stack's stored revisions, or compare two of them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup history shop                 Each revision, and the objects it changed
  trueup history shop --diff 3 4      The fields that changed from 3 to 4")]
pub struct Args {
    /// The stack; it may be one whose files are gone
    #[arg(value_name = "STACK")]
    stack: String,
    /// Show what changed from revision A to revision B
    #[arg(long, num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set)]
    diff: Vec<u32>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let daemon = DaemonClient::locate(context)?;
    let stack = &args.stack;
    // For a comparison too: the daemon writes what it has before it answers.
    let revisions = daemon.history(stack)?;
    anyhow::ensure!(
        !revisions.is_empty(),
        "`{stack}` has no stored revision; `trueup status --all` lists stacks"
    );
    let page = Page::for_stdout(Extent::Everything);
    if let [from, to] = args.diff[..] {
        let report = diff::between_revisions(&daemon.state_dir, stack, from, to)?;
        match context.output {
            OutputFormat::Json => output::print_json(&report)?,
            OutputFormat::Text => output::print(view::diff(page, &report, Tense::Past))?,
        }
        return Ok(CommandExit::Success);
    }
    match context.output {
        OutputFormat::Json => output::print_json(&revisions)?,
        OutputFormat::Text => output::print(view::history(page, &revisions))?,
    }
    Ok(CommandExit::Success)
}
