//! When a run of file events is over.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Pace {
    /// The quiet that ends a burst of one saved file.
    pub quiet: Duration,
    /// The quiet that ends a burst of several files or a folder, when more is likely to follow.
    pub quiet_when_wide: Duration,
    /// How long a removed file has to come back, or an open one to be closed.
    pub grace: Duration,
    /// The longest burst. A writer that never pauses delays a reading no further.
    pub ceiling: Duration,
}

/// A `Spot` is whatever an event is about.
pub struct Burst<Spot> {
    pace: Pace,
    /// `None` between bursts.
    span: Option<Span>,
    spots: Vec<Spot>,
    /// The spots that are gone or open for writing, and since when.
    unsettled: HashMap<Spot, Instant>,
    /// It grows by one for each file that was finished, and by three for each folder.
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
    /// The event is about something that is probably no input.
    Minor,
    /// A file was opened for writing or removed, or a folder was removed.
    Begun,
    /// A file was closed, or renamed into place.
    Finished,
    /// A folder came.
    Folder,
}

impl<Spot: Clone + Eq + Hash> Burst<Spot> {
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            span: None,
            spots: Vec::new(),
            unsettled: HashMap::new(),
            width: 0,
        }
    }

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
            self.pace.quiet_when_wide
        } else {
            self.pace.quiet
        };
        let graces = self
            .unsettled
            .values()
            .map(|since| *since + self.pace.grace);
        let at_rest = graces.fold(latest + quiet, Instant::max);
        Some(at_rest.min(first + self.pace.ceiling))
    }

    /// What to read now. A spot that is still within its grace stays for the next round.
    pub fn take(&mut self, now: Instant) -> Vec<Spot> {
        let mut spots = std::mem::take(&mut self.spots);
        self.unsettled
            .retain(|_, since| now < *since + self.pace.grace);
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
        let has_time = now < first + self.pace.ceiling;
        let has_unread = self.has_unread();
        if has_time && has_unread {
            return false;
        }
        let was_wide = self.is_wide();
        self.width = 0;
        if has_time && was_wide {
            self.span = Some(Span {
                first,
                latest: now + self.pace.quiet_when_wide,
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

    const QUIET: Duration = Duration::from_millis(2);
    const GRACE: Duration = Duration::from_millis(200);
    const CEILING: Duration = Duration::from_millis(500);
    const PACE: Pace = Pace {
        quiet: QUIET,
        quiet_when_wide: Duration::from_millis(25),
        grace: GRACE,
        ceiling: CEILING,
    };

    #[test]
    fn a_removed_file_is_waited_for_only_until_it_is_back() {
        let (mut burst, start) = (Burst::new(PACE), Instant::now());
        burst.note("a.yaml", EventClass::Begun, start);
        assert_eq!(burst.due(), Some(start + GRACE));
        burst.note("a.yaml", EventClass::Finished, start + QUIET);
        assert_eq!(burst.due(), Some(start + 2 * QUIET));
        assert_eq!(burst.take(start + 2 * QUIET), ["a.yaml"]);
        assert!(burst.conclude(start + 2 * QUIET));
        assert_eq!(burst.due(), None);
    }

    #[test]
    fn endless_events_end_at_the_ceiling_but_spare_a_save_in_progress() {
        let (mut burst, start) = (Burst::new(PACE), Instant::now());
        for ms in 0..500 {
            burst.note(
                "a.yaml",
                EventClass::Finished,
                start + Duration::from_millis(ms),
            );
        }
        burst.note("b.yaml", EventClass::Begun, start + CEILING);
        assert_eq!(burst.due(), Some(start + CEILING));
        assert_eq!(burst.take(start + CEILING), ["a.yaml"]);
        assert!(burst.conclude(start + CEILING));
        assert_eq!(burst.due(), Some(start + CEILING + GRACE));
    }
}
