//! `trueup sync`

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use super::status;
use crate::status::Request;

/// Have the daemon reread everything now, and wait for that pass
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rsync -a new/ /etc/trueup/manifests.d/ && trueup sync\n  trueup sync --fetch          Look for a new revision now\n  trueup sync --render shop    Upgrade a chart whose files have not changed"
)]
pub struct Args {
    /// Also fetch every source; windows still hold
    #[arg(long)]
    fetch: bool,
    /// Also fetch every source, and let in what waits for a window
    #[arg(long)]
    now: bool,
    /// Render this stack again; for a chart that is an upgrade
    #[arg(long, value_name = "STACK")]
    render: Option<String>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let client = DaemonClient::locate(context)?;
    let fetch = match (args.now, args.fetch) {
        (true, _) => Some(Request::SyncNow),
        (false, true) => Some(Request::Fetch),
        (false, false) => None,
    };
    let mut status = match &args.render {
        Some(stack) => client.status(&Request::Render {
            stack: stack.as_str().into(),
        })?,
        None => client.status(fetch.as_ref().unwrap_or(&Request::Sync))?,
    };
    // The new render may be what waits for a window.
    if let Some(fetch) = fetch.as_ref().filter(|_| args.render.is_some()) {
        status = client.status(fetch)?;
    }
    let fetch_failed =
        fetch.is_some() && status.sources.iter().any(|source| source.error.is_some());
    let exit = CommandExit::success_if(status.converged && !fetch_failed);
    status::print(context, status)?;
    Ok(exit)
}
