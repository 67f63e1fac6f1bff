//! Maintenance windows: a new revision, or the removal of a whole stack, waits until one is open.
//!
//! Windows follow the wall clock, which may be set at any time. So there is no timer for an opening: whatever waits
//! is judged again each minute.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use jiff::tz::{Offset, TimeZone};

use crate::object::Checksum;
use crate::plan::agenda::{Agenda, Need, Subject};
use crate::plan::desired::{Declaration, Desired, Unread};
use crate::stack::{LayerState, LocalTime, StackName, Window};
use crate::status::Timestamp;

/// What may pass although no window is open.
#[derive(Default)]
pub struct WindowPasses {
    /// The node has no manifests yet. A new box must not stand empty until the weekend.
    is_installing: bool,
    /// The stacks of that install that have had no revision yet. Their images may take longer than the power lasts.
    uninstalled: BTreeSet<StackName>,
    revisions: HashMap<StackName, Pass>,
    removed_stacks: HashSet<StackName>,
    /// The minute that was last seen, counted from 1970.
    minute: u64,
    has_timer: bool,
}

enum Pass {
    /// The revision with this digest.
    Revision(Checksum),
    /// What comes of the render that is under way.
    NextResult,
    /// For an install: the first that can be read, however many fail before it.
    FirstRead,
}

impl WindowPasses {
    pub fn new<'a>(
        mut stored_stacks: impl Iterator<Item = &'a StackName>,
        uninstalled: BTreeSet<StackName>,
    ) -> Self {
        Self {
            uninstalled,
            is_installing: stored_stacks.all(StackName::is_builtin),
            ..Self::default()
        }
    }

    pub fn uninstalled(&self) -> &BTreeSet<StackName> {
        &self.uninstalled
    }

    /// Call it when the stack has a revision, or is gone.
    pub fn end_install(&mut self, stack: &StackName) {
        self.uninstalled.remove(stack);
    }

    pub fn has_revision(&self, stack: &StackName, digest: Checksum) -> bool {
        match self.revisions.get(stack) {
            Some(Pass::Revision(pass)) => *pass == digest,
            Some(Pass::NextResult | Pass::FirstRead) => true,
            None => false,
        }
    }

    pub fn has_removal(&self, stack: &StackName) -> bool {
        self.removed_stacks.contains(stack)
    }

    /// Lets in the stack's files as they are now.
    pub fn grant_revision(&mut self, stack: &StackName, declared: &Declaration) {
        if self.awaits_first_read(stack) {
            return;
        }
        let pass = match declared.current() {
            Some(files) => Pass::Revision(files.digest()),
            None if matches!(declared.unread, Some(Unread::Failed(_))) => return,
            None => Pass::NextResult,
        };
        self.revisions.insert(stack.clone(), pass);
    }

    /// A chart that was let in is being rendered again, and what comes of that takes its place.
    pub fn pass_on_to_next_render(&mut self, stack: &StackName) {
        if let Some(pass @ Pass::Revision(_)) = self.revisions.get_mut(stack) {
            *pass = Pass::NextResult;
        }
    }

    pub fn grant_removals(&mut self, stacks: HashSet<StackName>) {
        self.removed_stacks = stacks;
    }

    /// Call it for each new reading. `is_gated` is whether any window bears on the stack.
    pub fn note_reading(&mut self, stack: &StackName, declared: &Declaration, is_gated: bool) {
        self.removed_stacks.remove(stack);
        let is_new =
            self.is_installing || self.awaits_first_read(stack) || self.uninstalled.contains(stack);
        if is_new && is_gated {
            self.uninstalled.insert(stack.clone());
        }
        let Some(files) = declared.current() else {
            if is_new {
                self.revisions.insert(stack.clone(), Pass::FirstRead);
            } else if matches!(declared.unread, Some(Unread::Failed(_))) {
                self.forget(stack);
            }
            return;
        };
        if is_gated && (is_new || self.has_revision(stack, files.digest())) {
            let pass = Pass::Revision(files.digest());
            self.revisions.insert(stack.clone(), pass);
        } else {
            self.forget(stack);
        }
    }

    fn awaits_first_read(&self, stack: &StackName) -> bool {
        matches!(self.revisions.get(stack), Some(Pass::FirstRead))
    }

    pub fn forget(&mut self, stack: &StackName) {
        self.revisions.remove(stack);
    }

    /// The install is over once every source has arrived, with at least one stack.
    pub fn end_batch(&mut self, desired: &Desired) {
        if !self.is_installing {
            return;
        }
        let mut layers = desired.layers().directories();
        let awaits_source = layers.any(|layer| {
            layer.snapshot.is_some() && matches!(layer.state, LayerState::Unreadable(_))
        });
        self.is_installing = awaits_source || desired.stacks().all(|(name, _)| name.is_builtin());
    }

    /// Has `subject` judged again at the next minute.
    pub fn wait(&mut self, subject: Subject, zone: &TimeZone, agenda: &mut Agenda) {
        agenda.wait_for(Need::Minute, subject);
        if !self.has_timer {
            self.has_timer = true;
            let now = agenda.now();
            let rest = Duration::from_secs(60 - local_seconds(now.wall, zone) % 60);
            agenda.touch_at(now.instant + rest, Subject::Windows);
        }
    }

    /// Everything that waits is woken in one turn, so that `dependsOn` sees which stacks are about to change.
    pub fn follow_clock(&mut self, zone: &TimeZone, agenda: &mut Agenda) {
        if !self.has_timer {
            return;
        }
        let minute = local_seconds(agenda.now().wall, zone) / 60;
        let has_run_out = agenda.take_windows();
        if has_run_out {
            self.has_timer = false;
        }
        if has_run_out || minute != self.minute {
            self.minute = minute;
            agenda.wake(&Need::Minute);
        }
    }
}

/// Whether one of the windows is open. With no windows at all, the answer is yes.
pub fn is_open(windows: &[Window], now: Timestamp, zone: &TimeZone) -> bool {
    let is_open = |window: &Window| window.is_open(local(now, zone));
    windows.is_empty() || windows.iter().any(is_open)
}

/// Such as "waits for its window, until Sat 02:00 (2024-06-01T00:00:00Z)", with that time.
pub fn describe_wait(
    windows: &[Window],
    now: Timestamp,
    zone: &TimeZone,
) -> (String, Option<Timestamp>) {
    let opening = next_opening(windows, now, zone);
    let until = opening.map(|time| {
        let on_the_wall = local(time, zone);
        format!(", until {on_the_wall} ({time})")
    });
    let message = format!("waits for its window{}", until.unwrap_or_default());
    (message, opening)
}

fn local_seconds(time: Timestamp, zone: &TimeZone) -> u64 {
    local(time, zone).0.max(0) as u64
}

fn local(time: Timestamp, zone: &TimeZone) -> LocalTime {
    LocalTime::of(time.0, zone)
}

fn next_opening(windows: &[Window], now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let next_of = |window: &Window| {
        window.openings(local(now, zone)).find_map(|opening| {
            // As summer time begins or ends, a local time may be skipped or come twice.
            let civil = Offset::UTC.to_datetime(jiff::Timestamp::from_second(opening.0).ok()?);
            let times = zone.to_ambiguous_timestamp(civil);
            let times = [times.earlier(), times.later()].into_iter().flatten();
            let is_right = |time: &Timestamp| *time > now && window.is_open(local(*time, zone));
            times
                .map(|time| Timestamp(time.as_second().max(0) as u64))
                .find(is_right)
        })
    };
    windows.iter().filter_map(next_of).min()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_next_opening_follows_the_change_to_summer_time() {
        // In 2024, summer time began on 31 March at 01:00 UTC, when 02:00 became 03:00.
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let saturday_noon = serde_json::from_value(json!("2024-03-30T12:00:00Z")).unwrap();
        for (day, from, to, expected) in [
            ("Sat", "22:00", "23:00", "2024-03-30T21:00:00Z"),
            ("Sat", "02:00", "04:00", "2024-04-06T00:00:00Z"),
            ("Mon", "02:00", "04:00", "2024-04-01T00:00:00Z"),
            ("Sun", "02:00", "04:00", "2024-03-31T01:00:00Z"),
            // That hour does not come on this Sunday.
            ("Sun", "02:00", "03:00", "2024-04-07T00:00:00Z"),
        ] {
            let windows = json!([{"days": [day], "from": from, "to": to}]);
            let windows: Vec<Window> = serde_json::from_value(windows).unwrap();
            let opening = next_opening(&windows, saturday_noon, &berlin).unwrap();
            assert_eq!(opening.to_string(), expected, "{day} {from}");
        }
    }
}
