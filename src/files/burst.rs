//! When a run of file events is over.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::interests::Descriptor;

/// After one saved file.
const QUIET: Duration = Duration::from_millis(2);
/// After several files or a folder, when more is likely to follow.
const QUIET_WHEN_WIDE: Duration = Duration::from_millis(25);
/// For a removed file to come back, or an open one to be closed.
const GRACE: Duration = Duration::from_millis(200);
const CEILING: Duration = Duration::from_millis(500);

/// A name in a watched folder; an empty name is the folder itself.
pub type Spot = (Descriptor, Box<str>);

#[derive(Default)]
pub struct Burst {
    /// Of the first event and the latest.
    span: Option<(Instant, Instant)>,
    spots: Vec<Spot>,
    /// Gone or open for writing, and since when.
    unsettled: HashMap<Spot, Instant>,
    finished: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// To something that is probably no input.
    Minor,
    Begun,
    Finished,
    Folder,
}

impl Burst {
    pub fn note(&mut self, spot: Spot, change: Change, now: Instant) {
        self.span = Some((self.span.map_or(now, |(first, _)| first), now));
        match change {
            Change::Begun => drop(self.unsettled.insert(spot.clone(), now)),
            _ => self.settle(&spot),
        }
        self.finished += match change {
            Change::Finished => 1,
            Change::Folder => 3,
            Change::Minor | Change::Begun => 0,
        };
        if self.spots.last() != Some(&spot) {
            self.spots.push(spot);
        }
    }

    pub fn settle(&mut self, spot: &Spot) {
        self.unsettled.remove(spot);
    }

    fn is_wide(&self) -> bool {
        self.finished > 2
    }

    pub fn due(&self) -> Option<Instant> {
        let (first, latest) = self.span?;
        let quiet = latest
            + if self.is_wide() {
                QUIET_WHEN_WIDE
            } else {
                QUIET
            };
        let graces = self.unsettled.values().map(|since| *since + GRACE);
        Some(graces.fold(quiet, Instant::max).min(first + CEILING))
    }

    /// What to read now. A spot that is still within its grace stays for the next round.
    pub fn take(&mut self, now: Instant) -> Vec<Spot> {
        let mut spots = std::mem::take(&mut self.spots);
        self.unsettled.retain(|_, since| now < *since + GRACE);
        spots.retain(|spot| !self.unsettled.contains_key(spot));
        self.spots.extend(self.unsettled.keys().cloned());
        spots
    }

    /// Call after reading what was taken. Returns whether the result may be shown: not while more
    /// arrived meanwhile, or new folders have only just come under watch, unless time is up.
    pub fn conclude(&mut self, now: Instant) -> bool {
        let Some((first, _)) = self.span else {
            return true;
        };
        if now < first + CEILING && (!self.spots.is_empty() || self.is_wide()) {
            if self.spots.is_empty() {
                (self.span, self.finished) = (Some((first, now + QUIET_WHEN_WIDE)), 0);
            }
            return false;
        }
        (self.span, self.finished) = ((!self.spots.is_empty()).then_some((now, now)), 0);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spot(name: &str) -> Spot {
        (1, name.into())
    }

    #[test]
    fn a_removed_file_is_waited_for_only_until_it_is_back() {
        let (mut burst, start) = (Burst::default(), Instant::now());
        burst.note(spot("a.yaml"), Change::Begun, start);
        assert_eq!(burst.due(), Some(start + GRACE));
        burst.note(spot("a.yaml"), Change::Finished, start + QUIET);
        assert_eq!(burst.due(), Some(start + 2 * QUIET));
        assert_eq!(burst.take(start + 2 * QUIET), [spot("a.yaml")]);
        assert!(burst.conclude(start + 2 * QUIET));
        assert_eq!(burst.due(), None);
    }

    #[test]
    fn endless_events_end_at_the_ceiling_but_spare_a_save_in_progress() {
        let (mut burst, start) = (Burst::default(), Instant::now());
        (0..500).for_each(|ms| {
            burst.note(
                spot("a.yaml"),
                Change::Finished,
                start + Duration::from_millis(ms),
            )
        });
        burst.note(spot("b.yaml"), Change::Begun, start + CEILING);
        assert_eq!(burst.due(), Some(start + CEILING));
        assert_eq!(burst.take(start + CEILING), [spot("a.yaml")]);
        assert!(burst.conclude(start + CEILING));
        assert_eq!(burst.due(), Some(start + CEILING + GRACE));
    }
}
