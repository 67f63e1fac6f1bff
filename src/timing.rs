//! Delays and deadlines that several rooms need.

use std::time::{Duration, Instant};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDuration {
    #[error("expected a duration with its unit, such as 30s, 5m or 1h")]
    Syntax,
    #[error("longer than ten years")]
    TooLong,
}

/// A duration that a user typed. It can be added to the present time without overflow.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
    let duration = humantime::parse_duration(text).map_err(|_| BadDuration::Syntax)?;
    if duration > TEN_YEARS {
        return Err(BadDuration::TooLong);
    }
    Ok(duration)
}

/// Exponential backoff: `first` for attempt 0, then doubling up to `most`.
pub fn doubling(first: Duration, most: Duration, attempt: u32) -> Duration {
    first.saturating_mul(1 << attempt.min(20)).min(most)
}

/// Sleeps until the deadline. With no deadline it never ends, which suits a `select!` branch.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_and_at_most_ten_years() {
        assert_eq!(parse_duration("1m 30s"), Ok(Duration::from_secs(90)));
        assert_eq!(
            parse_duration("3660days"),
            Ok(Duration::from_secs(316_224_000))
        );
        assert_eq!(parse_duration("3661days"), Err(BadDuration::TooLong));
        for text in ["30", "", "-1s", "soon"] {
            assert_eq!(parse_duration(text), Err(BadDuration::Syntax), "{text}");
        }
    }
}
