//! What the loop asks between turns.

use std::collections::BTreeSet;

use super::conditions::Access;
use super::desired::Unread;
use super::effect::Collection;
use super::health::Listing;
use super::memory::{OnProbation, Overrides, Rejected};
use super::notices::notices;
use super::objects::status::hand_edits;
use super::planner::Planner;
use super::prune::status::pending_deletions;
use super::record::Record;
use super::release::{Standing, hooks};
use super::rollout::status::{source_statuses, stack_statuses};
use super::rollout::{Gate, Rollout, permits};
use crate::object::Checksum;
use crate::stack::{SourceRevision, StackName};
use crate::status::{Status, Summary};

/// How far it has come.
impl Planner {
    /// Cheap enough for every turn of the loop. `tried` and `reachable` are the loop's to fill in.
    pub fn summary(&self) -> Summary {
        let totals = self.rollouts.totals();
        let converged = totals.unconverged == 0 && self.view().has_read_everything();
        Summary {
            converged,
            healthy: converged && totals.unhealthy == 0,
            running: totals.not_running == 0 && self.view().knows_every_stack(),
            objects: self.table.claimed_count(),
            applied: self.table.done_count(),
            failed_stacks: totals.failed,
            held: self.pruner.held_count(),
            edits: self.desired.edits(),
            ..Summary::default()
        }
    }

    pub fn sources(&self) -> &[SourceRevision] {
        &self.desired.inputs().sources
    }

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
            sources: source_statuses(&view),
            paused: self.conditions.pauses().of_all().cloned(),
            stacks: stack_statuses(&view),
            held: self
                .pruner
                .removals()
                .filter_map(|(removal, _)| self.pruner.held(removal))
                .collect(),
            pending: pending_deletions(&view),
            hand_edits: hand_edits(&view),
            notices: notices(&view, self.scheduler.throttled_since()),
            ..Status::default()
        }
    }

    /// Everything that can be done without waiting has been tried.
    pub fn is_quiet(&self) -> bool {
        let is_working = self.rollouts.totals().working > 0 || !self.scheduler.is_idle();
        self.has_read_files()
            && self.has_surveyed()
            && !self.awaits_pods()
            && !self.pruner.dependents().is_incomplete()
            && !(self.may_write_now() && is_working)
    }

    /// Workloads cannot be judged until the first lists of pods and nodes are in.
    fn awaits_pods(&self) -> bool {
        let listings = [self.pods.listing(), self.nodes.listing()];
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
            if let Some(Gate::DependsOn(other)) = self.rollouts.get(name).map(Rollout::gate) {
                return self.rollouts.summary(other).converged;
            }
            let tally = self.table.tally(name);
            match hooks::next_step(&self.view(), name).standing() {
                Standing::Running | Standing::Finishing => true,
                Standing::Failed => false,
                Standing::Blocked if hooks::has_obstacle(&self.view(), name) => false,
                _ => tally.gated > 0 && tally.failed + tally.failed_jobs == 0,
            }
        })
    }

    pub fn has_obstacles(&self) -> bool {
        self.desired.stacks().any(|(name, _)| {
            let tally = self.table.tally(name);
            let may_pass = tally.waiting > 0
                || hooks::has_obstacle(&self.view(), name)
                || (tally.failed > 0 && permits::has_fresh_denial(&self.view(), name));
            may_pass && !self.conditions.is_paused(name)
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
            rolled_back: self.rollouts.rollbacks(),
        }
    }

    pub fn on_probation(&self) -> OnProbation {
        self.rollouts.on_probation()
    }

    pub fn uninstalled(&self) -> &BTreeSet<StackName> {
        self.window_passes.uninstalled()
    }

    pub fn rejected(&self) -> Rejected {
        self.rollouts.rejected()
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
        self.rollouts.files_checksum()
    }

    /// The baselines, as `Baseline::decode` reads them.
    pub fn encode_baselines(&self) -> Vec<u8> {
        // The next run would take a partial list for all that was ever applied.
        if self.table.unaccounted_count().is_none() && self.kinds.first_unseen().is_some() {
            return Vec::new();
        }
        self.table.encode_baselines()
    }
}
