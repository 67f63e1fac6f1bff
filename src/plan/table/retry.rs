//! When an object may be written again: after a failure, or while another writer fights over it.

use std::time::{Duration, Instant};

use crate::plan::action::Failure;
use crate::timing::doubling;

/// The last failure, and the next attempt.
pub struct Retry {
    pub failure: Failure,
    /// How many failed before it.
    pub attempts: u32,
    pub at: Instant,
}

/// Counts something that keeps happening, and slows it after the first few times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Streak {
    count: u32,
    last: Option<Instant>,
}

impl Streak {
    pub const NONE: Self = Self {
        count: 0,
        last: None,
    };
    const FREE: u32 = 5;
    /// A gap this long, beyond the imposed delay, ends the streak.
    const CALM: Duration = Duration::from_secs(60);

    pub fn note(&mut self, now: Instant) {
        let calm = self
            .last
            .is_none_or(|last| now > last + self.delay() + Self::CALM);
        *self = Self {
            count: if calm {
                1
            } else {
                self.count.saturating_add(1)
            },
            last: Some(now),
        };
    }

    /// When the next time is allowed, if that is not now.
    pub fn resting_until(&self, now: Instant) -> Option<Instant> {
        Some(self.last? + self.delay()).filter(|end| *end > now)
    }

    fn delay(&self) -> Duration {
        let slowed = |extra| doubling(Duration::from_secs(1), Duration::from_secs(300), extra);
        self.count
            .checked_sub(Self::FREE)
            .map_or(Duration::ZERO, slowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streak_slows_after_five_and_ends_with_calm() {
        let (mut streak, start) = (Streak::default(), Instant::now());
        let mut waits = Vec::new();
        for _ in 0..7 {
            streak.note(start);
            waits.push(
                streak
                    .resting_until(start)
                    .map_or(0, |end| (end - start).as_secs()),
            );
        }
        assert_eq!(waits, [0, 0, 0, 0, 1, 2, 4]);
        let later = start + Duration::from_secs(65);
        streak.note(later);
        assert_eq!(streak.resting_until(later), None);
    }
}
