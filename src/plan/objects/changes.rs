//! Makes the changes that this folder's judgements call for, and hands out the writes.

use std::collections::BTreeSet;

use super::decision::Task;
use super::{share, winner, write};
use crate::object::ObjectId;
use crate::plan::action::Action;
use crate::plan::agenda::{Need, Subject};
use crate::plan::hashes::ObjectKey;
use crate::plan::live::Live;
use crate::plan::planner::Planner;
use crate::plan::record::Runs;
use crate::plan::table::{Entry, Queue, Share};
use crate::stack::StackName;

impl Planner {
    pub(in crate::plan) fn judge_object(&mut self, id: &ObjectId) {
        if self.table.get(id).is_none() {
            return;
        }
        self.choose_wanted(id);
        self.follow_removal(id);
        self.follow_decryption(id);
        let assessment = share::assess(&self.view(), id);
        let task = assessment.as_ref().and_then(|it| it.decision.task);
        self.follow_launch(id, task);
        let Some(assessment) = assessment else {
            self.set_share(id, None);
            self.tend_health(id);
            self.table.drop_if_unused(id, &self.kinds, &mut self.agenda);
            return;
        };
        let decision = assessment.decision;
        if let Some(conflict) = assessment.new_conflict {
            self.agenda.emit(conflict);
        }
        if let Some(run) = assessment.run {
            self.record.runs.insert(id.clone(), run);
        }
        if let Some(need) = decision.need {
            self.agenda.wait_for(need, Subject::Object(id.clone()));
        }
        if let Some(wake) = decision.wake {
            self.agenda.touch_at(wake, Subject::Object(id.clone()));
        }
        let stack = assessment.share.stack.clone();
        self.set_share(id, Some(assessment.share));
        self.tend_health(id);
        if decision.task.is_some() {
            self.enqueue(id, &stack);
        }
    }

    /// Has the run of a Job that deletes itself in the record for just as long as its creation is due or under way.
    fn follow_launch(&mut self, id: &ObjectId, task: Option<Task>) {
        let Some(entry) = self.table.get(id).filter(|entry| !entry.is_in_flight()) else {
            return;
        };
        let run = write::launch(entry).filter(|_| matches!(task, Some(Task::Write(_))));
        let launches = self.table.launches_mut();
        match run {
            Some(run) => launches.announce(id, run, &mut self.record.runs),
            None => launches.withdraw(id, &mut self.record.runs),
        }
    }

    pub(in crate::plan) fn confirm_runs(&mut self, stored: &Runs) {
        // A crash between this and the creation leaves a run that never began, so the Job waits in no queue.
        for id in self.table.launches_mut().confirm(stored, &self.record.runs) {
            self.scheduler.push_urgent(&id);
        }
    }

    /// Notes an object that is made from decrypted text, until other content is live in its place or it is gone.
    fn follow_decryption(&mut self, id: &ObjectId) {
        let Some(entry) = self.table.get(id).filter(|_| !id.kind().is_secret()) else {
            return;
        };
        let decrypted = &mut self.record.decrypted;
        if entry.wanted().is_some_and(|wanted| wanted.object.sensitive) {
            decrypted.insert(ObjectKey::of(id));
            return;
        }
        let is_known = self.kinds.state(id.kind()).is_complete() && !entry.is_in_flight();
        let is_replaced = |live: &Live| {
            entry
                .wanted()
                .is_some_and(|it| it.applied_hash == live.applied_hash)
        };
        if !decrypted.is_empty() && is_known && entry.live().is_none_or(is_replaced) {
            decrypted.remove(&ObjectKey::of(id));
        }
    }

    fn choose_wanted(&mut self, id: &ObjectId) {
        let Some(entry) = self.table.get(id) else {
            return;
        };
        let view = self.view();
        let wanted = winner::winner(&view, entry).map(|claim| winner::wanted(&view, id, claim));
        let conflicts = winner::conflicts(&view, id, entry);
        self.table
            .conflicts_mut()
            .set(id, conflicts, &mut self.agenda);
        self.table.set_wanted(id, wanted, &mut self.agenda);
    }

    fn set_share(&mut self, id: &ObjectId, share: Option<Share>) {
        let has_changed = self.table.set_share(id, share, &mut self.agenda);
        if !has_changed || !id.kind().is_crd() {
            return;
        }
        let is_coming = self.table.is_coming(id);
        if let Some(kind) = self
            .kinds
            .definition_changed(id, is_coming, &mut self.agenda)
        {
            // What the old schema refused may be valid now.
            self.retry_where(|waiting| *waiting.kind() == kind);
        }
    }

    /// Takes the workloads that autoscalers scale, or `None` if we may not list autoscalers.
    pub(in crate::plan) fn set_autoscaled(&mut self, targets: Option<BTreeSet<ObjectId>>) {
        self.conditions
            .set_autoscalers_hidden(targets.is_none(), &mut self.agenda);
        let targets = targets.unwrap_or_default();
        let Some(earlier) = self.conditions.set_autoscaled(Some(targets)) else {
            // Every write has been waiting for this first list.
            for kind in self.kinds.all() {
                self.agenda.wake(&Need::Kind(kind.clone()));
            }
            return;
        };
        for id in &earlier {
            if !self.conditions.is_autoscaled(id) && !self.table.is_scale_target(id) {
                // Its replicas are the file's again.
                self.table.suspect(id, &mut self.agenda);
            }
        }
    }
}

/// Requests.
impl Planner {
    fn enqueue(&mut self, id: &ObjectId, stack: &StackName) {
        match self.table.get_mut(id).and_then(Entry::enter_queue) {
            Some(Queue::Urgent) => self.scheduler.push_urgent(id),
            Some(Queue::Stack) => self.scheduler.push(stack, id),
            None => {}
        }
    }

    pub(in crate::plan) fn next_urgent(&mut self) -> Option<Action> {
        loop {
            let id = self.scheduler.next_urgent()?;
            if let Some(action) = self.start_write(&id) {
                return Some(action);
            }
        }
    }

    pub(in crate::plan) fn next_write(&mut self, stack: &StackName) -> Option<Action> {
        loop {
            let id = self.scheduler.next_of(stack)?;
            if let Some(entry) = self.table.get_mut(&id) {
                entry.leave_queue();
            }
            if let Some(action) = self.start_write(&id) {
                return Some(action);
            }
        }
    }

    fn start_write(&mut self, id: &ObjectId) -> Option<Action> {
        let entry = self.table.get(id).filter(|entry| !entry.is_in_flight())?;
        let action = write::due_write(&self.view(), id, entry, entry.wanted()?);
        if action.is_some() && write::awaits_record(&self.view(), id, entry) {
            return None;
        }
        let entry = self.table.get_mut(id)?;
        if action.is_some() {
            entry.start_request();
        } else {
            entry.pass();
            self.judge_object(id);
        }
        action
    }
}
