//! What systemd is told. Without `NOTIFY_SOCKET` nothing is sent, and no timer runs.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::status::{Handle, Request, Summary};
use crate::supervise::Service;

const EXTENSION: Duration = Duration::from_secs(60);
/// The longest start, enough to fetch the control plane over a slow link. After that the start counts as done, or
/// systemd would kill the daemon.
const LONGEST_START: Duration = Duration::from_secs(1800);
/// A pass changes the summary with every object.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// Reports the start once `started` is cancelled, feeds the watchdog, and keeps the status line current.
///
/// If `restart` is cancelled, the process goes on as another program, so systemd is not told of a stop.
pub fn service(
    reconciler: Handle,
    started: CancellationToken,
    restart: CancellationToken,
) -> Service {
    Service::new("systemd", move |ready, stop| {
        let reconciler = reconciler.clone();
        let (started, restart) = (started.clone(), restart.clone());
        async move {
            ready.signal();
            if std::env::var_os("NOTIFY_SOCKET").is_some() {
                let duties = futures::future::join3(
                    report_start(&started),
                    feed_watchdog(&reconciler),
                    show_summary(&reconciler),
                );
                stop.run_until_cancelled(duties).await;
            }
            stop.cancelled().await;
            if restart.is_cancelled() {
                tell(&[NotifyState::Watchdog, NotifyState::Status("restarting")]);
            } else {
                tell(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
            }
            Ok(())
        }
    })
}

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

/// Tells systemd that a reload has begun, which `ready` must end.
pub fn reloading() {
    let mut states = vec![NotifyState::Reloading];
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        states.push(now);
    }
    tell(&states);
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

async fn report_start(started: &CancellationToken) {
    started.run_until_cancelled(extend_start()).await;
    ready();
}

/// Keeps a slow start from timing out.
async fn extend_start() {
    let began = Instant::now();
    while began.elapsed() < LONGEST_START {
        tell(&[NotifyState::ExtendTimeoutUsec(EXTENSION.as_micros() as u32)]);
        sleep(EXTENSION / 3).await;
    }
}

async fn feed_watchdog(reconciler: &Handle) {
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return;
    };
    loop {
        // Any answer will do. The watchdog is for a loop that hangs, and would kill etcd for one that restarts.
        let answer = timeout(limit, reconciler.ask(Request::Ping)).await;
        if answer.is_ok() {
            tell(&[NotifyState::Watchdog]);
        }
        sleep(limit / 3).await;
    }
}

async fn show_summary(reconciler: &Handle) {
    let mut summary = reconciler.summary();
    summary.mark_changed();
    while summary.changed().await.is_ok() {
        let line = status_line(&summary.borrow_and_update());
        tell(&[NotifyState::Status(&line)]);
        sleep(STATUS_INTERVAL).await;
    }
}

fn status_line(summary: &Summary) -> String {
    let verdict = if !summary.reachable {
        "waiting for the apiserver"
    } else if !summary.converged {
        "not converged"
    } else if !summary.healthy {
        "converged, not healthy"
    } else {
        "converged and healthy"
    };
    let mut line = format!(
        "{verdict}: {}/{} objects applied",
        summary.applied, summary.objects
    );
    if summary.failed_stacks > 0 {
        line += &format!("; failed stacks: {}", summary.failed_stacks);
    }
    if summary.held > 0 {
        line += &format!("; held deletions: {}", summary.held);
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_line_gives_the_worst_first_and_counts_only_what_is_there() {
        type Edit = fn(&mut Summary);
        let cases: [(Edit, &str); 6] = [
            (|_| {}, "converged and healthy: 2/3 objects applied"),
            (
                |it| it.healthy = false,
                "converged, not healthy: 2/3 objects applied",
            ),
            (
                |it| it.converged = false,
                "not converged: 2/3 objects applied",
            ),
            (
                |it| it.reachable = false,
                "waiting for the apiserver: 2/3 objects applied",
            ),
            (
                |it| it.held = 4,
                "converged and healthy: 2/3 objects applied; held deletions: 4",
            ),
            (
                |it| it.failed_stacks = 1,
                "converged and healthy: 2/3 objects applied; failed stacks: 1",
            ),
        ];
        for (edit, expected) in cases {
            let mut summary = Summary {
                reachable: true,
                converged: true,
                healthy: true,
                objects: 3,
                applied: 2,
                ..Summary::default()
            };
            edit(&mut summary);
            assert_eq!(status_line(&summary), expected);
        }
    }
}
