//! Decides what goes to the store and when: the record at once, the rest once a burst is over, and nothing twice.

use std::time::{Duration, Instant};

use crate::object::Checksum;
use crate::plan::{Planner, Record};
use crate::status::Status;
use crate::store::{File, Store};

pub struct Saver {
    store: Store,
    due: Option<Instant>,
    baselines_changed: bool,
    saved_record: Option<Record>,
    saved_status: Option<Checksum>,
}

impl Saver {
    pub fn new(store: Store, saved_record: Option<Record>) -> Self {
        Self {
            store,
            due: None,
            baselines_changed: false,
            saved_record,
            saved_status: None,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// When [`Self::save`] is to be called.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Saving costs in proportion to the stacks, so with many it is done less often.
    pub fn schedule(&mut self, stacks: usize) {
        self.due
            .get_or_insert_with(|| Instant::now() + Duration::from_millis(500 + stacks as u64));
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
        if let Some(remaining) = planner.forget_finished_stacks() {
            self.store.keep_only(remaining);
        }
    }

    /// What only the passing of time changes is not worth a write.
    fn save_status(&mut self, mut status: Status) {
        for error in status.stacks.iter_mut().flat_map(|stack| &mut stack.errors) {
            error.next_try = None;
        }
        let time = std::mem::take(&mut status.time);
        let checksum = Checksum::of(serde_json::to_vec(&status).unwrap_or_default());
        if self.saved_status != Some(checksum) {
            self.saved_status = Some(checksum);
            self.store
                .save_json(File::Status, &Status { time, ..status });
        }
    }
}
