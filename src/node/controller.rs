//! What the node's own clients of the apiserver share.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::round::Round;
use crate::client::{ApiError, Call, Connection};
use crate::control_plane::NodeRole;
use crate::diagnostic::Diagnostic;
use crate::panics::blocking;
use crate::supervise::Ready;
use crate::timing::doubling;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// A connection that lasted this long has worked, so the backoff starts afresh.
const RECOVERED: Duration = Duration::from_secs(60);
/// At a first start, requests are refused until the daemon has applied the node's rights.
const QUIET_FAILURES: u32 = 10;

/// Each service writes a kubeconfig of its own, since they start side by side.
async fn connect(round: &Arc<Round>, service: &'static str) -> anyhow::Result<Connection> {
    let round = round.clone();
    let write = move || {
        round.write(
            &format!("{service}.kubeconfig"),
            &round.kubeconfig(NodeRole::Controllers),
        )
    };
    let kubeconfig = blocking(write).await?;
    Ok(Connection::open(&kubeconfig, service).await?)
}

/// Ready from when the apiserver first is. A later outage must not keep a kubelet from being restarted.
pub async fn await_apiserver(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    let connection = connect(&round, "node-apiserver").await?;
    let began = Instant::now();
    while connection.send(Call::get("/readyz")).await.is_err() {
        sleep((began.elapsed() / 50).clamp(FIRST_DELAY / 2, LONGEST_DELAY / 5)).await;
    }
    ready.signal();
    std::future::pending().await
}

/// Runs `work` again after each failure. An outage is for the daemon to report; a lasting refusal is reported here.
pub async fn keep_working<F>(
    round: &Arc<Round>,
    service: &'static str,
    ready: Ready,
    work: impl Fn(Connection) -> F,
) -> anyhow::Result<Infallible>
where
    F: Future<Output = anyhow::Result<Infallible>>,
{
    let connection = connect(round, service).await?;
    ready.signal();
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let Err(error) = work(connection.clone()).await;
        let error: ApiError = error.downcast()?;
        if began.elapsed() > RECOVERED {
            failures = 0;
        }
        if failures >= QUIET_FAILURES && !error.suggests_outage() {
            let problem = Diagnostic::new(format!("the apiserver refuses {service}: {error}"))
                .with_remedy(
                    "see that the stack builtin:node is applied, and that no webhook objects",
                );
            round.report(service, &[problem]);
        }
        sleep(doubling(FIRST_DELAY, LONGEST_DELAY, failures)).await;
        failures += 1;
    }
}
