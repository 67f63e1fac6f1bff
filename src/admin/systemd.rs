//! What systemd is told. Without `NOTIFY_SOCKET` nothing is sent, and no timer runs.

use std::future::pending;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::{Instant, sleep};

use crate::status::{Handle, Request, Summary};

const EXTENSION: Duration = Duration::from_secs(60);
/// Enough to fetch the control plane over a slow link. After that, systemd's own time limit ends the start.
const LONGEST_START: Duration = Duration::from_secs(1800);

fn listening() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

/// To be followed by `ready`.
pub fn reloading() {
    let now = NotifyState::monotonic_usec_now().ok();
    tell(
        &[NotifyState::Reloading]
            .into_iter()
            .chain(now)
            .collect::<Vec<_>>(),
    );
}

pub fn stopping() {
    tell(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
}

/// Keeps a slow start from timing out, until dropped.
pub async fn extend_start() {
    let began = Instant::now();
    while listening() && began.elapsed() < LONGEST_START {
        tell(&[NotifyState::ExtendTimeoutUsec(EXTENSION.as_micros() as u32)]);
        sleep(EXTENSION / 3).await;
    }
    pending().await
}

/// Feeds the watchdog and keeps the status line current, until dropped.
pub async fn report(daemon: Handle) {
    if listening() {
        tokio::join!(feed_watchdog(&daemon), show_summary(&daemon));
    }
    pending().await
}

async fn feed_watchdog(daemon: &Handle) {
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return;
    };
    loop {
        // Any answer will do. The watchdog is for a loop that hangs, and would kill etcd for one that restarts.
        if tokio::time::timeout(limit, daemon.ask(Request::Ping))
            .await
            .is_ok()
        {
            tell(&[NotifyState::Watchdog]);
        }
        sleep(limit / 3).await;
    }
}

async fn show_summary(daemon: &Handle) {
    let mut summary = daemon.summary();
    loop {
        let line = sentence(&summary.borrow_and_update());
        tell(&[NotifyState::Status(&line)]);
        // A pass changes the summary with every object.
        sleep(Duration::from_millis(500)).await;
        if summary.changed().await.is_err() {
            return;
        }
    }
}

fn sentence(summary: &Summary) -> String {
    let Summary {
        applied,
        objects,
        failed_stacks,
        held,
        ..
    } = *summary;
    let verdict = match summary {
        Summary {
            reachable: false, ..
        } => "waiting for the apiserver",
        Summary {
            converged: false, ..
        } => "not converged",
        Summary { healthy: false, .. } => "converged, not healthy",
        _ => "converged and healthy",
    };
    let counts = [("failed stacks", failed_stacks), ("held deletions", held)];
    let trouble = counts.iter().filter(|(_, count)| *count > 0);
    trouble.fold(
        format!("{verdict}: {applied}/{objects} objects applied"),
        |line, (what, count)| format!("{line}; {what}: {count}"),
    )
}
