//! The accept loop of the control socket. Its callers are trusted and may wait long for an answer, so none is closed to
//! make room.

use std::time::Duration;

use tokio::task::JoinSet;

const MOST_CONNECTIONS: usize = 64;
/// The pause after a failed `accept`. `accept` fails at once, again and again, while the process is out of file
/// descriptors.
const RETRY: Duration = Duration::from_secs(1);

/// Answers each connection in a task of its own, a bounded number at a time. Never returns.
pub async fn accept_all<Stream, Accept, Answer>(
    accept: impl Fn() -> Accept,
    answer: impl Fn(Stream) -> Answer,
) where
    Accept: Future<Output = std::io::Result<Stream>>,
    Answer: Future<Output = ()> + Send + 'static,
{
    let mut open = JoinSet::new();
    loop {
        crate::panics::fail_point("admin");
        tokio::select! {
            Some(_) = open.join_next() => {}
            accepted = accept(), if open.len() < MOST_CONNECTIONS => match accepted {
                Ok(stream) => {
                    open.spawn(answer(stream));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(RETRY).await;
                }
            },
        }
    }
}
