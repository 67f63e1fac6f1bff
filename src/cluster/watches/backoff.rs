//! How long a watch waits after a failure, and when the failure is worth reporting.

use std::time::Duration;

use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep};

use crate::client::ApiError;
use crate::cluster::event::ClusterEvent;
use crate::timing::doubling;

/// Fewer failures in a row are usual while an apiserver starts or stops.
const WORTH_REPORTING: u32 = 3;
/// Longer than a request's deadline, so a watch that lasted this long has worked. A list that succeeds is
/// no such proof: the watch after it may be refused every time.
const RECOVERED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct WatchBackoff {
    failures: u32,
    last_retry: Option<Instant>,
}

impl WatchBackoff {
    /// Sends `reports` unless the error may still pass, and then waits.
    pub async fn fail(
        &mut self,
        error: &ApiError,
        events: &Sender<ClusterEvent>,
        reports: impl IntoIterator<Item = ClusterEvent>,
    ) {
        if self
            .last_retry
            .is_some_and(|retry| retry.elapsed() >= RECOVERED)
        {
            self.failures = 0;
        }
        let longest = Duration::from_secs(if error.code() == Some(403) { 300 } else { 10 });
        let backoff = doubling(Duration::from_millis(100), longest, self.failures);
        self.failures = self.failures.saturating_add(1);
        if error.suggests_outage() {
            let _ = events.send(ClusterEvent::PossibleOutage).await;
        }
        if error.is_forbidden_or_not_found() || self.failures >= WORTH_REPORTING {
            for report in reports {
                let _ = events.send(report).await;
            }
        }
        sleep(error.delay_at_least(backoff)).await;
        self.last_retry = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds waited, and how many reports were sent.
    async fn fail(backoff: &mut WatchBackoff, code: u16) -> (u128, usize) {
        let (sender, mut events) = tokio::sync::mpsc::channel(2);
        let error = ApiError::from_answer(code, None, b"");
        let start = Instant::now();
        backoff
            .fail(
                &error,
                &sender,
                [ClusterEvent::RecordUnreadable(error.clone())],
            )
            .await;
        let reports = std::iter::from_fn(|| events.try_recv().ok())
            .filter(|event| matches!(event, ClusterEvent::RecordUnreadable(_)));
        (start.elapsed().as_millis(), reports.count())
    }

    #[tokio::test(start_paused = true)]
    async fn a_lasting_failure_is_reported_and_a_watch_that_worked_starts_its_backoff_afresh() {
        let mut backoff = WatchBackoff::default();
        for expected in [(100, 0), (200, 0), (400, 1)] {
            assert_eq!(fail(&mut backoff, 504).await, expected);
        }
        sleep(Duration::from_secs(3600)).await;
        assert_eq!(fail(&mut backoff, 504).await, (100, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_forbidden_list_is_reported_at_once() {
        assert_eq!(fail(&mut WatchBackoff::default(), 403).await, (100, 1));
    }
}
