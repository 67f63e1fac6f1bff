//! Decides what goes to the store and when: the record at once, the rest once a burst is over, and nothing twice.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::disk::NamedImages;
use crate::object::Checksum;
use crate::plan::{Planner, Record};
use crate::stack::StackName;
use crate::status::Status;
use crate::store::{File, Store};

pub struct Saver {
    store: Store,
    due: Option<Deadline>,
    baselines_changed: bool,
    saved_record: Option<Record>,
    saved_status: Option<Checksum>,
    status_changes: u64,
    saved_images: Option<NamedImages>,
    saved_uninstalled: BTreeSet<StackName>,
}

/// What a save costs in proportion to. The more there is, the less often it is done.
#[derive(Clone, Copy)]
pub struct Extent {
    pub stacks: usize,
    pub objects: usize,
}

/// Each change puts the save off, up to a limit.
#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    limit: Instant,
}

impl Deadline {
    fn after_change(earlier: Option<Self>, now: Instant, extent: Extent) -> Self {
        let calm = now + Duration::from_millis(500 + extent.stacks as u64);
        let limit = match earlier {
            Some(earlier) => earlier.limit,
            None => calm + Duration::from_millis(extent.objects as u64),
        };
        Self {
            at: calm.min(limit),
            limit,
        }
    }
}

impl Saver {
    pub fn new(
        store: Store,
        saved_record: Option<Record>,
        saved_images: Option<NamedImages>,
        saved_uninstalled: BTreeSet<StackName>,
    ) -> Self {
        Self {
            store,
            due: None,
            baselines_changed: false,
            saved_record,
            saved_status: None,
            status_changes: 0,
            saved_images,
            saved_uninstalled,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// When [`Self::save`] is to be called.
    pub fn due(&self) -> Option<Instant> {
        self.due.map(|deadline| deadline.at)
    }

    pub fn status_changes(&self) -> u64 {
        self.status_changes
    }

    pub fn schedule(&mut self, extent: Extent) {
        self.due = Some(Deadline::after_change(self.due, Instant::now(), extent));
    }

    pub fn baselines_changed(&mut self) {
        self.baselines_changed = true;
    }

    pub fn save_record(&mut self, record: &Record) {
        if self.saved_record.as_ref() == Some(record) {
            return;
        }
        self.store.save_json(File::Record, record);
        let removals_changed = match &self.saved_record {
            Some(saved) => saved.removals != record.removals,
            None => !record.removals.is_empty(),
        };
        if removals_changed {
            self.store.save_json(File::Removals, &record.removals);
        }
        let releases_changed = match &self.saved_record {
            Some(saved) => saved.releases != record.releases,
            None => !record.releases.is_empty(),
        };
        if releases_changed {
            self.store.save_json(File::Releases, &record.releases);
        }
        self.saved_record = Some(record.clone());
    }

    pub fn save(&mut self, planner: &mut Planner, status: Status) {
        self.due = None;
        // A status with no stacks must not replace that of the last run.
        if !planner.has_read_files() {
            return;
        }
        if self.baselines_changed {
            self.store.save(File::Applied, planner.encode_baselines());
            self.baselines_changed = false;
        }
        self.save_status(status);
        if self.saved_uninstalled != *planner.uninstalled() {
            self.saved_uninstalled = planner.uninstalled().clone();
            self.store
                .save_json(File::Uninstalled, &self.saved_uninstalled);
        }
        let mut images = self.saved_images.clone().unwrap_or_default();
        planner.note_images(&mut images.0);
        if let Some(remaining) = planner.forget_finished_stacks() {
            images.0.retain(|stack, _| remaining.contains(stack));
            self.store.keep_only(remaining);
        }
        if self.saved_images.as_ref() != Some(&images) {
            self.store.save_json(File::NamedImages, &images);
            self.saved_images = Some(images);
        }
    }

    /// What only the passing of time changes is not worth a write.
    fn save_status(&mut self, mut status: Status) {
        for error in status.stacks.iter_mut().flat_map(|stack| &mut stack.errors) {
            error.next_try = None;
        }
        for stack in &mut status.stacks {
            stack.images.clear();
        }
        let time = std::mem::take(&mut status.time);
        let machine = std::mem::take(&mut status.machine);
        let checksum = Checksum::of(serde_json::to_vec(&status).unwrap_or_default());
        if self.saved_status != Some(checksum) {
            self.saved_status = Some(checksum);
            self.status_changes += 1;
            self.store.save_json(
                File::Status,
                &Status {
                    time,
                    machine,
                    ..status
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each save happens, in milliseconds, with a change every 10 ms until `end`.
    fn saves(objects: usize, end: u64) -> Vec<u128> {
        let (start, extent) = (Instant::now(), Extent { stacks: 0, objects });
        let (mut due, mut saves) = (None::<Deadline>, Vec::new());
        for time in (0..=end).step_by(10) {
            let now = start + Duration::from_millis(time);
            saves.extend(due.take_if(|due| due.at <= now));
            due = Some(Deadline::after_change(due, now, extent));
        }
        let all = saves.into_iter().chain(due);
        all.map(|save| (save.at - start).as_millis()).collect()
    }

    #[test]
    fn a_burst_of_ten_times_the_objects_is_saved_no_more_often() {
        assert_eq!(saves(10_000, 0), [500]);
        assert_eq!(saves(1000, 2000), [1500, 2500]);
        assert_eq!(saves(10_000, 20_000), [10_500, 20_500]);
    }
}
