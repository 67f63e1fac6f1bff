//! `trueup sync`

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use super::status;
use crate::status::Request;

/// Have the daemon reread everything now, and wait for that pass
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rsync -a new/ /etc/trueup/manifests.d/ && trueup sync")]
pub struct Args {
    /// Also fetch every source, and let in what waits for a window
    #[arg(long)]
    now: bool,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let request = if args.now {
        Request::SyncNow
    } else {
        Request::Sync
    };
    let status = DaemonClient::locate(context)?.status(&request)?;
    let fetch_failed = args.now && status.sources.iter().any(|source| source.error.is_some());
    let exit = CommandExit::success_if(status.converged && !fetch_failed);
    status::print(context, status)?;
    Ok(exit)
}
