//! Puts the status together, and saves what has changed once a burst is over.

use std::time::{Duration, Instant};

use super::Engine;
use crate::object::Checksum;
use crate::plan::Record;
use crate::status::{Notice, Status, Summary, Timestamp};
use crate::store::File;

#[derive(Default)]
pub struct Unsaved {
    pub due: Option<Instant>,
    pub baselines: bool,
    /// As they were last saved, so that nothing is written twice.
    pub record: Option<Record>,
    status: Option<Checksum>,
}

impl Unsaved {
    /// Saving costs in proportion to the stacks, so with many it is done less often.
    pub fn touch(&mut self, stacks: usize) {
        self.due
            .get_or_insert_with(|| Instant::now() + Duration::from_millis(500 + stacks as u64));
    }
}

impl Engine {
    pub(super) fn summary(&self) -> Summary {
        let planned = self.planner.summary();
        let reachable = self.link.apiserver.reachable;
        let converged = planned.converged
            && reachable
            && !self.board.is_blocked()
            && self.differing_files().is_none();
        Summary {
            tried: self.has_tried(),
            reachable,
            converged,
            healthy: converged && planned.healthy,
            ..planned
        }
    }

    /// Nothing more will happen until the files, the cluster or the time change.
    pub(super) fn has_tried(&self) -> bool {
        let stuck = self.keeper.trouble.is_some()
            || self.link.autoscaler_error().is_some()
            || (self.link.found_down && !self.config.embedded());
        self.planner.has_read_files()
            && (stuck || (self.planner.is_quiet() && !self.keeper.is_writing()))
    }

    pub(super) fn status(&mut self) -> Status {
        let mut planned = self.planner.status();
        let Summary {
            converged, healthy, ..
        } = self.summary();
        let posted = self.board.subscribe().borrow().clone();
        let standby = self.differing_files().map(|diagnostic| Notice {
            diagnostic,
            blocking: true,
            since: self.link.apiserver.since,
        });
        planned
            .notices
            .extend(posted.notices.into_values().chain(standby));
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            node: self.journal.node.clone(),
            name: self.config.name.clone(),
            time: Timestamp::now(),
            converged,
            healthy,
            apiserver: self.link.apiserver.clone(),
            role: self.link.role(),
            recent: self.journal.recent.iter().cloned().collect(),
            totals: self.journal.totals.clone(),
            services: posted.services,
            checksums: posted.checksums,
            ..planned
        }
    }

    pub(super) fn save_if_due(&mut self) {
        if let Some(store) = &self.store
            && self.unsaved.record.as_ref() != Some(self.planner.record())
        {
            store.save(
                File::Record,
                serde_json::to_vec(self.planner.record()).unwrap_or_default(),
            );
            let removals = &self.planner.record().removals;
            if self
                .unsaved
                .record
                .as_ref()
                .map_or(!removals.is_empty(), |saved| saved.removals != *removals)
            {
                store.save(
                    File::Removals,
                    serde_json::to_vec(removals).unwrap_or_default(),
                );
            }
            self.unsaved.record = Some(self.planner.record().clone());
        }
        if self.unsaved.due.is_some_and(|due| due <= Instant::now()) {
            self.save();
            crate::heap::release();
        }
    }

    pub(super) fn save(&mut self) {
        self.unsaved.due = None;
        if !self.planner.has_read_files() {
            return;
        }
        let mut status = self.status();
        let Some(store) = &self.store else { return };
        if std::mem::take(&mut self.unsaved.baselines) {
            store.save(File::Applied, self.planner.encode_baselines());
        }
        // What only the passing of time changes is not worth a write.
        let time = std::mem::take(&mut status.time);
        status
            .stacks
            .iter_mut()
            .flat_map(|stack| &mut stack.errors)
            .for_each(|problem| problem.next_try = None);
        let checksum = Checksum::of(serde_json::to_vec(&status).unwrap_or_default());
        if self.unsaved.status.replace(checksum) != Some(checksum) {
            store.save(
                File::Status,
                serde_json::to_vec(&Status { time, ..status }).unwrap_or_default(),
            );
        }
        self.planner
            .forget_finished_stacks()
            .into_iter()
            .for_each(|stacks| store.keep_only(stacks));
    }

    /// Lets requests under way end, briefly, so that the next start need not repeat them.
    pub(super) async fn close(&mut self) {
        let drain = async {
            while let Some(done) = self.tasks.join_next().await {
                self.take_done(done);
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), drain).await;
        self.planner.settle();
        self.carry_out_effects();
        self.save_if_due();
        self.unsaved.baselines = true;
        self.save();
        if let Some(flushed) = self.store.as_ref().map(|store| store.flush()) {
            let _ = tokio::time::timeout(Duration::from_secs(10), flushed).await;
        }
        let candidate = self.link.candidate();
        self.reconnect();
        if let Some(candidate) = candidate {
            // If this fails, the lease runs out by itself.
            let _ = candidate.resign().await;
        }
    }
}
