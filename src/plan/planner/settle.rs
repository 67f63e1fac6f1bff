//! Works off the agenda, and hands out the requests that follow from it.

use super::Planner;
use crate::object::{Checksum, Mode, ObjectId};
use crate::plan::action::{Action, Work};
use crate::plan::agenda::{Due, Need, Subject};
use crate::plan::conditions::Access;
use crate::plan::decide::gates::{self, DryRunPlan, Passage};
use crate::plan::decide::health::{health_clock, stack_health, stuck_pods};
use crate::plan::decide::object::Task;
use crate::plan::decide::permits::{self, Relief};
use crate::plan::decide::{hooks, owners, prune_facts, removals, share, winner, write};
use crate::plan::effect::{Collection, Effect};
use crate::plan::hashes::ObjectKey;
use crate::plan::live::{Detail, Live, runs_pods};
use crate::plan::prune::{End, Removal, Sighting};
use crate::plan::rollout::{DryRunState, Gate, StackSummary};
use crate::plan::status::first_problem;
use crate::plan::table::{Entry, Queue, Share};
use crate::stack::StackName;
use crate::status::{Change, ChangeKind};

impl Planner {
    /// Judges everything that the inputs since the last call touched.
    pub fn settle(&mut self) {
        while self.desired.has_read_files() {
            match self.agenda.next_due() {
                Some(due) => self.judge(due),
                None => {
                    self.review_kinds();
                    if !self.pruner.is_review_due(&mut self.agenda) {
                        return;
                    }
                    self.review_removals();
                }
            }
        }
    }

    /// As [`Self::settle`], but a review of many removals is not put off. For answers to commands.
    pub(super) fn settle_fully(&mut self) {
        self.settle();
        while self.desired.has_read_files() && self.agenda.has_removals_due() {
            self.review_removals();
            self.settle();
        }
    }

    fn judge(&mut self, due: Due) {
        match due {
            Due::Everything => {
                self.agenda
                    .touch_objects(self.table.entries().map(|(id, _)| id));
                for (name, _) in self.desired.stacks() {
                    self.agenda.touch_stack(name);
                }
            }
            Due::NotableObjects => self.agenda.touch_objects(self.table.notable()),
            Due::DryRun(name) => {
                if let Some(dry_run) = self
                    .stacks
                    .rollouts
                    .get_mut(&name)
                    .and_then(|rollout| rollout.dry_run_mut())
                {
                    dry_run.retry_now(&name, &mut self.agenda);
                }
            }
            Due::Objects(ids) => {
                for id in &ids {
                    self.judge_object(id);
                }
            }
            Due::Stack(name) => self.judge_stack(&name),
        }
    }

    pub(super) fn review_kinds(&mut self) {
        let may_watch = self.conditions.access() != Access::None;
        let is_coming = |crd: &ObjectId| self.table.is_coming(crd);
        self.cluster.kinds.review(
            may_watch,
            is_coming,
            &mut self.record.kinds,
            &mut self.agenda,
        );
    }
}

/// Objects.
impl Planner {
    fn judge_object(&mut self, id: &ObjectId) {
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
            self.table
                .drop_if_unused(id, &self.cluster.kinds, &mut self.agenda);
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
        let is_known = self.cluster.kinds.state(id.kind()).is_complete() && !entry.is_in_flight();
        let is_replaced = |live: &Live| entry.wanted().is_some_and(|it| it.stamp == live.stamp);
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
            .cluster
            .kinds
            .definition_changed(id, is_coming, &mut self.agenda)
        {
            // What the old schema refused may be valid now.
            self.retry_where(|waiting| *waiting.kind() == kind);
        }
    }
}

/// Stacks.
impl Planner {
    fn judge_stack(&mut self, name: &StackName) {
        let Some(gate) = self.pass_gates(name) else {
            return;
        };
        if gate == Gate::Window {
            let stack = Subject::Stack(name.clone());
            self.stacks
                .admissions
                .wait(stack, self.conditions.time_zone(), &mut self.agenda);
        }
        if let Some(rollout) = self.stacks.rollouts.get_mut(name) {
            rollout.set_gate(gate, &mut self.agenda);
        }
        if gates::enforces_what_is_covered(&self.view(), name)
            && let Some(rollout) = self.stacks.rollouts.get_mut(name)
        {
            rollout.enforce_nothing();
        }
        self.releaser().follow_release(name);
        self.update_claims(name);
        self.releaser().advance_release(name);
        if self.agenda.may_change_tally(name) {
            self.agenda.await_tally(name);
            return;
        }
        self.summarize(name);
        self.review_health(name);
    }

    /// Takes the stack's files as far as they may go, and returns where they stop.
    fn pass_gates(&mut self, name: &StackName) -> Option<Gate> {
        let is_unchecked =
            self.conditions.options().preview && self.view().lost_cover(name).is_none();
        let declared = self.desired.stack(name)?;
        let rollout = self.stacks.rollouts.get_mut(name)?;
        if is_unchecked {
            rollout.enforce_unchecked(declared.files.clone());
            return Some(Gate::Open);
        }
        rollout.load_what_is_missing(declared, &mut self.agenda);
        self.update_claims(name);
        if let Some(gate) = self.releaser().follow_render(name) {
            return Some(gate);
        }

        let (gate, files) = match gates::passage(
            &self.view(),
            name,
            self.desired.stack(name)?,
            self.stacks.rollouts.get(name)?,
        ) {
            Passage::Stay(gate, need) => {
                if let Some(need) = need {
                    self.agenda.wait_for(need, Subject::Stack(name.clone()));
                }
                return Some(gate);
            }
            Passage::Known(files) => (Gate::Open, files),
            Passage::Candidate(files) => (self.pass_dry_run(name, files.digest())?, files),
        };
        if gate == Gate::Open {
            self.stacks
                .rollouts
                .get_mut(name)?
                .accept(&files, &mut self.agenda);
        }
        Some(gate)
    }

    fn pass_dry_run(&mut self, name: &StackName, digest: Checksum) -> Option<Gate> {
        let gate = match self
            .stacks
            .rollouts
            .get_mut(name)?
            .follow_dry_run(digest, &mut self.agenda)
        {
            DryRunState::Passed => return Some(Gate::Open),
            DryRunState::Refused => return Some(Gate::Refused),
            DryRunState::Denied => return self.answer_denials(name),
            DryRunState::Running(gate) => gate,
            DryRunState::Due => match gates::plan_dry_run(&self.view(), name) {
                DryRunPlan::Unneeded => return Some(Gate::Open),
                DryRunPlan::Later(needs) => {
                    for need in needs {
                        self.agenda.wait_for(need, Subject::Stack(name.clone()));
                    }
                    return Some(Gate::Checking);
                }
                DryRunPlan::Objects(objects) => self
                    .stacks
                    .rollouts
                    .get_mut(name)?
                    .start_dry_run(digest, objects),
            },
        };
        self.scheduler.give_turn(name);
        Some(gate)
    }

    /// For a stack whose dry run has met denials and nothing else.
    fn answer_denials(&mut self, name: &StackName) -> Option<Gate> {
        let denied = self.stacks.rollouts.get(name)?.dry_run()?.denied();
        let permits = match permits::relief(&self.view(), name, denied) {
            Relief::Removal => return Some(Gate::Open),
            Relief::Permits(revision) => Some(revision),
            Relief::None => None,
        };
        let is_writing = self.table.tally(name).has_any_due();
        let dry_run = self.stacks.rollouts.get_mut(name)?.dry_run_mut()?;
        Some(dry_run.try_permits(permits, is_writing, name, &mut self.agenda))
    }

    /// Call it whenever a stack's files or its enforced revision may have changed.
    pub(super) fn update_claims(&mut self, name: &StackName) {
        let content = self
            .view()
            .latest_revision(name)
            .map(|latest| latest.content);
        self.stacks
            .rollouts
            .set_content(name, content.unwrap_or_default());
        let enforced = self
            .stacks
            .rollouts
            .get(name)
            .and_then(|rollout| rollout.enforced());
        let files = self
            .desired
            .stack(name)
            .and_then(|declared| declared.files.as_ref());
        self.table.set_claims(
            name,
            enforced,
            files,
            &mut self.cluster.kinds,
            &mut self.agenda,
        );
    }

    fn summarize(&mut self, name: &StackName) {
        let Some((declared, rollout)) =
            self.desired.stack(name).zip(self.stacks.rollouts.get(name))
        else {
            return;
        };
        let mut summary = StackSummary::of(declared, rollout, self.table.tally(name))
            .in_release(hooks::next_step(&self.view(), name).standing());
        if self.table.conflicts().involve(name) {
            summary = summary.in_conflict();
        }
        if self.conditions.is_paused(name) {
            summary = summary.paused();
        }
        self.stacks
            .rollouts
            .set_summary(name, summary, &mut self.agenda);
    }
}

/// Health.
impl Planner {
    /// Asks for what the object's health depends on, and clears what keeps it from turning healthy.
    fn tend_health(&mut self, id: &ObjectId) {
        let Some(entry) = self.table.get(id) else {
            return;
        };
        let detail = entry.live().and_then(|live| live.detail.as_deref());
        let needed = match detail {
            Some(Detail::UnusedClaim { .. }) => Collection::StorageClasses,
            _ if runs_pods(id.kind()) => Collection::Pods,
            _ => return,
        };
        if entry.live().is_none() {
            self.cluster.pods.forget(id);
        }
        let is_judged = entry.wanted().is_some()
            && self.conditions.access() != Access::None
            && !self.conditions.options().preview;
        if is_judged {
            self.conditions.follow(needed, &mut self.agenda);
            self.replace_stuck_pods(id);
        }
    }

    fn replace_stuck_pods(&mut self, id: &ObjectId) -> Option<()> {
        let entry = self.table.get(id)?;
        let wanted = entry.wanted()?;
        let stuck = stuck_pods(&self.view(), id, entry, wanted)?;
        let now = self.agenda.now();
        for pod in stuck.pods {
            let Some(again_at) =
                self.cluster
                    .pods
                    .begin_replacement(&pod, &stuck.revision, now.instant)
            else {
                continue;
            };
            let change = Change {
                time: now.wall,
                action: ChangeKind::Recreated,
                stack: wanted.stack.clone(),
                object: Some(pod.to_string()),
                by: None,
                detail: Some("it was stuck on another revision of its StatefulSet".into()),
            };
            let uid = self.cluster.pods.get(&pod)?.report().uid.clone();
            self.agenda.emit(Effect::DeletePod { pod, uid, change });
            self.agenda.touch_at(again_at, Subject::Object(id.clone()));
        }
        Some(())
    }

    pub(super) fn note_crash(&mut self, id: &ObjectId) -> Option<()> {
        let pod = self.cluster.pods.get(id)?;
        // A Job may retry, and is healthy only once it has succeeded.
        let workload = Some(&pod.report().workload).filter(|it| !it.kind().is_job())?;
        let wanted = self.table.wanted(workload)?;
        if let Some(time) = pod.recovers_at(self.agenda.now().instant) {
            self.agenda
                .touch_at(time, Subject::Object(workload.clone()));
        }
        let story = format!(
            "{workload}: {}",
            pod.describe_trouble(wanted.object.sensitive)?
        );
        let clock = health_clock(&self.view(), &wanted.stack);
        let rollout = self.stacks.rollouts.get_mut(&wanted.stack)?;
        rollout.note_crash(story, clock, &mut self.agenda);
        Some(())
    }

    fn review_health(&mut self, name: &StackName) {
        let clock = health_clock(&self.view(), name);
        let health = stack_health(&self.view(), name);
        let Some(rollout) = self.stacks.rollouts.get_mut(name) else {
            return;
        };
        let Some(failed) = rollout.review_health(health, clock, &mut self.agenda) else {
            return;
        };
        let cause = first_problem(&self.view(), name);
        if let Some(rollout) = self.stacks.rollouts.get_mut(name) {
            rollout.roll_back_unhealthy(failed, cause, &mut self.agenda);
        }
    }
}

/// Removals.
impl Planner {
    fn follow_removal(&mut self, id: &ObjectId) {
        let Some(entry) = self.table.get(id) else {
            return;
        };
        match entry.wanted().map(|wanted| wanted.object.annotations.mode) {
            Some(Mode::Ignore) if entry.live().is_some() => {
                self.record.removals.ignored.insert(id.clone());
            }
            Some(Mode::Enforce | Mode::CreateOnly) => {
                self.record.removals.ignored.remove(id);
            }
            Some(Mode::Ignore) | None => {}
        }
        for (removal, sighting) in removals::sightings(&self.view(), id, entry) {
            self.pruner.follow(removal, sighting, &mut self.agenda);
        }
    }

    /// Remembers the covers that are there, and follows those that were there and are not.
    pub(super) fn follow_covers(&mut self) {
        let present = removals::covers_to_remember(&self.view());
        self.record.removals.covers.extend(present);
        for (removal, sighting) in removals::cover_sightings(&self.view()) {
            let is_lost = matches!(sighting, Sighting::Stands { .. });
            if let Removal::Cover(name) = &removal
                && self.pruner.stands(&removal) != is_lost
            {
                self.agenda.touch_stack(name);
            }
            self.pruner.follow(removal, sighting, &mut self.agenda);
        }
    }

    fn review_removals(&mut self) {
        if self.view().knows_everything() && !self.conditions.options().preview {
            self.forget_unwanted();
        }
        if !self.conditions.options().windows.is_empty() && self.pruner.orphans().next().is_some() {
            self.stacks.admissions.wait(
                Subject::Removals,
                self.conditions.time_zone(),
                &mut self.agenda,
            );
        }
        let facts = prune_facts::facts(&self.view());
        let situation =
            prune_facts::situation(&self.view(), &self.conditions.options().prune, &facts);
        let lifted = self.pruner.review(
            facts,
            &situation,
            &mut self.record.removals.losses,
            &mut self.agenda,
        );
        let is_surveyed = situation.is_surveyed;
        if self
            .pruner
            .start_finding_dependents(is_surveyed, &mut self.agenda)
        {
            let query = owners::query(&self.view());
            self.agenda.emit(Effect::FindDependents(query));
        }
        for removal in lifted {
            self.lift(removal);
        }
    }

    /// Lets the lower directory take over.
    fn lift(&mut self, removal: Removal) {
        self.agenda.touch(Subject::Removals);
        match &removal {
            Removal::Object(id) | Removal::Override(id) => self.agenda.touch_object(id),
            Removal::Cover(name) => {
                self.record.removals.covers.remove(name);
                self.desired.lift_cover(name, &mut self.agenda);
                self.pruner
                    .follow(removal, Sighting::Ended(End::Gone), &mut self.agenda);
                self.follow_covers();
            }
        }
    }

    /// Drops what is remembered of objects that are neither wanted nor live.
    fn forget_unwanted(&mut self) {
        self.releaser().forget_uninstalled();
        let undeclared = removals::undeclared_runs(&self.view());
        let delay = self.conditions.options().prune.delay;
        for id in self
            .pruner
            .expired_runs(undeclared, delay, &mut self.agenda)
        {
            self.record.runs.remove(&id);
        }
        if !self.record.disputed.is_empty() {
            let undeclared = removals::undeclared_objects(&self.view());
            self.record.disputed.retain(|key| undeclared.contains(key));
        }
        self.record
            .removals
            .ignored
            .retain(|id| self.table.get(id).and_then(Entry::live).is_some());
        self.table.forget_unaccounted();
    }
}

/// Requests.
impl Planner {
    /// The next request to start, if there is room. Each must be answered with [`Planner::finish`].
    pub fn next_action(&mut self) -> Option<Action> {
        self.settle();
        if !self.conditions.may_write() {
            return None;
        }
        let action = self.next_in_line();
        match &action {
            Some(action) => self
                .scheduler
                .request_started(&action.stack, self.agenda.now().instant),
            None => self.scheduler.wait_for_a_place(&mut self.agenda),
        }
        action
    }

    fn next_in_line(&mut self) -> Option<Action> {
        if !self.scheduler.has_room(self.agenda.now().instant) {
            return None;
        }
        self.next_urgent()
            .or_else(|| self.next_deletion())
            .or_else(|| self.next_in_rotation())
    }

    fn enqueue(&mut self, id: &ObjectId, stack: &StackName) {
        match self.table.get_mut(id).and_then(Entry::enter_queue) {
            Some(Queue::Urgent) => self.scheduler.push_urgent(id),
            Some(Queue::Stack) => self.scheduler.push(stack, id),
            None => {}
        }
    }

    fn next_urgent(&mut self) -> Option<Action> {
        loop {
            let id = self.scheduler.next_urgent()?;
            if let Some(action) = self.start_write(&id) {
                return Some(action);
            }
        }
    }

    fn next_deletion(&mut self) -> Option<Action> {
        if self.scheduler.is_crowded() {
            return None;
        }
        let can_start = |id: &ObjectId| {
            let is_orphan = |entry: &Entry| {
                !entry.is_claimed() && !entry.is_in_flight() && entry.live().is_some()
            };
            self.table.get(id).is_some_and(is_orphan)
                && self.cluster.kinds.resource(id.kind()).is_some()
        };
        let id = self.pruner.next_deletion(can_start, &mut self.agenda)?;
        let resource = self.cluster.kinds.resource(id.kind())?.clone();
        let entry = self.table.get_mut(&id)?;
        entry.start_request();
        let live = entry.live()?;
        Some(Action {
            id,
            stack: live.stack.clone(),
            resource,
            work: Work::Delete {
                uid: live.uid.clone(),
            },
        })
    }

    fn next_in_rotation(&mut self) -> Option<Action> {
        loop {
            let stack = self.scheduler.next_stack(self.agenda.now().instant)?;
            if let Some(action) = self
                .next_dry_run(&stack)
                .or_else(|| self.releaser().next_hook_request(&stack))
                .or_else(|| self.next_write(&stack))
            {
                self.scheduler.give_turn(&stack);
                return Some(action);
            }
        }
    }

    fn next_dry_run(&mut self, stack: &StackName) -> Option<Action> {
        while !self.conditions.is_paused(stack) {
            let dry_run = self.stacks.rollouts.get(stack)?.dry_run()?;
            let object = dry_run.peek()?;
            if self.cluster.kinds.state(object.kind()).is_pending() {
                self.agenda.wait_for(
                    Need::Kind(object.kind().clone()),
                    Subject::Stack(stack.clone()),
                );
                break;
            }
            let action = write::dry_run_write(&self.view(), stack, object, dry_run.digest());
            let dry_run = self.stacks.rollouts.get_mut(stack)?.dry_run_mut()?;
            if action.is_some() {
                dry_run.note_sent();
                return action;
            }
            // Its kind is not served, which may pass and is no reason to refuse the revision.
            dry_run.skip();
            self.agenda.touch_stack(stack);
        }
        None
    }

    fn next_write(&mut self, stack: &StackName) -> Option<Action> {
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
