//! What the node tells the daemon, and the orders for images that go the other way. Each is a line of JSON on a socket,
//! again after each change.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep};

use super::paths::in_run_dir;
use super::state_dir::Owner;
use crate::diagnostic::Diagnostic;
use crate::status::{Board, NodeReport, Notice};
use crate::supervise::Service;

const NAME: &str = "node-report";
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);
/// Covers a boot, and a restart of the node's unit.
const QUIET_ABSENCE: Duration = Duration::from_secs(8);
const LARGEST_ORDERS: u64 = 16 << 20;

fn socket() -> PathBuf {
    in_run_dir("report.sock")
}

/// The root part's end. It serves the daemon that connected last.
pub fn sender(board: Board, state_dir: &Path) -> Service {
    let state_dir = state_dir.to_owned();
    Service::new(NAME, move |ready, stop| {
        let (board, state_dir) = (board.clone(), state_dir.clone());
        async move {
            let listener = listen(&state_dir)
                .with_context(|| format!("cannot listen on {}", socket().display()))?;
            ready.signal();
            stop.run_until_cancelled(serve(listener, board))
                .await
                .transpose()?;
            Ok(())
        }
    })
}

fn listen(state_dir: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(socket());
    let listener = UnixListener::bind(socket())?;
    fs::set_permissions(socket(), fs::Permissions::from_mode(0o600))?;
    chown(socket(), Owner::of(state_dir).map(|owner| owner.uid), None)?;
    Ok(listener)
}

async fn serve(listener: UnixListener, board: Board) -> io::Result<Infallible> {
    let mut readers = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                readers.abort_all();
                let (incoming, outgoing) = accepted?.0.into_split();
                readers.spawn(send(outgoing, board.clone()));
                readers.spawn(take_orders(incoming, board.clone()));
            }
            Some(_) = readers.join_next() => {}
        }
    }
}

/// The last orders stand while the daemon is down.
async fn take_orders(stream: OwnedReadHalf, board: Board) -> anyhow::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = String::new();
        (&mut stream)
            .take(LARGEST_ORDERS)
            .read_line(&mut line)
            .await?;
        let orders = serde_json::from_str(&line)?;
        board.edit(|posted| posted.image_orders = Some(Arc::new(orders)));
    }
}

async fn send(mut stream: OwnedWriteHalf, board: Board) -> anyhow::Result<()> {
    let mut posted = board.subscribe();
    loop {
        let now = posted.borrow_and_update().clone();
        let report = NodeReport {
            services: now.services,
            notices: now.notices.into_values().collect(),
            backup: now.backup,
            versions: now.versions,
            ..now.node
        };
        let line = serde_json::to_string(&report)? + "\n";
        stream.write_all(line.as_bytes()).await?;
        posted.changed().await?;
    }
}

/// The daemon's end. It posts the report on `board`, or a warning while there is none.
pub fn receiver(board: Board) -> Service {
    Service::new(NAME, move |ready, stop| {
        let board = board.clone();
        async move {
            ready.signal();
            stop.run_until_cancelled(follow(board)).await;
            Ok(())
        }
    })
}

async fn follow(board: Board) -> Infallible {
    let mut last_seen = Instant::now();
    loop {
        if let Ok(stream) = UnixStream::connect(socket()).await {
            board.notice(NAME, None);
            let (incoming, outgoing) = stream.into_split();
            tokio::select! {
                () = receive(incoming, &board) => {}
                _ = send_orders(outgoing, &board) => {}
            }
            board.edit(|posted| posted.node = NodeReport::default());
            last_seen = Instant::now();
        } else if last_seen.elapsed() > QUIET_ABSENCE {
            let absent = Diagnostic::new("node.enabled is set, but the node's part of trueup is not running")
                .with_remedy("run `systemctl enable --now trueup-node`, or `trueup node run` as root; their log names any obstacle");
            board.notice(NAME, Some(Notice::outage(absent)));
        }
        sleep(RECONNECT_INTERVAL).await;
    }
}

async fn send_orders(mut stream: OwnedWriteHalf, board: &Board) -> anyhow::Result<Infallible> {
    let (mut posted, mut sent) = (board.subscribe(), None);
    loop {
        let changed = posted.wait_for(|now| now.image_orders != sent);
        sent = changed.await?.image_orders.clone();
        let line = serde_json::to_string(&sent)? + "\n";
        stream.write_all(line.as_bytes()).await?;
    }
}

async fn receive(stream: OwnedReadHalf, board: &Board) {
    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Ok(report) = serde_json::from_str(&line) {
            board.edit(|posted| posted.node = report);
        }
    }
}
