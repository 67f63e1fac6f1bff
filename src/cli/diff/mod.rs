//! `trueup diff`

pub mod report;

use std::sync::Arc;

use super::{Context, Exit, Format, block_on, output, view};
use crate::reconcile;
use report::{Action, Report};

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

pub fn run(args: Args, context: &Context) -> anyhow::Result<Exit> {
    // Exit code 1 means changes here, so no error may have it.
    Ok(
        compare(args.stack.as_deref(), context).unwrap_or_else(|error| {
            super::report(&error);
            Exit::Usage
        }),
    )
}

fn compare(stack: Option<&str>, context: &Context) -> anyhow::Result<Exit> {
    let config = Arc::new(context.config()?);
    let kubeconfig = config.cluster_kubeconfig();
    anyhow::ensure!(
        !config.embedded() || kubeconfig.try_exists().unwrap_or(true),
        "there is no apiserver to ask: no control plane has run in {}; start `trueup run`, or use --kubeconfig",
        config.state_dir.display()
    );
    let report = Report::from(block_on(reconcile::preview(config, kubeconfig, stack))?);
    match context.output {
        Format::Json => output::print_json(&report)?,
        Format::Text => output::print(view::diff(view::Page::for_stdout(true), &report))?,
    }
    let failed = !report.diagnostics.is_empty()
        || report
            .changes
            .iter()
            .any(|change| change.action == Action::Error);
    Ok(if failed {
        Exit::Usage
    } else {
        Exit::success_if(report.changes.is_empty())
    })
}
