//! Judges one identity again, and keeps tallies, queues and waiters in step with the result.

use super::entry::{Entry, Wanted};
use super::memory::Run;
use super::order::Tier;
use super::stack::{Counted, Progress};
use super::{Baseline, Effect, Health, Need, Planner, Subject};
use crate::object::{ObjectId, StackName};

impl Planner {
    pub(super) fn evaluate(&mut self, id: &ObjectId) {
        self.choose_wanted(id);
        self.track_removal(id);
        let Some(entry) = self.entries.get(id) else {
            return;
        };
        let Some(wanted) = &entry.wanted else {
            let forgotten = entry.claims.is_empty() && entry.live.is_none() && !entry.busy;
            self.recount(id, None);
            if forgotten {
                self.forget_entry(id);
            }
            return;
        };
        let decision = self.decide(id, entry, wanted);
        let conflicts = self.conflicts(id, entry);
        let share = Counted {
            stack: wanted.stack.clone(),
            wave: wanted.object.annotations.wave,
            tier: Tier::of(id.kind()),
            progress: match &entry.counted {
                // Its write may already show in the index, but is not known to have ended well.
                Some(share) if entry.busy && decision.progress == Progress::Done => share.progress,
                _ => decision.progress,
            },
            ready: self
                .health_of(id, entry, wanted)
                .map(|health| health == Health::Ready),
            conflict: !conflicts.is_empty(),
            hand_edited: entry
                .live
                .as_ref()
                .is_some_and(|live| !live.hand_editors.is_empty()),
        };
        if entry.counted.as_ref().is_none_or(|old| !old.conflict) {
            let trouble = |(stack, diagnostic)| Effect::Trouble {
                stack,
                diagnostic,
                waiting: false,
            };
            self.effects
                .extend(conflicts.into_iter().take(1).map(trouble));
        }
        let run = self.started_run(id, entry, wanted);
        self.record.runs.extend(run.map(|run| (id.clone(), run)));
        if let Some(need) = decision.need {
            self.wait_for(need, Subject::Object(id.clone()));
        }
        self.timers.extend(
            decision
                .wake
                .map(|wake| (wake, Subject::Object(id.clone()))),
        );
        let stack = share.stack.clone();
        self.recount(id, Some(share));
        if decision.task.is_some() {
            self.enqueue(id, &stack);
        }
    }

    fn forget_entry(&mut self, id: &ObjectId) {
        let baseline = self.entries.remove(id).and_then(|entry| entry.baseline);
        // It may well be live, and count towards a mass loss.
        if let Some(baseline) = baseline.filter(|_| !self.was_listed(id.kind())) {
            self.cached.insert(Baseline::key(id), baseline);
            self.pruner.invalidate();
        }
    }

    fn choose_wanted(&mut self, id: &ObjectId) {
        let Some(entry) = self.entries.get(id) else {
            return;
        };
        let wanted = self
            .winner(entry)
            .map(|claim| self.want(id, claim, entry.wanted.as_ref()));
        let contested =
            entry.claims.len() > 1 || entry.counted.as_ref().is_some_and(|share| share.conflict);
        if contested {
            self.contest(id);
        }
        let entry = self.entry(id);
        let earlier = std::mem::replace(&mut entry.wanted, wanted);
        let wanted = entry.wanted.as_ref();
        if earlier.as_ref().map(|earlier| earlier.stamp) == wanted.map(|wanted| wanted.stamp) {
            return;
        }
        let restarts = wanted.is_some_and(|wanted| wanted.config.is_some());
        let scales = wanted.and_then(|wanted| wanted.traits.as_ref()?.scales.clone());
        let is_live = |earlier: &Wanted| {
            entry
                .baseline
                .is_some_and(|baseline| baseline.stamp == earlier.stamp)
        };
        // Putting back a Job or a Pod would run it again.
        let runs = id.kind().is_job() || id.kind().pair() == ("", "Pod");
        let superseded = earlier.filter(|earlier| is_live(earlier) && wanted.is_some() && !runs);
        entry.amend_past(|past| past.setback = None);
        if superseded.is_some() {
            entry.past_mut().superseded = superseded;
        }
        if restarts {
            self.restarters.insert(id.clone())
        } else {
            self.restarters.remove(id)
        };
        match scales {
            Some(target) => self.autoscalers.desired.insert(id.clone(), target),
            None => self.autoscalers.desired.remove(id),
        };
        self.touch_restarters(id);
    }

    /// Keeps the stacks that lose a conflict, and so have no share in this object, aware of it.
    fn contest(&mut self, id: &ObjectId) {
        for (name, _) in self.conflicts(id, &self.entries[id]) {
            if let Some(stack) = self.stacks.get_mut(&name)
                && stack.contested.insert(id.clone())
            {
                self.dirty_stacks.insert(name);
            }
        }
        self.dirty_stacks.extend(
            self.entries[id]
                .claims
                .iter()
                .map(|claim| claim.stack.clone()),
        );
    }

    pub(super) fn health_of(
        &self,
        id: &ObjectId,
        entry: &Entry,
        wanted: &Wanted,
    ) -> Option<Health> {
        if self.is_left_alone(entry, wanted) {
            return None;
        }
        let Some(live) = &entry.live else {
            let run = self
                .record
                .runs
                .get(id)
                .filter(|run| run.content == wanted.object.checksum)?;
            return Some(if run.failed {
                Health::Failed("it failed, and was deleted".into())
            } else {
                Health::Ready
            });
        };
        // With no node, a DaemonSet wants no pods and would pass for ready.
        let nowhere = !self.has_nodes && id.kind().pair() == ("apps", "DaemonSet");
        if nowhere {
            Some(Health::Progressing("it runs nowhere".into()))
        } else {
            live.health.clone()
        }
    }

    /// The run to record, if the live object is one that runs once and holds the wanted content.
    fn started_run(&self, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Option<Run> {
        // Until its kind is listed again, the index may still show another cluster.
        self.resource(id.kind())?;
        let live = entry
            .live
            .as_ref()
            .filter(|live| live.stamp == wanted.stamp && !entry.is_leaving())?;
        let run = Run::of(&wanted.object, live.health.as_ref());
        (wanted.traits.as_ref()?.runs_once && self.record.runs.get(id) != Some(&run)).then_some(run)
    }

    pub(super) fn leave_tally(&mut self, id: &ObjectId, stack: &StackName) {
        let entry = self.entries.get(id);
        if entry
            .and_then(|entry| entry.counted.as_ref())
            .is_some_and(|share| share.stack == *stack)
        {
            self.recount(id, None);
        }
        self.dirty_objects.push(id.clone());
    }

    fn recount(&mut self, id: &ObjectId, share: Option<Counted>) {
        let wall = self.now.wall;
        let entry = self.entry(id);
        if entry.counted == share {
            return;
        }
        let old = std::mem::replace(&mut entry.counted, share.clone());
        if old.as_ref().map(|old| &old.stack) != share.as_ref().map(|share| &share.stack) {
            // Its place in the other stack's queue no longer counts.
            entry.queued = false;
        }
        if share.as_ref().is_some_and(Counted::is_troubled) {
            entry.past_mut().troubled_since.get_or_insert(wall);
        } else {
            entry.amend_past(|past| past.troubled_since = None);
        }
        let gates = |planner: &Self, share: &Counted| {
            planner
                .stacks
                .get(&share.stack)
                .map(|stack| stack.tally.gates())
        };
        let shares = || {
            old.iter()
                .map(|old| (old, -1))
                .chain(share.iter().map(|share| (share, 1)))
        };
        let before: Vec<_> = shares().map(|(share, _)| gates(self, share)).collect();
        for (share, step) in shares() {
            let Some(stack) = self.stacks.get_mut(&share.stack) else {
                continue;
            };
            stack.tally.count(share, step);
            if step < 0 {
                stack.tally.troubled.remove(id);
            } else if share.is_troubled() {
                stack.tally.troubled.insert(id.clone());
            }
            if share.progress == Progress::Done {
                self.totals.done = self.totals.done.saturating_add_signed(step as isize);
            }
            self.dirty_stacks.insert(share.stack.clone());
        }
        for ((share, _), before) in shares().zip(before) {
            if gates(self, share) != before {
                self.wake(&Need::Progress(share.stack.clone()));
            }
        }
        self.wake(&Need::Object(id.clone()));
        if id.kind().is_crd() {
            self.wake_defined_kind(id);
        }
    }
}
