//! For how long something has been steadily absent.
//!
//! The delay runs only while nothing holds the removal, and starts again with each change in its directory,
//! because that is what a slow copy looks like. A limit keeps a busy directory from putting it off for ever.

use std::time::{Duration, Instant};

use super::switch::Rule;

/// How many delays a busy directory can put a removal off by.
const BUSY_LIMIT: u32 = 20;
/// Longer than any delay that means something, and within what an `Instant` can hold.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86400);

pub struct Absence {
    since: Instant,
    steady_since: Instant,
    /// The time from which [`BUSY_LIMIT`] counts.
    limit_from: Instant,
    held_since: Option<Instant>,
}

/// What has happened in one directory since the last review.
#[derive(Default)]
pub struct Activity {
    changed: Option<Instant>,
    returned: Option<Return>,
}

/// The removals that were declared again: since when the oldest was absent, and when the last came back.
#[derive(Clone, Copy)]
struct Return {
    absent_since: Instant,
    at: Instant,
}

impl Activity {
    pub fn note_change(&mut self, now: Instant) {
        self.changed = Some(now);
    }

    pub fn note_return(&mut self, ended: &Absence, now: Instant) {
        let oldest = self
            .returned
            .map_or(ended.since, |earlier| earlier.absent_since.min(ended.since));
        self.returned = Some(Return {
            absent_since: oldest,
            at: now,
        });
    }
}

impl Absence {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            steady_since: now,
            limit_from: now,
            held_since: None,
        }
    }

    pub fn since(&self) -> Instant {
        self.since
    }

    pub fn set_held(&mut self, is_held: bool, delay: Duration, now: Instant) {
        if is_held {
            self.held_since.get_or_insert(now);
            return;
        }
        let Some(held_since) = self.held_since.take() else {
            return;
        };
        if !Rule::DelayAfterHold.applies() {
            return;
        }
        self.steady_since = now;
        // Each render and each apply holds for a moment, which is only a busy directory.
        if now >= after(held_since, delay) {
            self.limit_from = now;
        }
    }

    pub fn meet(&mut self, activity: &Activity, delay: Duration) {
        if let Some(changed) = activity
            .changed
            .filter(|_| Rule::DelayAfterChange.applies())
        {
            self.steady_since = self.steady_since.max(changed);
        }
        // What went with it is coming back, so this is a restore, and each object can do that only once.
        if let Some(returned) = activity
            .returned
            .filter(|it| it.absent_since <= after(self.since, delay))
        {
            self.limit_from = self.limit_from.max(returned.at);
        }
    }

    pub fn due(&self, delay: Duration) -> Instant {
        if !Rule::Delay.applies() {
            return self.since;
        }
        after(self.steady_since, delay)
            .min(after(self.limit_from, delay.saturating_mul(BUSY_LIMIT)))
    }
}

pub fn after(start: Instant, span: Duration) -> Instant {
    start + span.min(CENTURY)
}
