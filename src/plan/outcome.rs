//! Takes in how a request ended.

use std::time::Duration;

use super::entry::Setback;
use super::{
    Action, Baseline, Effect, Failure, FailureKind, Live, Outcome, Planner, Purpose, Reference,
    Subject, Work, Write, Written,
};
use crate::object::{Diagnostic, ObjectId};
use crate::status::{Change, ChangeKind};
use crate::timing::doubling;

impl FailureKind {
    pub(super) fn retry_delay(self, attempt: u32) -> Duration {
        let seconds = Duration::from_secs;
        match self {
            Self::Raced => doubling(Duration::from_millis(5), seconds(30), attempt),
            Self::Obstacle | Self::Outage => {
                doubling(Duration::from_millis(100), seconds(30), attempt)
            }
            Self::Throttled(asked) => asked,
            Self::Invalid | Self::Foreign => doubling(seconds(10), seconds(600), attempt),
            Self::Left => seconds(3600),
            // The planner knows when the folder will be quiet.
            Self::TooEarly => Duration::ZERO,
        }
    }
}

impl Planner {
    pub fn finish(&mut self, action: &Action, outcome: Outcome) {
        self.queue.running = self.queue.running.saturating_sub(1);
        if let Some(stack) = self.stacks.get_mut(&action.stack) {
            stack.running = stack.running.saturating_sub(1);
        }
        self.pace(&outcome);
        let id = &action.id;
        match (&action.work, outcome) {
            (
                Work::Write(
                    write @ Write {
                        purpose: Purpose::Trial(digest),
                        ..
                    },
                ),
                outcome,
            ) => {
                return self.finish_trial(action, write, *digest, outcome);
            }
            (_, Outcome::Failed(failure)) => self.set_back(action, failure),
            (Work::Write(write), Outcome::Written(how, live)) => {
                self.written(action, write, how, *live)
            }
            (Work::Write(_), _) => self.made_way(id),
            (Work::Delete { uid }, outcome) => {
                self.deleted(action, uid, matches!(outcome, Outcome::Deleted))
            }
        }
        if matches!(action.work, Work::Delete { .. }) {
            self.pruner.deletion_ended();
        }
        let entry = self.entry(id);
        entry.busy = false;
        entry.amend_past(|past| past.deleted_at = 0);
        self.dirty_objects.push(id.clone());
    }

    /// Tries everything that waits, now.
    pub fn retry_everything(&mut self) {
        self.retry_where(|_| true);
        self.pruner.invalidate();
        let refused = self
            .stacks
            .iter()
            .filter(|(_, stack)| stack.trial.is_some());
        refused
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|name| self.retry_trial(name));
    }

    pub(super) fn retry_where(&mut self, concerns: impl Fn(&ObjectId) -> bool) {
        let troubled = self.stacks.values().flat_map(|stack| &stack.tally.troubled);
        for id in troubled
            .chain(self.pruner.orphans().map(|(id, _)| id))
            .filter(|id| concerns(id))
        {
            if self
                .entries
                .get_mut(id)
                .is_some_and(|entry| entry.retry_now(self.now.instant))
            {
                self.dirty_objects.push(id.clone());
            }
        }
    }

    fn written(&mut self, action: &Action, write: &Write, how: Written, live: Live) {
        let (id, now) = (&action.id, self.now);
        let stamp = Live::stamp_of(&write.checksum, &action.stack, &write.object.origin.source);
        let entry = self.entry(id);
        let is_wanted = entry
            .wanted
            .as_ref()
            .is_some_and(|wanted| wanted.stamp == stamp);
        let replaced = entry.past().is_some_and(|past| past.deleted_uid.is_some());
        let kind = match (how, write.purpose) {
            (Written::Unchanged, _) => None,
            (Written::Adopted, _) => Some(ChangeKind::Adopted),
            (Written::Created, _) if replaced => Some(ChangeKind::Recreated),
            (Written::Created, Purpose::Apply) => Some(ChangeKind::Created),
            (_, Purpose::Apply) => Some(ChangeKind::Updated),
            _ => Some(ChangeKind::Repaired),
        };
        let unchanged_since = entry
            .baseline
            .map(|baseline| baseline.changed)
            .unwrap_or_default();
        let baseline = Baseline::of(
            &live,
            stamp,
            if kind.is_some() {
                now.wall
            } else {
                unchanged_since
            },
        );
        (entry.baseline, entry.suspect) = (Some(baseline), false);
        entry.amend_past(|past| {
            past.deleted_uid = None;
            past.repair_setback = None;
            if is_wanted {
                (past.setback, past.superseded) = (None, None);
            }
        });
        // A revert that changes nothing would otherwise repeat without end.
        if kind == Some(ChangeKind::Repaired) || write.revert_hand_edits {
            entry.past_mut().repairs.note(now.instant);
        } else if write.purpose == Purpose::Verify {
            entry.past_mut().checks.note(now.instant);
        }
        let editor = entry
            .live
            .as_ref()
            .and_then(|live| live.hand_editors.first())
            .filter(|_| write.revert_hand_edits);
        let by = editor
            .map(|editor| editor.name.clone())
            .or(write.drifter.clone());
        let subject = Reference {
            id: id.clone(),
            version: write.object.version.to_string(),
            uid: live.uid.clone(),
        };
        self.saw_reply(id, live);
        // The event of this very write may have come first, and looked like drift.
        let entry = self.entry(id);
        entry.urgent &= entry.is_drifted();
        self.effects.push(Effect::SaveBaselines);
        let Some(kind) = kind else { return };
        let repaired = kind == ChangeKind::Repaired;
        let change = Change {
            time: now.wall,
            action: kind,
            stack: action.stack.clone(),
            object: Some(id.to_string()),
            by: by.filter(|_| repaired).map(|name| name.to_string()),
            detail: (repaired && how == Written::Created).then(|| "it had been deleted".into()),
        };
        self.effects.push(Effect::Changed {
            change,
            subject: Some(subject),
        });
        if how == Written::Created && id.kind().is_namespace() {
            self.retry_where(|waiting| waiting.namespace() == Some(id.name()));
        }
    }

    /// The old object was deleted; the new one is created once the index shows it gone.
    fn made_way(&mut self, id: &ObjectId) {
        let entry = self.entry(id);
        let uid = entry
            .live
            .as_ref()
            .map(|live| live.uid.clone())
            .unwrap_or_default();
        let past = entry.past_mut();
        (past.deleted_uid, past.superseded, past.setback) = (Some(uid), None, None);
    }

    fn deleted(&mut self, action: &Action, uid: &str, by_us: bool) {
        let past = self.entry(&action.id).past_mut();
        (past.deleted_uid, past.setback) = (Some(uid.into()), None);
        if by_us {
            let (stack, object) = (action.stack.clone(), Some(action.id.to_string()));
            let change = Change {
                time: self.now.wall,
                action: ChangeKind::Pruned,
                stack,
                object,
                by: None,
                detail: None,
            };
            let subject = Reference {
                id: action.id.clone(),
                version: action.resource.version.clone(),
                uid: uid.into(),
            };
            self.effects.push(Effect::Changed {
                change,
                subject: Some(subject),
            });
        }
    }

    fn set_back(&mut self, action: &Action, mut failure: Failure) {
        let (id, now) = (&action.id, self.now.instant);
        let quiet_at = self
            .arrivals
            .quiet_at(&action.stack, now)
            .filter(|_| failure.kind == FailureKind::TooEarly);
        let entry = self.entry(id);
        if let Work::Write(write) = &action.work {
            let stamp = Live::stamp_of(&write.checksum, &action.stack, &write.object.origin.source);
            if entry
                .wanted
                .as_ref()
                .is_none_or(|wanted| wanted.stamp != stamp)
            {
                // This was about content that is no longer wanted, but may still have its drift repaired.
                return entry.amend_past(|past| {
                    let attempts = past
                        .repair_setback
                        .as_ref()
                        .map_or(0, |earlier| earlier.attempts + 1);
                    let retry_at = now + failure.kind.retry_delay(attempts);
                    past.repair_setback = Some(Setback {
                        failure,
                        attempts,
                        retry_at,
                    });
                });
            }
        }
        let earlier = entry.past_mut().setback.take();
        let attempts = earlier.as_ref().map_or(0, |earlier| earlier.attempts + 1);
        if attempts >= 3 && matches!(failure.kind, FailureKind::Raced | FailureKind::Outage) {
            // The server answers others, so this is about the object, and must not hold up its stack.
            failure.kind = FailureKind::Obstacle;
        }
        let is_new = earlier.is_none_or(|earlier| earlier.failure != failure);
        let retry_at = quiet_at.unwrap_or(now + failure.kind.retry_delay(attempts));
        entry.past_mut().setback = Some(Setback {
            failure: failure.clone(),
            attempts,
            retry_at,
        });
        if is_new
            && matches!(
                failure.kind,
                FailureKind::Invalid | FailureKind::Foreign | FailureKind::Obstacle
            )
        {
            let diagnostic = match &action.work {
                Work::Write(write) => failure.diagnostic(id, &write.object),
                Work::Delete { .. } => {
                    Diagnostic::new(format!("{id} cannot be pruned: {}", failure.message))
                }
            };
            let waiting = failure.kind == FailureKind::Obstacle;
            self.effects.push(Effect::Trouble {
                stack: action.stack.clone(),
                diagnostic,
                waiting,
            });
        }
        if matches!(action.work, Work::Delete { .. }) {
            self.timers.insert((retry_at, Subject::Pruning));
        }
    }
}
