//! `trueup sync`

use super::client::DaemonClient;
use super::context::Context;
use super::exit::CommandExit;
use super::status;
use crate::status::Request;

/// Have the daemon reread everything now, and wait for that pass
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rsync -a new/ /etc/trueup/manifests.d/ && trueup sync\n  trueup sync --render shop    Upgrade a chart whose files have not changed"
)]
pub struct Args {
    /// Also fetch every source, and let in what waits for a window
    #[arg(long)]
    now: bool,
    /// Render this stack again; for a chart that is an upgrade
    #[arg(long, value_name = "STACK")]
    render: Option<String>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let client = DaemonClient::locate(context)?;
    let first = match &args.render {
        Some(stack) => Request::Render {
            stack: stack.as_str().into(),
        },
        None if args.now => Request::SyncNow,
        None => Request::Sync,
    };
    let mut status = client.status(&first)?;
    // The new render may be what waits for a window.
    if args.now && args.render.is_some() {
        status = client.status(&Request::SyncNow)?;
    }
    let fetch_failed = args.now && status.sources.iter().any(|source| source.error.is_some());
    let exit = CommandExit::success_if(status.converged && !fetch_failed);
    status::print(context, status)?;
    Ok(exit)
}
