//! `trueup check`

use serde_json::json;

use super::output::{self, Screen};
use super::view::count;
use super::{Context, Exit, Format, desired};

/// Report every fault in the config and the files, with no cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup check                        This node's config and manifests
  trueup check --dir ./manifests      Other files, in CI or before a copy")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> anyhow::Result<Exit> {
    let resolved = desired::read(&context.config()?);
    let mut faults: Vec<_> = resolved.faults.iter().map(|(_, fault)| fault).collect();
    faults.dedup();
    let (objects, stacks, warnings) = (resolved.objects.len(), resolved.stacks.len(), &resolved.warnings);
    match context.output {
        Format::Json => {
            output::print_json(
                &json!({"objects": objects, "stacks": stacks, "errors": faults, "warnings": warnings}),
            )?;
        }
        Format::Text => {
            let report = desired::describe(faults.iter().copied(), warnings, Screen::stdout());
            let verdict = match faults.len() {
                0 => format!("No faults: {} in {}", count(objects, "object"), count(stacks, "stack")),
                faults => count(faults, "fault"),
            };
            output::print(format!("{report}{verdict}\n"))?;
        }
    }
    Ok(Exit::success_if(faults.is_empty()))
}
