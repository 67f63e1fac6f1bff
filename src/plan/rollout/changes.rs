//! Takes a stack through its gates, as this folder's judgements say, and hands out its dry runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::gates::{self, DryRunPlan, Passage};
use super::permits::{self, Relief};
use super::{DryRunState, Gate, ImageRequest, StackSummary, note_images};
use crate::object::{Checksum, Object};
use crate::plan::action::{Action, Outcome, Write};
use crate::plan::agenda::{Need, Subject};
use crate::plan::objects::write;
use crate::plan::planner::Planner;
use crate::plan::release::hooks;
use crate::stack::{Revision, StackName};

/// Readings and stored revisions.
impl Planner {
    pub(in crate::plan) fn add_rollout(&mut self, name: &StackName, path: &str) {
        let view = self.view();
        let is_dormant = self.rollouts.is_dormant(name);
        // What an earlier run knew, and is there at the start, has not just arrived.
        let has_arrived = self.desired.has_read_files() || !is_dormant;
        let was_pruned = is_dormant
            && self.desired.has_read_files()
            && view.has_surveyed()
            && self.pruner.orphans().all(|(_, stack)| stack != name);
        self.note_activity(path, has_arrived.then_some(name));
        if was_pruned {
            self.rollouts.add_afresh(name, self.agenda.now().wall);
        } else {
            self.rollouts.add(name, self.agenda.now().wall);
        }
    }

    pub(in crate::plan) fn note_reading(&mut self, name: &StackName) {
        let is_gated = !self.view().windows_of(name).is_empty();
        if let Some(declared) = self.desired.stack(name) {
            self.window_passes.note_reading(name, declared, is_gated);
        }
    }

    /// Lets the files as they are now go out, whatever the windows say.
    pub(in crate::plan) fn skip_windows(&mut self) {
        for (name, declared) in self.desired.stacks() {
            self.window_passes.grant_revision(name, declared);
        }
        let removed = self.pruner.orphans().map(|(_, stack)| stack.clone());
        self.window_passes.grant_removals(removed.collect());
        self.agenda.wake(&Need::Minute);
    }

    pub(in crate::plan) fn loaded(
        &mut self,
        name: &StackName,
        number: u32,
        revision: Option<Revision>,
    ) {
        if let Some((declared, rollout)) = self.desired.stack(name).zip(self.rollouts.get_mut(name))
        {
            rollout.loaded(number, revision, declared, &mut self.agenda);
        }
    }

    /// Notes the images that each stack's kept revisions name. What it says of a stack that is gone stays.
    pub fn note_images(&self, named: &mut BTreeMap<StackName, BTreeMap<u32, BTreeSet<String>>>) {
        for (name, declared) in self.desired.stacks() {
            let Some(rollout) = self.rollouts.get(name) else {
                continue;
            };
            let mut images = named.remove(name).unwrap_or_default();
            note_images(&mut images, rollout, declared.files.as_deref());
            if !images.is_empty() {
                named.insert(name.clone(), images);
            }
        }
    }

    /// What each stack's new revision needs. The answer to each is `Input::Images`, again on every change.
    pub fn image_requests(&self) -> impl Iterator<Item = (&StackName, &ImageRequest)> {
        self.rollouts.images.requests()
    }

    /// The Secrets and ServiceAccounts in the files of all stacks.
    pub fn declared_logins(&self) -> Vec<Arc<Object>> {
        let files = self.desired.stacks().flat_map(|(_, it)| &it.files);
        let objects = files.flat_map(|files| &files.objects);
        objects
            .filter(|it| matches!(it.kind().pair(), ("", "Secret" | "ServiceAccount")))
            .cloned()
            .collect()
    }

    /// Forgets the stacks that are gone and left no object behind. If there were any, returns the others.
    pub fn forget_finished_stacks(&mut self) -> Option<BTreeSet<StackName>> {
        if !self.rollouts.has_dormant() || !self.view().knows_everything() {
            return None;
        }
        let left_behind = self.pruner.removals().map(|(_, stack)| stack).collect();
        self.desired.keep_former(&left_behind);
        self.rollouts.forget_dormant(&left_behind, &mut self.agenda)
    }
}

/// Gates.
impl Planner {
    pub(in crate::plan) fn judge_stack(&mut self, name: &StackName) {
        let Some(gate) = self.pass_gates(name) else {
            return;
        };
        if gate == Gate::Window {
            let stack = Subject::Stack(name.clone());
            self.window_passes
                .wait(stack, self.conditions.time_zone(), &mut self.agenda);
        }
        if let Some(rollout) = self.rollouts.get_mut(name) {
            rollout.set_gate(gate, &mut self.agenda);
        }
        if gates::enforces_what_is_covered(&self.view(), name)
            && let Some(rollout) = self.rollouts.get_mut(name)
        {
            rollout.enforce_nothing();
        }
        self.follow_release(name);
        self.update_claims(name);
        self.advance_release(name);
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
        let rollout = self.rollouts.get_mut(name)?;
        if is_unchecked {
            rollout.enforce_unchecked(declared.files.clone());
            return Some(Gate::Open);
        }
        rollout.load_what_is_missing(declared, &mut self.agenda);
        self.update_claims(name);
        let request = gates::image_request(&self.view(), name);
        self.rollouts.images.set_request(name, request);
        if let Some(gate) = self.follow_render(name) {
            return Some(gate);
        }

        let (gate, files) = match gates::passage(
            &self.view(),
            name,
            self.desired.stack(name)?,
            self.rollouts.get(name)?,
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
            self.rollouts
                .get_mut(name)?
                .accept(&files, &mut self.agenda);
            self.rollouts.images.set_request(name, None);
            self.window_passes.end_install(name);
        }
        Some(gate)
    }

    fn pass_dry_run(&mut self, name: &StackName, digest: Checksum) -> Option<Gate> {
        let gate = match self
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
                DryRunPlan::Objects(objects) => {
                    self.rollouts.get_mut(name)?.start_dry_run(digest, objects)
                }
            },
        };
        self.scheduler.give_turn(name);
        Some(gate)
    }

    /// Decides the gate of a stack whose dry run has met denials and nothing else.
    fn answer_denials(&mut self, name: &StackName) -> Option<Gate> {
        let denied = self.rollouts.get(name)?.dry_run()?.denied();
        let permits = match permits::relief(&self.view(), name, denied) {
            Relief::Removal => return Some(Gate::Open),
            Relief::Permits(revision) => Some(revision),
            Relief::None => None,
        };
        let is_writing = self.table.tally(name).has_any_due();
        let dry_run = self.rollouts.get_mut(name)?.dry_run_mut()?;
        Some(dry_run.try_permits(permits, is_writing, name, &mut self.agenda))
    }

    /// Call it whenever a stack's files or its enforced revision may have changed.
    pub(in crate::plan) fn update_claims(&mut self, name: &StackName) {
        let content = self
            .view()
            .latest_revision(name)
            .map(|latest| latest.content);
        self.rollouts.set_content(name, content.unwrap_or_default());
        let enforced = self
            .rollouts
            .get(name)
            .and_then(|rollout| rollout.enforced());
        let files = self
            .desired
            .stack(name)
            .and_then(|declared| declared.files.as_ref());
        self.table
            .set_claims(name, enforced, files, &mut self.kinds, &mut self.agenda);
    }

    fn summarize(&mut self, name: &StackName) {
        let Some((declared, rollout)) = self.desired.stack(name).zip(self.rollouts.get(name))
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
        self.rollouts.set_summary(name, summary, &mut self.agenda);
    }
}

/// Requests.
impl Planner {
    pub(in crate::plan) fn next_dry_run(&mut self, stack: &StackName) -> Option<Action> {
        while !self.conditions.is_paused(stack) {
            let dry_run = self.rollouts.get(stack)?.dry_run()?;
            let object = dry_run.peek()?;
            if self.kinds.state(object.kind()).is_pending() {
                self.agenda.wait_for(
                    Need::Kind(object.kind().clone()),
                    Subject::Stack(stack.clone()),
                );
                break;
            }
            let action = write::dry_run_write(&self.view(), stack, object, dry_run.digest());
            let dry_run = self.rollouts.get_mut(stack)?.dry_run_mut()?;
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

    pub(in crate::plan) fn finish_dry_run(
        &mut self,
        action: &Action,
        write: &Write,
        digest: Checksum,
        outcome: &Outcome,
    ) {
        let dry_run = self
            .rollouts
            .get_mut(&action.stack)
            .and_then(|rollout| rollout.dry_run_mut());
        let Some(dry_run) = dry_run.filter(|dry_run| dry_run.digest() == digest) else {
            return;
        };
        if let Some(backoff) = dry_run.take_outcome(&action.id, &write.object, outcome) {
            self.scheduler.give_turn(&action.stack);
            self.scheduler.rest(backoff, &mut self.agenda);
        }
        self.agenda.touch_stack(&action.stack);
    }

    pub(in crate::plan) fn retry_denied_by(&mut self, deletion: &Action) {
        let denied: Vec<_> = permits::denied_by(&self.view(), &deletion.stack, &deletion.id)
            .cloned()
            .collect();
        for id in &denied {
            if let Some(entry) = self.table.get_mut(id) {
                entry.retry_afresh(self.agenda.now().instant);
            }
            self.agenda.touch_object(id);
        }
    }
}
