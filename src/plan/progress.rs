//! How far the planner has come, as the loop asks between turns.

use super::stack::{Gate, Unread};
use super::{Access, Planner};
use crate::object::Checksum;
use crate::status::Summary;

impl Planner {
    /// Equal on nodes with equal files.
    pub fn files_checksum(&self) -> Checksum {
        Checksum::of(self.files)
    }

    /// Everything that can be done without waiting has been tried.
    pub fn is_quiet(&self) -> bool {
        self.has_read_files
            && self.has_surveyed()
            && (self.access != Access::Write || (self.totals.working == 0 && self.queue.is_idle()))
    }

    pub fn has_read_files(&self) -> bool {
        self.has_read_files
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub fn may_write_now(&self) -> bool {
        self.access == Access::Write
    }

    pub fn is_waiting_for_answers(&self) -> bool {
        self.queue.running > 0
    }

    pub fn knows_autoscalers(&self) -> bool {
        self.autoscalers.live.is_some()
    }

    /// A chart may be waiting for the cluster before it is rendered.
    pub fn awaits_cluster(&self) -> bool {
        self.stacks
            .values()
            .any(|stack| matches!(stack.unread, Some(Unread::Pending { .. })))
    }

    pub fn is_deleting(&self) -> bool {
        !self.pruner.is_idle()
    }

    /// Whether something waits for a workload's health, which can rightly take minutes.
    pub fn awaits_health(&self) -> bool {
        self.stacks.values().any(|stack| match &stack.gate {
            Gate::DependsOn(other) => self
                .stacks
                .get(other)
                .is_some_and(|other| other.standing.converged),
            _ => stack.tally.gated > 0 && stack.tally.failed == 0,
        })
    }

    pub fn has_obstacles(&self) -> bool {
        self.stacks
            .iter()
            .any(|(name, stack)| stack.tally.waiting > 0 && !self.is_paused(name))
    }

    /// Cheap enough for every turn of the loop. `tried` and `reachable` are the loop's to fill in.
    pub fn summary(&self) -> Summary {
        let converged = self.totals.unconverged == 0 && self.has_read_everything();
        Summary {
            converged,
            healthy: converged && self.totals.unhealthy == 0,
            objects: self.totals.objects,
            applied: self.totals.done,
            failed_stacks: self.totals.failed,
            held: self.pruner.held_count(),
            ..Summary::default()
        }
    }
}
