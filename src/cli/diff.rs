//! `trueup diff`

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::vars::VarArgs;
use super::view::{self, Extent, Page, Tense};
use crate::daemon::block_on;
use crate::diff;

/// Show what the files would change in the cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup diff                         The configured files against the cluster
  trueup diff shop --dir ./next       One stack of a candidate directory
  trueup diff --summary               One line for each object

Exits 0 with nothing to change, 1 with changes, and 2 on an error.")]
pub struct Args {
    /// Only this stack
    #[arg(value_name = "STACK")]
    stack: Option<String>,
    /// Give each object one line, and no fields
    #[arg(long)]
    summary: bool,
    #[command(flatten)]
    vars: VarArgs,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    // Exit code 1 means changes here, so no error may have it.
    compare(&args, context).or_else(|error| {
        CommandExit::report(&error);
        Ok(CommandExit::Usage)
    })
}

fn compare(args: &Args, context: &Context) -> anyhow::Result<CommandExit> {
    let checkout = context.whole_checkout(context.running_usable()?)?;
    let config = args.vars.added_to(&checkout);
    let report = context.as_daemons_user(&config, || {
        block_on(diff::against_cluster(config.clone(), args.stack.as_deref()))
    })?;
    let page = Page::for_stdout(Extent::Everything);
    match context.output {
        OutputFormat::Json => output::print_json(&report)?,
        OutputFormat::Text if args.summary => output::print(view::diff_summary(page, &report))?,
        OutputFormat::Text => output::print(view::diff(page, &report, Tense::Planned))?,
    }
    if report.has_errors() {
        return Ok(CommandExit::Usage);
    }
    Ok(CommandExit::success_if(report.changes.is_empty()))
}
