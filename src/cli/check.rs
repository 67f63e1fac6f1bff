//! `trueup check`

use super::context::Context;
use super::diagnostics::{Level, describe};
use super::exit::CommandExit;
use super::output::{self, OutputFormat, Screen};
use super::vars::VarArgs;
use super::view::count;
use crate::check::{self, CheckReport, Missing};
use crate::stack::UnpinnedChart;

/// Report every error in the config and the files, with no cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup check                        This node's config and manifests
  trueup check --dir ./manifests      Other files, before a copy
  trueup check --dir . --server --strict --skip-encrypted --var SITE=test

Exits 0 with no error, 1 with errors, and 2 on a bad config.")]
pub struct Args {
    /// Also have a throwaway apiserver judge every object; needs no root
    #[arg(long)]
    server: bool,
    /// With --server, allow Namespaces and CRDs that no file declares
    #[arg(long, requires = "server")]
    allow_missing: bool,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Pass over encrypted values for which there is no key here
    #[arg(long)]
    skip_encrypted: bool,
    #[command(flatten)]
    vars: VarArgs,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let checkout = context.checkout(context.usable_config()?, args.skip_encrypted)?;
    let mut config = args.vars.added_to(&checkout);
    config.sops.skip_without_key = args.skip_encrypted;
    let mut report =
        context.as_daemons_user(&config, || match (args.server, args.allow_missing) {
            (true, true) => check::with_server(&config, Missing::IsAllowed),
            (true, false) => check::with_server(&config, Missing::IsError),
            (false, _) => Ok(CheckReport::of(&config, &check::read_offline(&config))),
        })?;
    report.errors.splice(..0, checkout.errors.iter().cloned());
    report.skipped.extend(checkout.skipped.iter().cloned());
    let passes = report.errors.is_empty() && (report.warnings.is_empty() || !args.strict);
    match context.output {
        OutputFormat::Json => output::print_json(&report)?,
        OutputFormat::Text => {
            let screen = Screen::stdout();
            output::print(describe(Level::Skipped, &report.skipped, screen))?;
            output::print(describe(Level::Warning, &report.warnings, screen))?;
            output::print(describe(Level::Error, &report.errors, screen))?;
            output::print(digests_to_pin(&report))?;
            output::print(verdict(&report, passes) + "\n")?;
        }
    }
    Ok(CommandExit::success_if(passes))
}

/// The lines that give charts' digests. They are no warnings, since only a signed source needs them.
fn digests_to_pin(report: &CheckReport) -> String {
    let line = |chart: &UnpinnedChart| {
        let (stack, digest) = (output::escape(&chart.stack), chart.digest?);
        Some(format!(
            "To pin the chart of {stack}, set helm.digest: {digest}\n"
        ))
    };
    report.unpinned_charts.iter().filter_map(line).collect()
}

fn verdict(report: &CheckReport, passes: bool) -> String {
    if !report.errors.is_empty() {
        return count(report.errors.len(), "fault");
    }
    if !passes {
        return format!(
            "{}, and --strict allows none",
            count(report.warnings.len(), "warning")
        );
    }
    let mut text = format!(
        "No faults: {} in {}",
        count(report.objects, "object"),
        count(report.stacks, "stack")
    );
    if let Some(version) = &report.server {
        text += &format!(", judged by kube-apiserver {}", output::escape(version));
    }
    format!("{text}\ninputs {}", report.inputs)
}
