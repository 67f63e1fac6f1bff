//! A stack's way from a new reading to an enforced revision.

use std::sync::Arc;

use super::stack::{Gate, Probation, Stack, Standing, Unread};
use super::{Effect, Planner};
use crate::object::{Revision, RevisionHead, StackName};
use crate::status::StackState;

impl Planner {
    /// The answer to [`Effect::Load`]; `None` if the store no longer has that revision.
    pub fn loaded(&mut self, name: &StackName, number: u32, revision: Option<Revision>) {
        let Some(stack) = self
            .stacks
            .get_mut(name)
            .filter(|stack| stack.loading == Some(number))
        else {
            return;
        };
        stack.loading = None;
        self.dirty_stacks.insert(name.clone());
        if std::mem::replace(&mut stack.restored, true) {
            self.roll_back_to(name, number, revision);
        } else if let Some(revision) = revision {
            self.restore(name, number, Arc::new(revision));
        }
    }

    pub(super) fn advance(&mut self, name: &StackName) {
        if !self.stacks.contains_key(name) {
            return;
        }
        let gate = self.pass_gates(name);
        self.fall_back(name, &gate);
        self.keep_covered(name);
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        let earlier = std::mem::replace(&mut stack.gate, gate.clone());
        if earlier != gate {
            self.pruner.invalidate();
        }
        // A rollback passes over waves; no other gate concerns single objects.
        if (earlier == Gate::RolledBack) != (gate == Gate::RolledBack) {
            self.wake(&super::Need::Progress(name.clone()));
        }
        // A stack is judged by its tally, which the objects just touched have yet to bring up to date.
        if !self.dirty_objects.is_empty() {
            self.dirty_stacks.insert(name.clone());
            return;
        }
        self.review_standing(name);
        self.review_probation(name);
    }

    fn pass_gates(&mut self, name: &StackName) -> Gate {
        let is_covered = self.lost_cover(name).is_some();
        if self.options.preview && !is_covered {
            let files = self.stacks[name].files.clone();
            self.enforce(name, files);
            return Gate::Open;
        }
        self.start_restoring(name);
        self.start_rolling_back(name);
        let stack = &self.stacks[name];
        if stack.loading.is_some() {
            return Gate::Checking;
        }
        if is_covered {
            return Gate::Covered;
        }
        let rollback = self.holds.rolled_back.get(name);
        let Some(files) = stack.files.clone().filter(|_| stack.unread.is_none()) else {
            return if rollback.is_some() {
                Gate::RolledBack
            } else {
                Gate::Open
            };
        };
        let digest = files.digest();
        if rollback.is_some_and(|rollback| rollback.files == digest) {
            return Gate::RolledBack;
        }
        let known = stack
            .accepted
            .as_ref()
            .is_some_and(|accepted| accepted.digest() == digest);
        if known && rollback.is_none() {
            self.accept(name, files, false);
            return Gate::Open;
        }
        if self.is_paused(name) && !self.is_in_place(name) {
            return Gate::Paused;
        }
        let stack = &self.stacks[name];
        if stack.order_error.is_some() {
            return Gate::Refused;
        }
        if let Some(unmet) = stack
            .depends_on()
            .iter()
            .find(|need| !self.is_dependable(need))
        {
            return Gate::DependsOn(unmet.clone());
        }
        let gate = self.try_out(name, digest);
        if gate == Gate::Open {
            self.accept(name, files, !known);
        }
        gate
    }

    /// While a lost cover stands, only what came from its own directory is enforced. A masked stack may have
    /// a stored revision, and files are read before the cluster's record tells of the cover.
    fn keep_covered(&mut self, name: &StackName) {
        let Some(cover) = self.lost_cover(name) else {
            return;
        };
        let first = self.stacks[name]
            .enforced
            .as_ref()
            .and_then(|enforced| enforced.objects.first());
        if first.is_some_and(|object| self.layer_of(&object.origin.source) < self.layer_of(cover)) {
            self.enforce(name, None);
        }
    }

    /// A dependency that is itself still to be judged may be about to change.
    fn is_dependable(&self, name: &StackName) -> bool {
        !self.dirty_stacks.contains(name)
            && self
                .stacks
                .get(name)
                .is_some_and(|stack| stack.standing.dependable)
    }

    /// Brings back the last good revision of an earlier run, loading it only if the files differ from it.
    fn start_restoring(&mut self, name: &StackName) {
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        if stack.restored || stack.loading.is_some() {
            return;
        }
        match (stack.head, stack.files.clone()) {
            (None, _) => stack.restored = true,
            (Some(head), Some(files)) if files.digest() == head.digest => {
                stack.restored = true;
                self.restore(name, head.number, files);
            }
            (Some(head), _) => {
                stack.loading = Some(head.number);
                self.effects.push(Effect::Load {
                    stack: name.clone(),
                    number: head.number,
                });
            }
        }
    }

    fn restore(&mut self, name: &StackName, number: u32, revision: Arc<Revision>) {
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        self.files.exclude(&stack.content());
        stack.accepted = Some(revision.clone());
        self.files.include(&stack.content());
        // With newer files at hand, enforcing it first would only create what they no longer want.
        let superseded = stack.unread.is_none()
            && stack
                .files
                .as_ref()
                .is_some_and(|files| files.digest() != revision.digest());
        (stack.fallback, stack.from_store) = (superseded, superseded || stack.unread.is_some());
        if !self.holds.rolled_back.contains_key(name) && !superseded {
            stack.number = number;
            self.enforce(name, Some(revision));
        }
    }

    /// Falls back on the restored revision once the files turn out not to be taken soon.
    fn fall_back(&mut self, name: &StackName, gate: &Gate) {
        let Some(stack) = self.stacks.get_mut(name).filter(|stack| stack.fallback) else {
            return;
        };
        if *gate == Gate::Checking {
            return;
        }
        stack.fallback = false;
        if let (None, Some(head)) = (&stack.enforced, stack.head) {
            stack.number = head.number;
            let accepted = stack.accepted.clone();
            self.enforce(name, accepted);
        }
    }

    fn accept(&mut self, name: &StackName, files: Arc<Revision>, is_new: bool) {
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        stack.trial = None;
        if std::mem::take(&mut stack.from_store) {
            self.dirty_objects
                .extend(stack.tally.troubled.iter().cloned());
        }
        if stack
            .enforced
            .as_ref()
            .is_some_and(|enforced| Arc::ptr_eq(enforced, &files))
        {
            return;
        }
        let previous = stack.accepted.replace(files.clone());
        if is_new {
            let head = RevisionHead::after(stack.head, files.digest());
            let number = head.number;
            stack.head = Some(head);
            // Numbers start again when the stored revisions are lost.
            if self
                .rejected
                .get_mut(name)
                .is_some_and(|rejected| !rejected.split_off(&number).is_empty())
            {
                self.effects.push(Effect::SaveRejected);
            }
            stack.probation = Probation::default();
            self.effects.push(Effect::Store {
                stack: name.clone(),
                number,
                revision: files.clone(),
                previous,
            });
        }
        stack.number = stack.head.map_or(0, |head| head.number);
        if self.holds.rolled_back.remove(name).is_some() {
            self.effects.push(Effect::SaveHolds);
        }
        self.enforce(name, Some(files));
    }

    fn review_standing(&mut self, name: &StackName) {
        let in_conflict = |id: &&_| {
            self.entries.get(*id).is_some_and(|entry| {
                self.conflicts(id, entry)
                    .iter()
                    .any(|(stack, _)| stack == name)
            })
        };
        let contested = self.stacks[name]
            .contested
            .iter()
            .filter(in_conflict)
            .cloned()
            .collect();
        let paused = self.is_paused(name);
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        stack.contested = contested;
        let standing = judge(stack, paused);
        let earlier = std::mem::replace(&mut stack.standing, standing);
        if earlier.state != standing.state {
            stack.since = self.now.wall;
        }
        self.totals.count(earlier, -1);
        self.totals.count(standing, 1);
        if earlier != standing {
            self.pruner.invalidate();
        }
        if standing.dependable || earlier.dependable {
            let waits = |other: &&StackName| {
                self.stacks
                    .get(*other)
                    .is_some_and(|other| other.gate == Gate::DependsOn(name.clone()))
            };
            self.dirty_stacks
                .extend(self.dependents.iter().filter(waits).cloned());
        }
    }
}

fn judge(stack: &Stack, paused: bool) -> Standing {
    let tally = &stack.tally;
    let faulted = matches!(stack.unread, Some(Unread::Failed(_))) || stack.order_error.is_some();
    let reading = matches!(stack.unread, Some(Unread::Pending { working: true, .. }));
    let failed =
        faulted || stack.gate == Gate::Refused || tally.failed > 0 || !stack.contested.is_empty();
    let applied = tally.done == tally.objects;
    let ready = applied && tally.ready == tally.with_health;
    let converged = applied && !failed && stack.unread.is_none() && stack.gate == Gate::Open;
    let waiting =
        tally.waiting + tally.gated > 0 || matches!(stack.gate, Gate::DependsOn(_) | Gate::Covered);
    let state = match () {
        () if paused => StackState::Paused,
        () if failed => StackState::Failed,
        () if stack.gate == Gate::RolledBack => StackState::RolledBack,
        () if waiting || (stack.unread.is_some() && !reading) => StackState::Waiting,
        () if converged && ready => StackState::Ready,
        () => StackState::Progressing,
    };
    let about_to_change = reading || matches!(stack.gate, Gate::Checking | Gate::DependsOn(_));
    Standing {
        counted: true,
        state,
        converged,
        healthy: ready && stack.enforced.is_some(),
        working: reading || stack.gate == Gate::Checking || tally.due.iter().any(|due| *due > 0),
        unread: stack.unread.is_some() || stack.loading.is_some(),
        // A broken stack whose last good revision runs blocks no other.
        dependable: ready && stack.enforced.is_some() && !about_to_change,
    }
}
