//! What a fetcher remembers of the offer that it refused last. Its bytes were thrown away, so without this each turn
//! would download them again.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::object::Checksum;
use crate::transfer::Failure;

/// A refusal is remembered for so long that repeating it costs the link no more than this. A small offer is thus
/// judged afresh at each turn, which matters if the clock was wrong.
const BYTES_A_SECOND: u64 = 1000;

#[derive(Default)]
pub struct LastRefusal(RefCell<Option<Refusal>>);

/// What a verdict depends on.
pub struct Case<'a> {
    pub offer: &'a str,
    /// A checksum of the source's settings and keys.
    pub settings: Checksum,
    /// How large a copy may be.
    pub room: u64,
    pub time: Instant,
}

struct Refusal {
    failure: Failure,
    offer: String,
    settings: Checksum,
    room: u64,
    until: Instant,
}

impl LastRefusal {
    /// `wasted` bytes were downloaded in vain. A failure that may pass by itself is not remembered.
    pub fn note(&self, case: &Case, failure: &Failure, wasted: u64) {
        let refusal = failure.is_refusal().then(|| Refusal {
            failure: failure.clone(),
            offer: case.offer.into(),
            settings: case.settings,
            room: case.room,
            until: case.time + Duration::from_secs(wasted / BYTES_A_SECOND),
        });
        self.0.replace(refusal);
    }

    pub fn forget(&self) {
        self.0.take();
    }

    /// Whether some offer would be refused unseen.
    pub fn stands_at(&self, time: Instant) -> bool {
        let refusal = self.0.borrow();
        refusal.as_ref().is_some_and(|refusal| time < refusal.until)
    }

    /// Fails as last time, unless something has changed.
    pub fn repeat(&self, case: &Case) -> Result<(), Failure> {
        let Some(refusal) = &*self.0.borrow() else {
            return Ok(());
        };
        // Free room never stays quite the same.
        let has_more_room = case.room > refusal.room.saturating_add(refusal.room / 10);
        let is_same_case = refusal.offer == case.offer
            && refusal.settings == case.settings
            && !(refusal.failure.lacks_room() && has_more_room);
        if is_same_case && case.time < refusal.until {
            return Err(refusal.failure.clone());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_stands_until_its_case_changes_or_its_bytes_are_paid_off() {
        let start = Instant::now();
        let case = |offer, keys: &str, room, seconds| Case {
            offer,
            settings: Checksum::of(keys),
            room,
            time: start + Duration::from_secs(seconds),
        };
        let (unsigned, full) = (Failure::refused("unsigned"), Failure::no_room("full"));
        for (row, (failure, later, stands)) in [
            (&unsigned, case("a", "key", 100, 59), true),
            (&unsigned, case("a", "key", 100, 60), false),
            (&unsigned, case("b", "key", 100, 1), false),
            (&unsigned, case("a", "new key", 100, 1), false),
            (&unsigned, case("a", "key", 900, 1), true),
            (&full, case("a", "key", 105, 1), true),
            (&full, case("a", "key", 120, 1), false),
            (&Failure::transient("cut"), case("a", "key", 100, 1), false),
        ]
        .into_iter()
        .enumerate()
        {
            let last = LastRefusal::default();
            last.note(&case("a", "key", 100, 0), failure, 60_000);
            assert_eq!(last.repeat(&later).is_err(), stands, "row {row}");
        }
    }
}
