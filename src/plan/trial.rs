//! The dry run that keeps an invalid edit from being half applied.

use std::sync::Arc;
use std::time::Instant;

use super::entry::Claim;

use super::stack::{Gate, Progress};
use super::{Access, Action, Effect, FailureKind, Need, Outcome, Planner, Purpose, Subject, Write};
use crate::object::{Checksum, Diagnostic, Mode, Object, ObjectId, StackName};

pub struct Trial {
    digest: Checksum,
    untried: Vec<Arc<Object>>,
    running: usize,
    /// One entry for each request that got no answer.
    unanswered: Vec<ObjectId>,
    diagnostics: Vec<Diagnostic>,
    /// What the last round found; it stands until this one ends.
    pub verdict: Vec<Diagnostic>,
    rounds: u32,
    pub retry_at: Option<Instant>,
}

impl Planner {
    /// Starts or follows the dry run of a stack's proposal.
    pub(super) fn try_out(&mut self, name: &StackName, digest: Checksum) -> Gate {
        let now = self.now.instant;
        let Some(stack) = self.stacks.get_mut(name) else {
            return Gate::Checking;
        };
        stack.trial = stack.trial.take().filter(|trial| trial.digest == digest);
        let (rounds, verdict) = match stack.trial.as_deref_mut() {
            None => (0, Vec::new()),
            Some(trial) if trial.retry_at.is_some_and(|retry| retry > now) => return Gate::Refused,
            Some(trial) if trial.retry_at.is_some() => (trial.rounds + 1, trial.verdict.clone()),
            Some(trial) if trial.running > 0 || !trial.untried.is_empty() => {
                let gate = trial.gate();
                self.join_rotation(name);
                return gate;
            }
            Some(trial) if trial.diagnostics.is_empty() => return Gate::Open,
            Some(trial) => {
                trial
                    .diagnostics
                    .sort_by_key(|diagnostic| (diagnostic.file.clone(), diagnostic.line));
                for diagnostic in trial
                    .diagnostics
                    .iter()
                    .filter(|diagnostic| !trial.verdict.contains(diagnostic))
                {
                    self.effects.push(Effect::Trouble {
                        stack: name.clone(),
                        diagnostic: diagnostic.clone(),
                        waiting: false,
                    });
                }
                let retry_at = now + FailureKind::Invalid.retry_delay(trial.rounds);
                (trial.verdict, trial.retry_at) =
                    (std::mem::take(&mut trial.diagnostics), Some(retry_at));
                self.timers.insert((retry_at, Subject::Stack(name.clone())));
                return Gate::Refused;
            }
        };
        let Some(untried) = self.objects_to_try(name) else {
            return Gate::Checking;
        };
        if untried.is_empty() {
            return Gate::Open;
        }
        let trial = Trial {
            digest,
            untried,
            running: 0,
            unanswered: Vec::new(),
            diagnostics: Vec::new(),
            verdict,
            rounds,
            retry_at: None,
        };
        let gate = trial.gate();
        if let Some(stack) = self.stacks.get_mut(name) {
            stack.trial = Some(Box::new(trial));
        }
        self.join_rotation(name);
        gate
    }

    /// Empty when the edit needs no dry run, and `None` while that cannot be told.
    fn objects_to_try(&mut self, name: &StackName) -> Option<Vec<Arc<Object>>> {
        let stack = &self.stacks[name];
        let is_enforced = |object: &Object| {
            let wanted = self
                .entries
                .get(&self.scopes.identify(object))
                .and_then(|entry| entry.wanted.as_ref());
            wanted.is_some_and(|wanted| wanted.object.checksum == object.checksum)
        };
        let edited: Vec<_> = stack
            .proposed
            .iter()
            .filter(|object| !is_enforced(object))
            .cloned()
            .collect();
        if edited.len() < 2 {
            return Some(Vec::new());
        }
        let unlisted = |object: &&Arc<Object>| self.kind_state(object.kind()).is_pending();
        if let Some(object) = edited.iter().find(unlisted) {
            self.wait_for(
                Need::Kind(object.kind().clone()),
                Subject::Stack(name.clone()),
            );
            return None;
        }
        let written: Vec<_> = edited
            .into_iter()
            .filter_map(|object| self.would_write(name, object))
            .collect();
        if written.len() < 2 || !written.iter().any(|(_, exists)| *exists) {
            return Some(Vec::new());
        }
        if self.access != Access::Write {
            // A standby cannot ask, and has nothing to ask once the leader has applied the same files.
            for (object, _) in &written {
                self.wait_for(
                    Need::Live(self.scopes.identify(object)),
                    Subject::Stack(name.clone()),
                );
            }
            return None;
        }
        let testable = |object: &Arc<Object>| {
            !self
                .homes_of(&self.scopes.identify(object))
                .any(|home| self.is_changing(&home))
        };
        Some(
            written
                .into_iter()
                .rev()
                .map(|(object, _)| object)
                .filter(testable)
                .collect(),
        )
    }

    /// Whether a stack that enforces nothing, as after the loss of its history, is in the cluster as its
    /// files have it.
    pub(super) fn is_in_place(&mut self, name: &StackName) -> bool {
        let stack = &self.stacks[name];
        if stack.enforced.is_some() {
            return false;
        }
        let mut writes = stack
            .proposed
            .iter()
            .filter_map(|object| self.would_write(name, object.clone()));
        let Some((object, _)) = writes.next() else {
            return true;
        };
        self.wait_for(
            Need::Live(self.scopes.identify(&object)),
            Subject::Stack(name.clone()),
        );
        false
    }

    /// If taking this object would cause a write: the object, and whether it is live.
    fn would_write(&self, name: &StackName, object: Arc<Object>) -> Option<(Arc<Object>, bool)> {
        let id = self.scopes.identify(&object);
        let entry = self.entries.get(&id)?;
        let claim = Claim {
            stack: name.clone(),
            object,
            enforced: false,
        };
        let wanted = self.want(&id, &claim, None);
        let outranked = entry.claims.iter().any(|other| {
            match self.layer_of_claim(other).cmp(&self.layer_of_claim(&claim)) {
                std::cmp::Ordering::Equal => other.enforced && other.stack != *name,
                order => order.is_gt(),
            }
        });
        let settled = entry.live.as_ref().is_some_and(|live| {
            live.stamp == wanted.stamp || claim.object.annotations.mode == Mode::CreateOnly
        });
        (!outranked && !settled && !self.is_left_alone(entry, &wanted))
            .then(|| (claim.object, entry.live.is_some()))
    }

    /// What lives in a Namespace or CRD that is about to change cannot be judged by the one there now.
    fn is_changing(&self, home: &ObjectId) -> bool {
        let Some(entry) = self.entries.get(home) else {
            return false;
        };
        let wanted = entry.wanted.as_ref().map(|wanted| wanted.object.checksum);
        entry
            .claims
            .iter()
            .any(|claim| !claim.enforced && Some(claim.object.checksum) != wanted)
            || self
                .progress_of(home)
                .is_some_and(|progress| progress != Progress::Done)
    }

    pub(super) fn next_trial(&mut self, name: &StackName) -> Option<Action> {
        if self.access != Access::Write || self.is_paused(name) {
            return None;
        }
        loop {
            let kind = self
                .stacks
                .get(name)?
                .trial
                .as_ref()?
                .untried
                .last()?
                .kind()
                .clone();
            if self.kind_state(&kind).is_pending() {
                self.wait_for(Need::Kind(kind), Subject::Stack(name.clone()));
                return None;
            }
            let trial = self.stacks.get_mut(name)?.trial.as_mut()?;
            let (object, purpose) = (trial.untried.pop()?, Purpose::Trial(trial.digest));
            let id = self.scopes.identify(&object);
            let wanted = self.want(
                &id,
                &Claim {
                    stack: name.clone(),
                    object,
                    enforced: false,
                },
                None,
            );
            match self
                .entries
                .get(&id)
                .and_then(|entry| self.write(&id, entry, &wanted, purpose))
            {
                Some(action) => {
                    self.stacks.get_mut(name)?.trial.as_mut()?.running += 1;
                    return Some(action);
                }
                // A kind that is not served is an obstacle, which is no error.
                None => drop(self.dirty_stacks.insert(name.clone())),
            }
        }
    }

    pub(super) fn finish_trial(
        &mut self,
        action: &Action,
        write: &Write,
        digest: Checksum,
        outcome: Outcome,
    ) {
        let stack = self.stacks.get_mut(&action.stack);
        let Some(trial) = stack
            .and_then(|stack| stack.trial.as_mut())
            .filter(|trial| trial.digest == digest)
        else {
            return;
        };
        trial.running = trial.running.saturating_sub(1);
        self.dirty_stacks.insert(action.stack.clone());
        let Outcome::Failed(failure) = outcome else {
            return;
        };
        match failure.kind {
            FailureKind::Invalid => trial
                .diagnostics
                .push(failure.diagnostic(&action.id, &write.object)),
            // The server answers others, so this is an obstacle, which the edit may even mend.
            _ if trial
                .unanswered
                .iter()
                .filter(|id| **id == action.id)
                .count()
                >= 3 => {}
            // No answer is no verdict.
            FailureKind::Outage | FailureKind::Throttled(_) | FailureKind::Raced => {
                if !matches!(failure.kind, FailureKind::Throttled(_)) {
                    trial.unanswered.push(action.id.clone());
                }
                trial.untried.push(write.object.clone());
                self.join_rotation(&action.stack);
                self.rest(failure.kind.retry_delay(1));
            }
            FailureKind::Obstacle
            | FailureKind::Foreign
            | FailureKind::Left
            | FailureKind::TooEarly => {}
        }
    }

    /// Has a refused revision tried again now.
    pub(super) fn retry_trial(&mut self, name: &StackName) {
        let trial = self
            .stacks
            .get_mut(name)
            .and_then(|stack| stack.trial.as_mut());
        if let Some(trial) = trial.filter(|trial| trial.retry_at.is_some()) {
            trial.retry_at = Some(self.now.instant);
            self.dirty_stacks.insert(name.clone());
        }
    }
}

impl Trial {
    fn gate(&self) -> Gate {
        if self.verdict.is_empty() {
            Gate::Checking
        } else {
            Gate::Refused
        }
    }
}
