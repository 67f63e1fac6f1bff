//! Delays and deadlines that several rooms need.

use std::time::{Duration, Instant};

/// Exponential backoff: `first` for attempt 0, then doubling up to `most`.
pub fn doubling(first: Duration, most: Duration, attempt: u32) -> Duration {
    first.saturating_mul(1 << attempt.min(20)).min(most)
}

/// With no deadline it never ends, which suits a `select!` branch.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
