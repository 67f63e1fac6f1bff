//! `trueup diff`

use std::sync::Arc;

use super::context::Context;
use super::diff_report::{DiffAction, DiffReport};
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::view;
use crate::daemon::block_on;
use crate::reconcile;

/// Show what a pass would create, change, replace, delete and hold
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup diff                         The configured files against the cluster
  trueup diff shop --dir ./next       One stack of a candidate directory

Exits 0 with nothing to change, 1 with changes, and 2 on an error.")]
pub struct Args {
    stack: Option<String>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    // Exit code 1 means changes here, so no error may have it.
    compare(args.stack.as_deref(), context).or_else(|error| {
        CommandExit::report(&error);
        Ok(CommandExit::Usage)
    })
}

fn compare(stack: Option<&str>, context: &Context) -> anyhow::Result<CommandExit> {
    let config = Arc::new(context.config()?);
    let kubeconfig = config.cluster_kubeconfig();
    anyhow::ensure!(
        !config.embedded() || kubeconfig.try_exists().unwrap_or(true),
        "there is no apiserver to ask: no control plane has run in {}; start `trueup run`, or use --kubeconfig",
        config.state_dir.display()
    );
    let report = DiffReport::from(block_on(reconcile::preview(config, kubeconfig, stack))?);
    match context.output {
        OutputFormat::Json => output::print_json(&report)?,
        OutputFormat::Text => output::print(view::diff(
            view::Page::for_stdout(view::Extent::Everything),
            &report,
        ))?,
    }
    let failed = !report.diagnostics.is_empty()
        || report
            .changes
            .iter()
            .any(|change| change.action == DiffAction::Error);
    Ok(if failed {
        CommandExit::Usage
    } else {
        CommandExit::success_if(report.changes.is_empty())
    })
}
