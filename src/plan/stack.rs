//! Everything that is known about one stack.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::order::Tier;
use super::trial::Trial;
use crate::object::{
    Checksum, Diagnostic, Object, ObjectId, Revision, RevisionHead, StackName, StackSettings,
};
use crate::status::{StackState, Timestamp};

#[derive(Default)]
pub struct Stack {
    pub path: Arc<str>,
    /// 0 for built-ins, then each directory in turn.
    pub layer: usize,
    pub may_adopt: bool,
    /// Its place in the `dependsOn` order.
    pub depth: u32,
    /// The last reading that had no error.
    pub files: Option<Arc<Revision>>,
    pub unread: Option<Unread>,
    pub frozen: Vec<Arc<str>>,
    pub warnings: Vec<Diagnostic>,
    /// The last revision that passed its gates.
    pub accepted: Option<Arc<Revision>>,
    pub head: Option<RevisionHead>,
    /// Whether the store has been asked for what an earlier run accepted.
    pub restored: bool,
    /// `accepted` is from an earlier run, and is enforced only if the newer files are held up.
    pub fallback: bool,
    /// What is enforced came from the store, which a crash may have left a revision behind.
    pub from_store: bool,
    /// The revision that the store is fetching.
    pub loading: Option<u32>,
    /// What the cluster is held to: `accepted`, or an earlier revision after a rollback.
    pub enforced: Option<Arc<Revision>>,
    pub number: u32,
    /// The objects of `files` that are claimed but not enforced.
    pub proposed: Vec<Arc<Object>>,
    pub gate: Gate,
    pub order_error: Option<Box<Diagnostic>>,
    pub trial: Option<Box<Trial>>,
    pub probation: Probation,
    pub tally: Tally,
    /// Objects that it may be in conflict over.
    pub contested: BTreeSet<ObjectId>,
    pub queue: VecDeque<ObjectId>,
    pub in_rotation: bool,
    pub running: usize,
    pub standing: Standing,
    pub since: Timestamp,
}

pub enum Unread {
    Failed(Vec<Diagnostic>),
    Pending { reason: String, working: bool },
}

/// Why `files` is not what is enforced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    Open,
    /// Being loaded or dry-run, or the cluster cannot be asked yet.
    Checking,
    DependsOn(StackName),
    Paused,
    /// An upper directory's mask or replacement is gone, and still stands.
    Covered,
    Refused,
    RolledBack,
}

/// How long the enforced revision has had to turn healthy.
#[derive(Default)]
pub struct Probation {
    pub served: Duration,
    pub running_since: Option<Instant>,
}

/// What others need to know about a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// It is in the totals.
    pub counted: bool,
    pub state: StackState,
    pub converged: bool,
    pub healthy: bool,
    /// Work is under way that needs nobody's help.
    pub working: bool,
    /// Its files could not be read, so any object may be in them.
    pub unread: bool,
    /// Stacks that depend on it may go ahead.
    pub dependable: bool,
}

impl Stack {
    pub fn latest(&self) -> Option<&Arc<Revision>> {
        self.files.as_ref().or(self.accepted.as_ref())
    }

    pub fn content(&self) -> Checksum {
        self.latest()
            .map(|revision| revision.content)
            .unwrap_or_default()
    }

    pub fn settings(&self) -> Option<&StackSettings> {
        self.enforced.as_ref().map(|revision| &revision.settings)
    }

    pub fn depends_on(&self) -> &[StackName] {
        self.files
            .as_ref()
            .map_or(&[], |files| &files.settings.depends_on)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Applied, or deliberately left alone.
    Done,
    /// Queued, being written, or behind something that is.
    Due,
    /// Behind an earlier wave.
    Gated,
    Waiting,
    Failed,
}

/// One object's share of a tally.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counted {
    pub stack: StackName,
    pub wave: i32,
    pub tier: Tier,
    pub progress: Progress,
    /// `None` if it reports no health.
    pub ready: Option<bool>,
    pub conflict: bool,
    pub hand_edited: bool,
}

impl Counted {
    fn holds_up_later_waves(&self) -> bool {
        self.progress != Progress::Done || self.ready == Some(false)
    }

    pub fn is_troubled(&self) -> bool {
        matches!(
            self.progress,
            Progress::Gated | Progress::Waiting | Progress::Failed
        ) || self.ready == Some(false)
            || self.conflict
            || self.hand_edited
    }
}

#[derive(Default)]
pub struct Tally {
    pub objects: u32,
    pub done: u32,
    pub gated: u32,
    pub waiting: u32,
    pub failed: u32,
    pub with_health: u32,
    pub ready: u32,
    pub due: [u32; Tier::COUNT],
    /// Each unfinished wave, with its count of unfinished objects.
    unfinished: Vec<(i32, u32)>,
    /// What the status has to mention.
    pub troubled: BTreeSet<ObjectId>,
}

impl Tally {
    /// Adds (`step` 1) or removes (-1) a share.
    pub fn count(&mut self, share: &Counted, step: i32) {
        let add = |counter: &mut u32, applies: bool| {
            *counter = counter.saturating_add_signed(if applies { step } else { 0 });
        };
        add(&mut self.objects, true);
        add(&mut self.done, share.progress == Progress::Done);
        add(&mut self.gated, share.progress == Progress::Gated);
        add(&mut self.waiting, share.progress == Progress::Waiting);
        add(
            &mut self.failed,
            share.progress == Progress::Failed || share.conflict,
        );
        add(&mut self.with_health, share.ready.is_some());
        add(&mut self.ready, share.ready == Some(true));
        add(
            &mut self.due[share.tier as usize],
            share.progress == Progress::Due,
        );
        if share.holds_up_later_waves() {
            match self
                .unfinished
                .iter_mut()
                .find(|(wave, _)| *wave == share.wave)
            {
                Some((_, count)) => add(count, true),
                None => self.unfinished.push((share.wave, 1)),
            }
            self.unfinished.retain(|(_, count)| *count > 0);
            self.unfinished.shrink_to_fit();
        }
    }

    /// The lowest wave that is not yet applied and healthy.
    pub fn current_wave(&self) -> Option<i32> {
        self.unfinished.iter().map(|(wave, _)| *wave).min()
    }

    /// Changes whenever something that objects wait for does.
    pub fn gates(&self) -> (Option<i32>, [bool; Tier::COUNT]) {
        (self.current_wave(), self.due.map(|count| count > 0))
    }
}

/// Sums over all stacks, kept as they change.
#[derive(Default)]
pub struct Totals {
    /// Identities that something claims.
    pub objects: usize,
    pub done: usize,
    pub unconverged: usize,
    pub unhealthy: usize,
    pub failed: usize,
    pub working: usize,
    pub unread: usize,
}

impl Totals {
    pub fn count(&mut self, standing: Standing, step: isize) {
        let add = |counter: &mut usize, applies: bool| {
            *counter =
                counter.saturating_add_signed(if applies && standing.counted { step } else { 0 });
        };
        add(&mut self.unconverged, !standing.converged);
        add(&mut self.unhealthy, !standing.healthy);
        add(&mut self.failed, standing.state == StackState::Failed);
        add(&mut self.working, standing.working);
        add(&mut self.unread, standing.unread);
    }
}
