//! The accept loop of a TCP port that clients we do not know can reach.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// The pause after a failed `accept`. `accept` fails at once, again and again, while the process is out of file
/// descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A clock that counts connections and requests, and so tells which came last.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// When a connection was opened, or its last request began.
#[derive(Clone, Default)]
pub struct LastUse(Arc<AtomicU64>);

impl LastUse {
    pub fn renew(&self) {
        let now = CLOCK.fetch_add(1, Ordering::Relaxed);
        self.0.store(now, Ordering::Relaxed);
    }
}

/// An open connection. Dropping it closes the connection.
struct Connection {
    last_use: LastUse,
    task: AbortOnDropHandle<()>,
}

/// Gives each connection a task, so that a panic ends only that one. With `most` of them open, a new one closes the one
/// that has been idle longest. If it had to wait, any client could keep the others out by holding them all.
pub async fn accept_all<Conversation>(
    listener: &TcpListener,
    most: usize,
    converse: impl Fn(TcpStream, LastUse) -> Conversation,
) -> Infallible
where
    Conversation: Future<Output = ()> + Send + 'static,
{
    let mut open: Vec<Connection> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= most {
            open.sort_by_key(|connection| connection.last_use.0.load(Ordering::Relaxed));
            open.remove(0);
        }
        let last_use = LastUse::default();
        last_use.renew();
        let task = AbortOnDropHandle::new(tokio::spawn(converse(stream, last_use.clone())));
        open.push(Connection { last_use, task });
    }
}
