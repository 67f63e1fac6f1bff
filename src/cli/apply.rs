//! `trueup apply`

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::context::{BadConfig, Context};
use super::exit::CommandExit;
use super::status;
use crate::daemon::{self, OnceOptions};
use crate::status::Summary;
use crate::timing::parse_duration;

/// Converge once, with no daemon
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup apply --dir ./manifests --kubeconfig ./cluster.yaml
  trueup apply --prune                Also delete what is no longer declared

Exits 0 if everything was applied, and 1 if not.")]
pub struct Args {
    /// Also delete objects that are no longer declared, with no delay
    #[arg(long)]
    prune: bool,
    /// How long to keep trying objects that wait for something
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "2m")]
    timeout: Duration,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let usable = context.usable_config()?;
    if args.prune
        && let Some(doubt) = usable.doubt()
    {
        return Err(BadConfig(vec![doubt.clone()]).into());
    }
    let options = OnceOptions {
        prune: args.prune,
        timeout: args.timeout,
    };
    let outcome = context.as_daemons_user(usable.config(), || {
        // The servers cannot read the files that root has unpacked.
        let usable = usable.with_stored_layers().unwrap_or(usable.clone());
        daemon::apply(&usable, options, progress_bar()?)
    })?;
    let exit = CommandExit::success_if(outcome.converged);
    status::print(context, outcome)?;
    Ok(exit)
}

/// The bar appears with the first summary, and is cleared when this is dropped.
fn progress_bar() -> anyhow::Result<impl FnMut(Summary) + Send> {
    let style =
        ProgressStyle::with_template("applying [{bar:40}] {pos}/{len}")?.progress_chars("=> ");
    let bar = ProgressBar::new(0)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    Ok(move |summary: Summary| {
        bar.set_length(summary.objects as u64);
        bar.set_position(summary.applied as u64);
    })
}
