//! How the daemon is seen and steered from outside: the control socket, metrics and systemd.

mod http;
mod metrics;
mod socket;
pub mod systemd;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use socket::{AskError, ask};

use crate::config::Config;
use crate::status::{Board, Handle, Reply, Request};

/// Brings the running config up to date with its files.
pub type Reload = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// Serves the control socket and the metrics port. The caller holds the state lock.
pub async fn run(
    config: watch::Receiver<Arc<Config>>,
    daemon: Handle,
    board: Board,
    reload: Reload,
    ready: impl FnOnce(),
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let socket = socket::Listener::bind(&config.borrow().state_dir)?;
    ready();
    tokio::select! {
        () = stop.cancelled() => {}
        () = socket.serve(&daemon, &reload) => {}
        () = http::serve(config, &daemon, &board) => {}
    }
    Ok(())
}

/// Whether the loop itself answers, which it does not if it is stuck.
async fn turns(daemon: &Handle, within: Duration) -> bool {
    matches!(
        tokio::time::timeout(within, daemon.ask(Request::Ping)).await,
        Ok(Reply::Done(_))
    )
}

/// Answers each connection in a task of its own, a bounded number at a time. Never returns.
async fn accept_all<Stream, Accept, Answer>(
    accept: impl Fn() -> Accept,
    answer: impl Fn(Stream) -> Answer,
) where
    Accept: Future<Output = std::io::Result<Stream>>,
    Answer: Future<Output = ()> + Send + 'static,
{
    const MOST: usize = 64;
    let mut open = JoinSet::new();
    loop {
        crate::panics::fail_point("admin");
        tokio::select! {
            Some(_) = open.join_next() => {}
            accepted = accept(), if open.len() < MOST => match accepted {
                Ok(stream) => drop(open.spawn(answer(stream))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
}
