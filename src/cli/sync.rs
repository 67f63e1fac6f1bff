//! `trueup sync`

use super::{Context, Daemon, Exit, status};
use crate::status::Request;

/// Have the daemon reread everything now, and wait for that pass
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rsync -a new/ /etc/trueup/manifests.d/ && trueup sync")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> anyhow::Result<Exit> {
    let status = Daemon::locate(context)?.status(&Request::Sync)?;
    status::print(context, &status, true, false)?;
    Ok(Exit::success_if(status.converged))
}
