//! Hands out work: fresh drift first, then the stacks in turn, so that no stack holds up another.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::decide::Task;
use super::entry::{Entry, Wanted};
use super::prune::Rule;
use super::{
    Access, Action, Adoption, Failure, FailureKind, Outcome, Planner, Purpose, Subject, Work,
    Write, is_protected_kind,
};
use crate::object::{ObjectId, StackName};
use crate::status::Timestamp;

/// More requests at once gain nothing from one apiserver.
const WIDTH: usize = 16;
/// Further places, for fresh drift and for stacks that have nothing running.
const SPARE: usize = 4;
/// After a 429, this many answers without one make room for one more request at a time.
const ANSWERS_TO_WIDEN: usize = 32;

#[derive(Default)]
pub struct Queue {
    urgent: VecDeque<ObjectId>,
    rotation: VecDeque<StackName>,
    pub running: usize,
    /// The server asked for a rest.
    resting_until: Option<Instant>,
    throttle: Option<Throttle>,
}

/// What a server that answers 429 was found to take. Resting alone would meet it with the same burst again.
struct Throttle {
    width: usize,
    answers: usize,
    since: Timestamp,
}

impl Queue {
    /// Since when the server has been holding up work that is still to do.
    pub fn throttled_since(&self) -> Option<Timestamp> {
        let recent = |throttle: &&Throttle| throttle.answers < ANSWERS_TO_WIDEN && !self.is_idle();
        self.throttle
            .as_ref()
            .filter(recent)
            .map(|throttle| throttle.since)
    }

    fn is_full(&self) -> bool {
        self.running
            >= self
                .throttle
                .as_ref()
                .map_or(WIDTH + SPARE, |throttle| throttle.width)
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.urgent.is_empty() && self.rotation.is_empty()
    }
}

impl Planner {
    /// The next request to start, if there is room. Each must be answered with [`Planner::finish`].
    pub fn next_action(&mut self) -> Option<Action> {
        self.settle();
        let resting = self
            .queue
            .resting_until
            .is_some_and(|end| end > self.now.instant);
        if self.access != Access::Write || resting || self.queue.is_full() {
            return None;
        }
        let action = self
            .next_urgent()
            .or_else(|| self.next_deletion_if_room())
            .or_else(|| self.next_in_rotation())?;
        self.queue.running += 1;
        if let Some(stack) = self.stacks.get_mut(&action.stack) {
            stack.running += 1;
        }
        Some(action)
    }

    /// Fits the number of requests at once to how the one that has just ended was met.
    pub(super) fn pace(&mut self, outcome: &Outcome) {
        let queue = &mut self.queue;
        if let Outcome::Failed(Failure {
            kind: FailureKind::Throttled(span),
            ..
        }) = outcome
        {
            let since = queue.throttled_since().unwrap_or(self.now.wall);
            // Those still running have not been refused yet.
            queue.throttle = Some(Throttle {
                width: queue.running.max(1),
                answers: 0,
                since,
            });
            self.rest(*span);
        } else if let Some(throttle) = &mut queue.throttle {
            throttle.answers += 1;
            throttle.width += usize::from(throttle.answers % ANSWERS_TO_WIDEN == 0);
            queue
                .throttle
                .take_if(|throttle| throttle.width >= WIDTH + SPARE);
        }
    }

    pub(super) fn rest(&mut self, span: Duration) {
        let end = self.now.instant + span;
        self.queue.resting_until = self.queue.resting_until.max(Some(end));
        self.timers.insert((end, Subject::Queue));
    }

    pub(super) fn enqueue(&mut self, id: &ObjectId, name: &StackName) {
        let entry = self.entry(id);
        if entry.busy {
            return;
        }
        if entry.urgent {
            self.queue.urgent.push_back(id.clone());
        } else if !std::mem::replace(&mut entry.queued, true) {
            self.stacks
                .get_mut(name)
                .into_iter()
                .for_each(|stack| stack.queue.push_back(id.clone()));
            self.join_rotation(name);
        }
    }

    pub(super) fn join_rotation(&mut self, name: &StackName) {
        if self
            .stacks
            .get_mut(name)
            .is_some_and(|stack| !std::mem::replace(&mut stack.in_rotation, true))
        {
            self.queue.rotation.push_back(name.clone());
        }
    }

    fn next_urgent(&mut self) -> Option<Action> {
        while let Some(id) = self.queue.urgent.pop_front() {
            if let Some(action) = self.start(&id) {
                return Some(action);
            }
        }
        None
    }

    fn next_deletion_if_room(&mut self) -> Option<Action> {
        if self.queue.running < WIDTH {
            self.next_deletion()
        } else {
            None
        }
    }

    fn next_in_rotation(&mut self) -> Option<Action> {
        let crowded = self.queue.running >= WIDTH;
        // Half the spare places stay free for fresh drift.
        if self.queue.running >= WIDTH + SPARE / 2 {
            return None;
        }
        let mut passed_over = 0;
        while passed_over < self.queue.rotation.len() {
            let name = self.queue.rotation.pop_front()?;
            let Some(stack) = self.stacks.get_mut(&name) else {
                continue;
            };
            if crowded && stack.running > 0 {
                passed_over += 1;
                self.queue.rotation.push_back(name);
                continue;
            }
            stack.in_rotation = false;
            if let Some(action) = self.next_trial(&name).or_else(|| self.next_of_stack(&name)) {
                self.join_rotation(&name);
                return Some(action);
            }
        }
        None
    }

    fn next_of_stack(&mut self, name: &StackName) -> Option<Action> {
        while let Some(id) = self.stacks.get_mut(name)?.queue.pop_front() {
            self.entries
                .get_mut(&id)
                .into_iter()
                .for_each(|entry| entry.queued = false);
            if let Some(action) = self.start(&id) {
                return Some(action);
            }
        }
        self.stacks.get_mut(name)?.queue = VecDeque::new();
        None
    }

    /// Decides again, because much may have changed while the object was queued.
    fn start(&mut self, id: &ObjectId) -> Option<Action> {
        let entry = self.entries.get(id).filter(|entry| !entry.busy)?;
        let wanted = entry.wanted.as_ref()?;
        let action = match self.decide(id, entry, wanted).task {
            Some(Task::Write(purpose)) => self.write(id, entry, wanted, purpose),
            Some(Task::RepairSuperseded) => self.write(
                id,
                entry,
                entry.past()?.superseded.as_ref()?,
                Purpose::Repair,
            ),
            None => None,
        };
        let entry = self.entry(id);
        (entry.busy, entry.urgent) = (action.is_some(), false);
        if action.is_none() {
            self.evaluate(id);
        }
        action
    }

    fn adoption(&self, wanted: &Wanted, purpose: Purpose) -> Adoption {
        if self
            .stacks
            .get(&wanted.stack)
            .is_some_and(|stack| !stack.may_adopt)
        {
            return Adoption::Never;
        }
        let is_folder = self
            .stacks
            .get(&wanted.stack)
            .is_some_and(|stack| stack.path != wanted.object.origin.source);
        let is_real = !self.options.preview && !matches!(purpose, Purpose::Trial(_));
        let is_changing = self
            .arrivals
            .quiet_at(&wanted.stack, self.now.instant)
            .is_some();
        if is_folder && is_real && is_changing && Rule::QuietBeforeAdopting.applies() {
            Adoption::Later
        } else {
            Adoption::Now
        }
    }

    pub(super) fn write(
        &self,
        id: &ObjectId,
        entry: &Entry,
        wanted: &Wanted,
        purpose: Purpose,
    ) -> Option<Action> {
        let (annotations, live) = (
            &wanted.object.annotations,
            entry.live.as_ref().filter(|live| live.was_applied_by_us()),
        );
        let prune = live
            .and_then(|live| live.prune)
            .filter(|prune| !prune)
            .or(annotations.prune);
        let deletable = prune.unwrap_or(!is_protected_kind(id.kind()));
        let write = Write {
            purpose,
            object: wanted.object.clone(),
            checksum: self.published(wanted),
            config: wanted.config.as_deref().copied(),
            hook_stamp: wanted.hook_stamp.clone(),
            known_version: live.map(|live| live.version),
            last_written: entry
                .baseline
                .map(|baseline| (baseline.uid, baseline.adopted)),
            adopted: entry.is_adopted(),
            adoption: self.adoption(wanted, purpose),
            is_kept: prune == Some(false),
            may_recreate: annotations.recreate.unwrap_or(id.kind().is_job()) && deletable,
            ceded: self.ceded(id, wanted),
            ca_injected: live.is_some_and(|live| live.ca_injected),
            revert_hand_edits: self.reverts_hand_edits(wanted)
                && live.is_some_and(|live| !live.hand_editors.is_empty()),
            drifter: entry
                .past()
                .and_then(|past| past.drift.as_ref()?.by.as_deref())
                .map(Into::into),
        };
        let (stack, resource) = (wanted.stack.clone(), self.resource(id.kind())?);
        Some(Action {
            id: id.clone(),
            stack,
            resource,
            work: Work::Write(write),
        })
    }
}
