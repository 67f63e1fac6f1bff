//! When a transfer has stalled.

use std::time::{Duration, Instant};

use super::failure::Failure;

/// A transfer has stalled if less than [`LEAST`] bytes arrive in this time.
pub const STALL: Duration = Duration::from_secs(60);
/// A satellite phone at 2,400 bit/s brings four times as much. A connection that drips would never end.
pub const LEAST: u64 = 4 << 10;

/// How often a transfer is checked for a stall, and for its cancellation.
pub const LOOK_EVERY: Duration = Duration::from_millis(100);

pub struct Progress {
    /// The size and time of the last step that counted.
    size: u64,
    time: Instant,
}

impl Progress {
    pub fn new(size: u64, time: Instant) -> Self {
        Self { size, time }
    }

    /// Fails once the transfer has stalled.
    pub fn observe(&mut self, size: u64, time: Instant) -> Result<(), Failure> {
        if size.abs_diff(self.size) >= LEAST {
            *self = Self { size, time };
        } else if time - self.time >= STALL {
            let (least, stall) = (LEAST >> 10, humantime::format_duration(STALL));
            return Err(Failure::transient(format!(
                "less than {least} KiB arrived in {stall}"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_link_goes_on_and_one_that_drips_is_given_up_after_a_minute() {
        // Bytes at first, bytes each second, and the second at which it has stalled.
        for (head_start, rate, expected) in [
            (0, 0, Some(60)),
            (0, 1, Some(60)),
            (1 << 20, 60, Some(61)),
            (0, 70, None),
            (0, 300, None),
        ] {
            let start = Instant::now();
            let mut progress = Progress::new(0, start);
            let stalled = (1..3600).find(|second| {
                let time = start + Duration::from_secs(*second);
                progress.observe(head_start + second * rate, time).is_err()
            });
            assert_eq!(stalled, expected, "{rate} bytes a second");
        }
    }
}
