//! `trueup check`

use serde_json::json;

use super::output::{self, Screen};
use super::view::count;
use super::{Context, Exit, Format, desired};

/// Report every error in the config and the files, with no cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup check                        This node's config and manifests
  trueup check --dir ./manifests      Other files, in CI or before a copy")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> anyhow::Result<Exit> {
    let resolved = desired::read(&context.config()?);
    let mut diagnostics: Vec<_> = resolved
        .diagnostics
        .iter()
        .map(|(_, diagnostic)| diagnostic)
        .collect();
    diagnostics.dedup();
    let (objects, stacks, warnings) = (
        resolved.objects.len(),
        resolved.stacks.len(),
        &resolved.warnings,
    );
    match context.output {
        Format::Json => {
            output::print_json(
                &json!({"objects": objects, "stacks": stacks, "errors": diagnostics, "warnings": warnings}),
            )?;
        }
        Format::Text => {
            let report = desired::describe(diagnostics.iter().copied(), warnings, Screen::stdout());
            let verdict = match diagnostics.len() {
                0 => format!(
                    "No faults: {} in {}",
                    count(objects, "object"),
                    count(stacks, "stack")
                ),
                diagnostics => count(diagnostics, "fault"),
            };
            output::print(format!("{report}{verdict}\n"))?;
        }
    }
    Ok(Exit::success_if(diagnostics.is_empty()))
}
