//! How far one stack's objects have come, as counts that follow each change of one object.

use std::collections::BTreeSet;

use crate::object::ObjectId;
use crate::plan::order::Tier;
use crate::stack::StackName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Applied, or deliberately left alone.
    Done,
    /// Queued, being written, or behind something that is.
    Due,
    /// Behind an earlier wave.
    Gated,
    /// Behind an obstacle that may pass, such as a dead webhook.
    Waiting,
    Failed,
}

/// One object's share of a tally.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub stack: StackName,
    pub wave: i32,
    pub tier: Tier,
    pub progress: Progress,
    /// `None` if it reports no health, or is unserved.
    pub ready: Option<bool>,
    pub is_unserved: bool,
    /// It is absent, or there and does not work.
    pub is_down: bool,
    /// It is a Job that has given up.
    pub is_failed_job: bool,
    pub conflict: bool,
    pub hand_edited: bool,
}

/// Only the table changes it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub objects: u32,
    pub done: u32,
    pub gated: u32,
    pub waiting: u32,
    pub failed: u32,
    pub failed_jobs: u32,
    pub with_health: u32,
    pub ready: u32,
    pub unserved: u32,
    pub down: u32,
    /// The objects that the status has to mention.
    pub notable: BTreeSet<ObjectId>,
    due: [u32; Tier::COUNT],
    /// Each unfinished wave in order, with its count of unfinished objects.
    unfinished: Vec<(i32, u32)>,
}

/// What the objects of a stack wait for among themselves.
#[derive(PartialEq, Eq)]
pub struct Frontier {
    wave: Option<i32>,
    tiers_due: [bool; Tier::COUNT],
}

impl Share {
    pub fn is_notable(&self) -> bool {
        matches!(
            self.progress,
            Progress::Gated | Progress::Waiting | Progress::Failed
        ) || self.ready == Some(false)
            || self.is_unserved
            || self.conflict
            || self.hand_edited
    }

    fn holds_up_later_waves(&self) -> bool {
        self.progress != Progress::Done || self.ready == Some(false)
    }
}

impl Tally {
    pub const EMPTY: &Self = &Self {
        objects: 0,
        done: 0,
        gated: 0,
        waiting: 0,
        failed: 0,
        failed_jobs: 0,
        with_health: 0,
        ready: 0,
        unserved: 0,
        down: 0,
        notable: BTreeSet::new(),
        due: [0; Tier::COUNT],
        unfinished: Vec::new(),
    };

    pub(super) fn add(&mut self, id: &ObjectId, share: &Share) {
        self.count(share, 1);
        if share.is_notable() {
            self.notable.insert(id.clone());
        }
    }

    pub(super) fn remove(&mut self, id: &ObjectId, share: &Share) {
        self.count(share, -1);
        self.notable.remove(id);
    }

    /// The lowest wave that is not yet applied and healthy.
    pub fn current_wave(&self) -> Option<i32> {
        self.unfinished.first().map(|(wave, _)| *wave)
    }

    pub fn has_due(&self, tier: Tier) -> bool {
        self.due[tier as usize] > 0
    }

    pub fn has_any_due(&self) -> bool {
        self.due.iter().any(|count| *count > 0)
    }

    pub(super) fn frontier(&self) -> Frontier {
        Frontier {
            wave: self.current_wave(),
            tiers_due: self.due.map(|count| count > 0),
        }
    }

    fn count(&mut self, share: &Share, step: i32) {
        let counters = [
            (&mut self.objects, true),
            (&mut self.done, share.progress == Progress::Done),
            (&mut self.gated, share.progress == Progress::Gated),
            (&mut self.waiting, share.progress == Progress::Waiting),
            (
                &mut self.failed,
                share.progress == Progress::Failed || share.conflict,
            ),
            (&mut self.failed_jobs, share.is_failed_job),
            (&mut self.with_health, share.ready.is_some()),
            (&mut self.ready, share.ready == Some(true)),
            (&mut self.unserved, share.is_unserved),
            (&mut self.down, share.is_down),
            (
                &mut self.due[share.tier as usize],
                share.progress == Progress::Due,
            ),
        ];
        for (counter, applies) in counters {
            if applies {
                *counter = counter.saturating_add_signed(step);
            }
        }
        if share.holds_up_later_waves() {
            self.count_unfinished(share.wave, step);
        }
    }

    fn count_unfinished(&mut self, wave: i32, step: i32) {
        match self
            .unfinished
            .binary_search_by_key(&wave, |(wave, _)| *wave)
        {
            Ok(index) => {
                let (_, count) = &mut self.unfinished[index];
                *count = count.saturating_add_signed(step);
            }
            Err(index) => self.unfinished.insert(index, (wave, 1)),
        }
        self.unfinished.retain(|(_, count)| *count > 0);
        self.unfinished.shrink_to_fit();
    }
}
