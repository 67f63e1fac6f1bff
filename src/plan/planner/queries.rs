//! What the loop asks between turns, and what users' commands ask.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Planner;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, ObjectId};
use crate::plan::conditions::Access;
use crate::plan::decide::hooks::{self, Step};
use crate::plan::decide::preview::{self, Intent};
use crate::plan::decide::{permits, phases, removals, renders};
use crate::plan::denial::Denial;
use crate::plan::desired::Unread;
use crate::plan::effect::Collection;
use crate::plan::error::CommandError;
use crate::plan::memory::{OnProbation, Overrides, Rejected};
use crate::plan::prune::Removal;
use crate::plan::record::Record;
use crate::plan::release::Standing;
use crate::plan::rollout::{Gate, Rollout, note_images};
use crate::plan::running::Listing;
use crate::plan::status;
use crate::stack::{Chart, ReleaseOrder, StackName};
use crate::status::{Held, ObjectStatus, Status, Summary};

/// How far it has come.
impl Planner {
    /// Cheap enough for every turn of the loop. `tried` and `reachable` are the loop's to fill in.
    pub fn summary(&self) -> Summary {
        let totals = self.stacks.rollouts.totals();
        let converged = totals.unconverged == 0 && self.view().has_read_everything();
        Summary {
            converged,
            healthy: converged && totals.unhealthy == 0,
            objects: self.table.claimed_count(),
            applied: self.table.done_count(),
            failed_stacks: totals.failed,
            held: self.pruner.held_count(),
            edits: self.desired.edits(),
            ..Summary::default()
        }
    }

    /// Everything that can be done without waiting has been tried.
    pub fn is_quiet(&self) -> bool {
        let is_working = self.stacks.rollouts.totals().working > 0 || !self.scheduler.is_idle();
        self.has_read_files()
            && self.has_surveyed()
            && !self.awaits_pods()
            && !self.pruner.dependents().is_incomplete()
            && !(self.may_write_now() && is_working)
    }

    /// Workloads cannot be judged until the first lists of pods and nodes are in.
    fn awaits_pods(&self) -> bool {
        let listings = [self.cluster.pods.listing(), self.cluster.nodes.listing()];
        self.conditions.is_followed(Collection::Pods) && listings.contains(&&Listing::Pending)
    }

    pub fn has_read_files(&self) -> bool {
        self.desired.has_read_files()
    }

    /// Every kind that matters has been listed, or has said why it cannot be.
    pub fn has_surveyed(&self) -> bool {
        self.view().has_surveyed()
    }

    pub fn stack_count(&self) -> usize {
        self.desired.stacks().len()
    }

    pub fn object_count(&self) -> usize {
        self.table.claimed_count()
    }

    pub fn may_read_now(&self) -> bool {
        self.conditions.access() != Access::None
    }

    pub fn may_write_now(&self) -> bool {
        self.conditions.may_write()
    }

    pub fn is_waiting_for_answers(&self) -> bool {
        self.scheduler.has_requests_in_flight()
    }

    pub fn knows_autoscalers(&self) -> bool {
        self.conditions.knows_autoscalers()
    }

    /// A chart may be waiting for the cluster before it is rendered.
    pub fn awaits_cluster(&self) -> bool {
        self.desired.stacks().any(|(_, declared)| {
            matches!(
                declared.unread,
                Some(Unread::Working(_) | Unread::Waiting(_))
            )
        })
    }

    /// Something was just written, and the watch has yet to tell its health.
    pub fn awaits_watch(&self) -> bool {
        let mut unready = self
            .table
            .notable()
            .filter_map(|id| self.table.get(id)?.live());
        unready.any(|live| live.awaits_watch)
    }

    /// Whether something waits for a workload's health, which can rightly take minutes.
    pub fn awaits_health(&self) -> bool {
        self.desired.stacks().any(|(name, _)| {
            if let Some(Gate::DependsOn(other)) = self.stacks.rollouts.get(name).map(Rollout::gate)
            {
                return self.stacks.rollouts.summary(other).converged;
            }
            let tally = self.table.tally(name);
            match hooks::next_step(&self.view(), name).standing() {
                Standing::Running | Standing::Finishing => true,
                Standing::Failed => false,
                Standing::Blocked if self.has_hook_obstacle(name) => false,
                _ => tally.gated > 0 && tally.failed + tally.failed_jobs == 0,
            }
        })
    }

    pub fn has_obstacles(&self) -> bool {
        self.desired.stacks().any(|(name, _)| {
            let tally = self.table.tally(name);
            let may_pass = tally.waiting > 0
                || self.has_hook_obstacle(name)
                || (tally.failed > 0 && permits::has_fresh_denial(&self.view(), name));
            may_pass && !self.conditions.is_paused(name)
        })
    }

    fn has_hook_obstacle(&self, name: &StackName) -> bool {
        let step = hooks::next_step(&self.view(), name);
        matches!(step, Step::Wait(wait) if wait.standing == Standing::Blocked && wait.problem.is_some())
    }

    pub fn is_deleting(&self) -> bool {
        !self.pruner.is_idle(&self.agenda)
    }

    /// Whether our delete of this orphan has been accepted, or it is gone.
    pub fn is_pruned(&self, id: &ObjectId) -> bool {
        self.table
            .get(id)
            .is_none_or(|entry| entry.live().is_none() || entry.is_leaving())
    }

    /// Whether an orphan that nothing holds is still to be tried.
    pub fn awaits_deletion(&self, id: &ObjectId) -> bool {
        self.pruner
            .is_under_way(&Removal::Object(id.clone()), &self.agenda)
            && !self.is_pruned(id)
            && self.cluster.kinds.resource(id.kind()).is_some()
            && self
                .table
                .get(id)
                .is_some_and(|entry| entry.retry().is_none())
    }

    /// Whether some removal will go ahead with nothing but time.
    pub fn has_removals_ahead(&self) -> bool {
        self.pruner
            .removals()
            .any(|(removal, _)| match removal.object() {
                Some(id) => self.awaits_deletion(id),
                None => {
                    self.pruner.stands(removal) && self.pruner.is_under_way(removal, &self.agenda)
                }
            })
    }
}

/// What the loop stores.
impl Planner {
    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn overrides(&self) -> Overrides {
        let pauses = self.conditions.pauses();
        Overrides {
            all_paused: pauses.of_all().cloned(),
            paused: pauses.by_stack(),
            rolled_back: self.stacks.rollouts.rollbacks(),
        }
    }

    pub fn on_probation(&self) -> OnProbation {
        self.stacks.rollouts.on_probation()
    }

    pub fn rejected(&self) -> Rejected {
        self.stacks.rollouts.rejected()
    }

    /// Equal on nodes that have the same files for their sensitive objects, and otherwise want the same objects.
    fn public_checksum(&self) -> Checksum {
        let view = self.view();
        let mut sum = self.desired.inputs().of_sensitive;
        for latest in self
            .desired
            .stacks()
            .filter_map(|(name, _)| view.latest_revision(name))
        {
            sum.include(&latest.public_content);
        }
        Checksum::of(sum)
    }

    /// Equal on nodes that want the same objects. It follows from secret values too, so it is never shown.
    pub fn files_checksum(&self) -> Checksum {
        self.stacks.rollouts.files_checksum()
    }

    /// As `Baseline::decode` reads them.
    pub fn encode_baselines(&self) -> Vec<u8> {
        // The next run would take a partial list for all that was ever applied.
        if self.table.unaccounted_count().is_none() && self.cluster.kinds.first_unseen().is_some() {
            return Vec::new();
        }
        self.table.encode_baselines()
    }

    /// Notes the images that each stack's kept revisions name. What it says of a stack that is gone stays.
    pub fn note_images(&self, named: &mut BTreeMap<StackName, BTreeMap<u32, BTreeSet<String>>>) {
        for (name, declared) in self.desired.stacks() {
            let Some(rollout) = self.stacks.rollouts.get(name) else {
                continue;
            };
            let mut images = named.remove(name).unwrap_or_default();
            note_images(&mut images, rollout, declared.files.as_deref());
            if !images.is_empty() {
                named.insert(name.clone(), images);
            }
        }
    }

    /// Forgets the stacks that are gone and left no object behind. If there were any, returns the others.
    pub fn forget_finished_stacks(&mut self) -> Option<BTreeSet<StackName>> {
        if !self.stacks.rollouts.has_dormant() || !self.view().knows_everything() {
            return None;
        }
        let left_behind = self.pruner.removals().map(|(_, stack)| stack).collect();
        self.desired.keep_former(&left_behind);
        self.stacks
            .rollouts
            .forget_dormant(&left_behind, &mut self.agenda)
    }
}

/// Commands.
impl Planner {
    /// The planner's part of the status.
    pub fn status(&mut self) -> Status {
        self.settle_fully();
        let summary = self.summary();
        let view = self.view();
        let inputs = self.desired.inputs();
        Status {
            converged: summary.converged,
            healthy: summary.healthy,
            objects: summary.objects,
            checksum: self.public_checksum(),
            inputs: inputs.checksum,
            sources: inputs.sources.iter().map(Into::into).collect(),
            paused: self.conditions.pauses().of_all().cloned(),
            stacks: status::stack_statuses(&view),
            held: self
                .pruner
                .removals()
                .filter_map(|(removal, _)| self.pruner.held(removal))
                .collect(),
            pending: status::pending_deletions(&view),
            hand_edits: status::hand_edits(&view),
            notices: status::notices(&view, self.scheduler.throttled_since()),
            ..Status::default()
        }
    }

    pub fn object_statuses(&self, target: &str) -> Result<Vec<ObjectStatus>, CommandError> {
        status::object_statuses(&self.view(), target)
    }

    /// Stops writes to one stack, or to all.
    pub fn pause(
        &mut self,
        stack: Option<StackName>,
        span: Option<Duration>,
        reason: Option<String>,
    ) -> Result<(), CommandError> {
        if let Some(name) = &stack {
            self.rollout(name)?;
        }
        self.conditions
            .pauses_mut()
            .start(stack, span, reason, &mut self.agenda);
        Ok(())
    }

    /// Ends one stack's pause, or every pause. Returns whether there was one.
    pub fn resume(&mut self, stack: Option<StackName>) -> Result<bool, CommandError> {
        if let Some(name) = &stack {
            if self.conditions.pauses().of_all().is_some() {
                return Err(CommandError::AllPaused(name.clone()));
            }
            // A stack can be removed while it is paused.
            if !self.conditions.is_paused(name) {
                self.rollout(name)?;
            }
        }
        let was_paused = self
            .conditions
            .pauses_mut()
            .end(stack.as_ref(), &mut self.agenda);
        self.retry_everything();
        Ok(was_paused)
    }

    /// Has the stack's program run again. For a chart that is an upgrade.
    pub fn render_again(&mut self, name: &StackName) -> Result<(), CommandError> {
        let view = self.view();
        if self.desired.stack(name).is_none() {
            return Err(view.no_such_stack(name));
        }
        let is_chart = phases::is_chart(&view, name);
        self.stacks
            .charts
            .render_again(name, is_chart, &mut self.agenda);
        Ok(())
    }

    /// The held removals that `target` names, or all.
    pub fn held_now(&mut self, target: Option<&str>) -> Result<Vec<Held>, CommandError> {
        self.settle_fully();
        let named = removals::named(&self.view(), target)?;
        Ok(named
            .iter()
            .filter_map(|removal| self.pruner.held(removal))
            .collect())
    }

    /// Approves the held removals that `target` names, as far as that may be. Returns the objects that will be
    /// deleted, and the names of what a lower directory will take over.
    pub fn release(
        &mut self,
        target: Option<&str>,
    ) -> Result<(Vec<ObjectId>, Vec<String>), CommandError> {
        self.settle_fully();
        let (named, power) = removals::approval(&self.view(), target)?;
        let (mut deletions, mut takeovers) = (Vec::new(), Vec::new());
        for removal in self.pruner.approve(&named, power, &mut self.agenda) {
            match removal {
                Removal::Object(id) => deletions.push(id),
                takeover => takeovers.push(takeover.to_string()),
            }
        }
        Ok((deletions, takeovers))
    }

    /// Returns the revision that is being loaded. Ask for [`Self::rollback_result`] once that is over.
    pub fn start_rollback(
        &mut self,
        name: &StackName,
        asked: Option<u32>,
    ) -> Result<u32, CommandError> {
        match self.stacks.rollouts.get_mut(name) {
            Some(rollout) => rollout.request_rollback(asked, &mut self.agenda),
            None => Err(self.view().no_such_stack(name)),
        }
    }

    pub fn is_loading(&self, name: &StackName) -> bool {
        self.stacks
            .rollouts
            .get(name)
            .is_some_and(Rollout::is_loading)
    }

    pub fn rollback_result(&self, name: &StackName, number: u32) -> Result<String, CommandError> {
        let rollout = self.rollout(name)?;
        if rollout.number() != number {
            return Err(CommandError::NoSuchRevision {
                stack: name.clone(),
                number,
            });
        }
        if self.conditions.is_paused(name) {
            let stack = match self.conditions.pauses().of_all() {
                Some(_) => String::new(),
                None => format!(" {name}"),
            };
            return Ok(format!(
                "stack {name} is paused, so nothing has changed yet; it goes to revision {number} after `trueup resume{stack}`"
            ));
        }
        Ok(match rollout.rolled_back_from() {
            Some(newest) => format!(
                "stack {name} is rolled back to revision {number}, until its files change or you run `trueup rollback {name} {newest}`"
            ),
            None => format!("stack {name} is at revision {number}, which its files declare"),
        })
    }

    pub fn enforced_revision(&self, name: &StackName) -> Result<u32, CommandError> {
        Ok(self.rollout(name)?.number())
    }

    fn rollout(&self, name: &StackName) -> Result<&Rollout, CommandError> {
        self.stacks
            .rollouts
            .get(name)
            .ok_or_else(|| self.view().no_such_stack(name))
    }
}

/// Previews.
impl Planner {
    /// Has the recorded kinds listed before any file is read.
    pub fn begin_survey(&mut self) {
        self.review_kinds();
    }

    /// Once the cluster has been surveyed: the order that a stack's chart would get.
    pub fn render_orders(
        &self,
    ) -> impl Fn(&StackName, &Chart) -> ReleaseOrder + Send + Sync + use<> {
        renders::orders(&self.view())
    }

    /// Every error that can be found with no cluster.
    pub fn source_errors(&self) -> Vec<(StackName, Diagnostic)> {
        preview::source_errors(&self.view())
    }

    /// False if its files have an error, or are not all there yet.
    pub fn has_read_stack(&self, name: &StackName) -> bool {
        let declared = self.desired.stack(name);
        declared.is_none_or(|declared| declared.unread.is_none())
    }

    /// What a pass would do, to one stack or to all.
    pub fn intents(
        &mut self,
        only: Option<&str>,
    ) -> Result<Vec<(ObjectId, StackName, Intent)>, CommandError> {
        self.settle_fully();
        let view = self.view();
        let mut intents = preview::intents(&view);
        if let Some(only) = only {
            if !view.is_known_stack(only) {
                return Err(view.no_such_stack(only));
            }
            intents.retain(|(_, stack, _)| **stack == *only);
        }
        Ok(intents)
    }

    /// For a preview: whether the same pass may lift this denial of the object.
    pub fn pass_may_lift(&self, id: &ObjectId, denial: &Denial) -> bool {
        permits::pass_may_lift(&self.view(), id, denial)
    }

    /// Whether the same pass would first create or change the Namespace or CRD of this object.
    pub fn prerequisite_comes_first(&self, id: &ObjectId) -> bool {
        preview::prerequisite_comes_first(&self.view(), id)
    }
}

#[cfg(test)]
impl Planner {
    /// Checks every running count against a recount.
    pub(in crate::plan) fn assert_counts(&self) {
        self.table.assert_counts(&self.cluster.kinds);
        self.stacks.rollouts.assert_counts();
        let view = self.view();
        let mut content = Checksum::default();
        for latest in self
            .desired
            .stacks()
            .filter_map(|(name, _)| view.latest_revision(name))
        {
            content.include(&latest.content);
        }
        assert_eq!(self.files_checksum(), Checksum::of(content));
    }

    pub(in crate::plan) fn touch_everything(&mut self) {
        self.agenda.touch(crate::plan::agenda::Subject::Everything);
    }
}
