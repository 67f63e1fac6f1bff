//! `trueup sync`

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use super::status;
use crate::status::Request;

/// Have the daemon reread everything now, and wait for that pass
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rsync -a new/ /etc/trueup/manifests.d/ && trueup sync")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let status = DaemonClient::locate(context)?.status(&Request::Sync)?;
    let exit = CommandExit::success_if(status.converged);
    status::print(context, status)?;
    Ok(exit)
}
