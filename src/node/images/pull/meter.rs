//! The rate of a pull, and the time that it has left.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::status::Progress;

/// The rate is the mean over this time, with the cuts in it.
const SPAN: Duration = Duration::from_secs(20);

/// The bytes that had arrived at some moments.
#[derive(Default)]
pub struct Meter(VecDeque<(Instant, u64)>);

impl Meter {
    pub fn read(&mut self, bytes: u64, total_bytes: u64, now: Instant) -> Progress {
        self.0
            .retain(|(at, had)| now - *at <= SPAN && *had <= bytes);
        self.0.push_back((now, bytes));
        let (since, had) = self.0[0];
        let bytes_per_second = (bytes - had) * 1000 / (now - since).as_millis().max(1000) as u64;
        Progress {
            bytes,
            total_bytes,
            bytes_per_second,
            seconds_left: total_bytes
                .saturating_sub(bytes)
                .checked_div(bytes_per_second),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_leaves_out_what_was_there_before_and_falls_to_nothing_in_an_outage() {
        let (start, mut meter) = (Instant::now(), Meter::default());
        let mut read = |second, bytes| {
            let progress = meter.read(bytes, 10_000, start + Duration::from_secs(second));
            (progress.bytes_per_second, progress.seconds_left)
        };
        assert_eq!(read(0, 5000), (0, None));
        assert_eq!(read(10, 6000), (100, Some(40)));
        assert_eq!(read(20, 6000), (50, Some(80)));
        assert_eq!(read(30, 6000), (0, None));
    }
}
