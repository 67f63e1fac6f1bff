//! `trueup run`: the daemon.

use super::context::{BadConfig, Context};
use super::exit::CommandExit;
use super::hint;
use crate::config::Usable;
use crate::daemon;

/// Run the daemon; SIGHUP reloads it, and SIGTERM stops it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup run --dir ./manifests        With an embedded control plane
  trueup run --kubeconfig /etc/rancher/k3s/k3s.yaml")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let flags = &context.flags;
    let (usable, config_errors) = match Usable::read(flags) {
        Ok(usable) => (usable, Vec::new()),
        Err(rejected) => match rejected.last_good {
            Some(last_good) => (*last_good, rejected.diagnostics),
            None => return Err(BadConfig(rejected.diagnostics).into()),
        },
    };
    daemon::run(flags.clone(), usable, &config_errors, |config| {
        hint::show(flags, config)
    })?;
    Ok(CommandExit::Success)
}
