//! When to ask a server again.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::failure::{Failure, Retry};
use crate::config::Config;
use crate::object::Checksum;
use crate::{disk, host, timing};

const FIRST_RETRY: Duration = Duration::from_secs(5);
/// Backoff passes the interval only if that is shorter than this.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

pub struct Pace {
    interval: Duration,
    /// This node's place in the interval, from 0 to 1. It is the same after each start.
    offset: f64,
    /// How many tries have failed in a row.
    failures: u32,
}

impl Pace {
    pub fn new(config: &Config, interval: Duration) -> Self {
        let instance = disk::instance_id(&config.state_dir);
        let seed = Checksum::of_parts([host::name(), instance]);
        Self {
            interval,
            offset: seed.short() as f64 / u64::MAX as f64,
            failures: 0,
        }
    }

    /// How long to wait after a try that has just ended.
    pub fn after(&mut self, failure: Option<&Failure>) -> Duration {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        self.after_at(failure.map(Failure::retry), now.unwrap_or_default())
    }

    fn after_at(&mut self, retry: Option<Retry>, now: Duration) -> Duration {
        let at_least = match retry {
            None | Some(Retry::AsUsual) => {
                self.failures = 0;
                return self.until_turn(now);
            }
            Some(Retry::Soon) => Duration::ZERO,
            Some(Retry::After(asked)) => asked,
        };
        let longest = (self.interval * 8).min(LONGEST_BACKOFF).max(self.interval);
        let backoff = timing::doubling(FIRST_RETRY.min(self.interval), longest, self.failures);
        self.failures = self.failures.saturating_add(1);
        // A server that comes back is not met by the whole fleet at once.
        backoff.max(at_least).mul_f64(1.0 + self.offset / 4.0)
    }

    /// Turns follow the wall clock, so nodes that boot together still ask at different times.
    fn until_turn(&self, now: Duration) -> Duration {
        let since_turn = (now + self.interval.mul_f64(self.offset)).as_millis()
            % self.interval.as_millis().max(1);
        let rest = self.interval - Duration::from_millis(since_turn as u64);
        if rest < self.interval / 4 {
            rest + self.interval
        } else {
            rest
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(offset: f64) -> Pace {
        Pace {
            interval: Duration::from_secs(300),
            offset,
            failures: 0,
        }
    }

    #[test]
    fn a_node_keeps_its_place_in_the_interval_whenever_it_starts() {
        for (offset, place) in [(0.0, 0), (0.25, 225), (0.5, 150)] {
            for start in [3000, 3001, 3149, 3224, 3299] {
                let wait = pace(offset).after_at(None, Duration::from_secs(start));
                assert_eq!((start + wait.as_secs()) % 300, place);
                assert!((75..375).contains(&wait.as_secs()));
            }
        }
    }

    #[test]
    fn failures_back_off_to_the_interval_and_a_server_may_ask_for_longer() {
        let mut pace = pace(0.0);
        let mut wait = |retry| pace.after_at(retry, Duration::ZERO).as_secs();
        let waits = [(); 8].map(|()| wait(Some(Retry::Soon)));
        assert_eq!(waits, [5, 10, 20, 40, 80, 160, 300, 300]);
        assert_eq!(wait(Some(Retry::After(Duration::from_secs(900)))), 900);
        assert_eq!([wait(None), wait(Some(Retry::Soon))], [300, 5]);
    }
}
