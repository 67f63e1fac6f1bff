//! `trueup check`

use serde_json::json;

use super::context::Context;
use super::desired;
use super::exit::CommandExit;
use super::output::{self, OutputFormat, Screen};
use super::view::count;

/// Report every error in the config and the files, with no cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup check                        This node's config and manifests
  trueup check --dir ./manifests      Other files, in CI or before a copy")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let resolved = desired::read(&context.config()?);
    let errors = desired::errors(&resolved, |_| true);
    let warnings = &resolved.warnings;
    let objects = resolved.objects.len();
    let stacks = resolved.stacks.len();
    match context.output {
        OutputFormat::Json => output::print_json(
            &json!({"objects": objects, "stacks": stacks, "errors": errors, "warnings": warnings}),
        )?,
        OutputFormat::Text => {
            let report = desired::describe(&errors, warnings, Screen::stdout());
            let verdict = if errors.is_empty() {
                format!(
                    "No faults: {} in {}",
                    count(objects, "object"),
                    count(stacks, "stack")
                )
            } else {
                count(errors.len(), "fault")
            };
            output::print(format!("{report}{verdict}\n"))?;
        }
    }
    Ok(CommandExit::success_if(errors.is_empty()))
}
