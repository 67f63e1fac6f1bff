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
    /// `None` between bursts.
    span: Option<Span>,
    spots: Vec<Spot>,
    /// Gone or open for writing, and since when.
    unsettled: HashMap<Spot, Instant>,
    /// One for each file that was finished, and three for each folder.
    width: usize,
}

/// The times of the first event and the latest.
#[derive(Clone, Copy)]
struct Span {
    first: Instant,
    latest: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EventClass {
    /// To something that is probably no input.
    Minor,
    /// A file was opened for writing or removed, or a folder was removed.
    Begun,
    /// A file was closed, or renamed into place.
    Finished,
    /// A folder came.
    Folder,
}

impl Burst {
    pub fn note(&mut self, spot: Spot, class: EventClass, now: Instant) {
        let first = self.span.map_or(now, |span| span.first);
        self.span = Some(Span { first, latest: now });
        if class == EventClass::Begun {
            self.unsettled.insert(spot.clone(), now);
        } else {
            self.settle(&spot);
        }
        self.width += match class {
            EventClass::Finished => 1,
            EventClass::Folder => 3,
            EventClass::Minor | EventClass::Begun => 0,
        };
        if self.spots.last() != Some(&spot) {
            self.spots.push(spot);
        }
    }

    pub fn settle(&mut self, spot: &Spot) {
        self.unsettled.remove(spot);
    }

    pub fn has_unread(&self) -> bool {
        !self.spots.is_empty()
    }

    fn is_wide(&self) -> bool {
        self.width > 2
    }

    pub fn due(&self) -> Option<Instant> {
        let Span { first, latest } = self.span?;
        let quiet = if self.is_wide() {
            QUIET_WHEN_WIDE
        } else {
            QUIET
        };
        let graces = self.unsettled.values().map(|since| *since + GRACE);
        let at_rest = graces.fold(latest + quiet, Instant::max);
        Some(at_rest.min(first + CEILING))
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
        let Some(Span { first, .. }) = self.span else {
            return true;
        };
        let has_time = now < first + CEILING;
        let has_unread = self.has_unread();
        if has_time && has_unread {
            return false;
        }
        let was_wide = self.is_wide();
        self.width = 0;
        if has_time && was_wide {
            self.span = Some(Span {
                first,
                latest: now + QUIET_WHEN_WIDE,
            });
            return false;
        }
        self.span = has_unread.then_some(Span {
            first: now,
            latest: now,
        });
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
        burst.note(spot("a.yaml"), EventClass::Begun, start);
        assert_eq!(burst.due(), Some(start + GRACE));
        burst.note(spot("a.yaml"), EventClass::Finished, start + QUIET);
        assert_eq!(burst.due(), Some(start + 2 * QUIET));
        assert_eq!(burst.take(start + 2 * QUIET), [spot("a.yaml")]);
        assert!(burst.conclude(start + 2 * QUIET));
        assert_eq!(burst.due(), None);
    }

    #[test]
    fn endless_events_end_at_the_ceiling_but_spare_a_save_in_progress() {
        let (mut burst, start) = (Burst::default(), Instant::now());
        for ms in 0..500 {
            burst.note(
                spot("a.yaml"),
                EventClass::Finished,
                start + Duration::from_millis(ms),
            );
        }
        burst.note(spot("b.yaml"), EventClass::Begun, start + CEILING);
        assert_eq!(burst.due(), Some(start + CEILING));
        assert_eq!(burst.take(start + CEILING), [spot("a.yaml")]);
        assert!(burst.conclude(start + CEILING));
        assert_eq!(burst.due(), Some(start + CEILING + GRACE));
    }
}
