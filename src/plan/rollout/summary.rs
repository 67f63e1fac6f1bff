//! What other stacks, the pruner and the status need to know about a stack, and the sums of that.

use super::Gate;
use super::revisions::Rollout;
use crate::plan::desired::{Declaration, Unread};
use crate::plan::release::Standing;
use crate::plan::table::Tally;
use crate::status::StackState;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackSummary {
    pub state: StackState,
    pub converged: bool,
    /// As far as its revision can be blamed. Unserved objects do not count here.
    pub healthy: bool,
    pub has_unserved: bool,
    /// What is enforced works, whatever has become of newer files.
    pub running: bool,
    /// Work is under way that needs nobody's help.
    pub working: bool,
    /// Its files could not be read, so any object may be in them.
    pub unread: bool,
    /// Stacks that depend on it may go ahead.
    pub dependable: bool,
}

/// How many stacks are in each condition.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub unconverged: usize,
    pub unhealthy: usize,
    pub not_running: usize,
    pub failed: usize,
    pub working: usize,
    pub unread: usize,
}

impl StackSummary {
    /// The summary of a stack that is neither paused nor in a conflict.
    pub fn of(declared: &Declaration, rollout: &Rollout, tally: &Tally) -> Self {
        let gate = rollout.gate();
        let is_being_read = matches!(declared.unread, Some(Unread::Working(_)));
        let has_failed = matches!(declared.unread, Some(Unread::Failed(_)))
            || declared.order_error.is_some()
            || matches!(gate, Gate::Refused | Gate::ImagesRefused)
            || tally.failed + tally.failed_jobs > 0;
        let is_waiting = tally.waiting + tally.gated > 0
            || matches!(
                gate,
                Gate::DependsOn(_) | Gate::Covered | Gate::Window | Gate::Images
            )
            || matches!(declared.unread, Some(Unread::Waiting(_)));
        let is_applied = tally.done == tally.objects;
        let is_ready = is_applied && tally.ready == tally.with_health;
        let converged =
            is_applied && !has_failed && declared.unread.is_none() && *gate == Gate::Open;
        let state = if has_failed {
            StackState::Failed
        } else if *gate == Gate::RolledBack {
            StackState::RolledBack
        } else if is_waiting {
            StackState::Waiting
        } else if converged && is_ready && tally.unserved == 0 {
            StackState::Ready
        } else {
            StackState::Progressing
        };
        let healthy = is_ready && rollout.enforced().is_some();
        let is_about_to_change =
            is_being_read || matches!(gate, Gate::Checking | Gate::DependsOn(_) | Gate::Images);
        let is_starting =
            rollout.enforced().is_none() && (is_being_read || *gate == Gate::Checking);
        Self {
            state,
            converged,
            healthy,
            has_unserved: tally.unserved > 0,
            running: tally.down == 0 && !is_starting,
            working: is_being_read || *gate == Gate::Checking || tally.has_any_due(),
            unread: declared.unread.is_some() || rollout.is_loading(),
            // A broken stack whose last good revision runs blocks no other.
            dependable: healthy && !is_about_to_change,
        }
    }

    /// A chart is neither ready nor of use to others until its hooks have run.
    pub fn in_release(self, standing: Standing) -> Self {
        let state = match (standing, self.state) {
            (Standing::Done, _) => return self,
            (Standing::Failed, _) => StackState::Failed,
            (Standing::Blocked, StackState::Ready) => StackState::Waiting,
            (_, StackState::Ready) => StackState::Progressing,
            (_, state) => state,
        };
        Self {
            state,
            converged: self.converged && standing == Standing::Finishing,
            healthy: false,
            working: self.working || standing == Standing::Busy,
            dependable: false,
            ..self
        }
    }

    /// Another stack of its layer declares one of its objects differently.
    pub fn in_conflict(self) -> Self {
        Self {
            state: StackState::Failed,
            converged: false,
            ..self
        }
    }

    pub fn paused(self) -> Self {
        Self {
            state: StackState::Paused,
            ..self
        }
    }
}

impl Totals {
    /// Adds (`step` 1) or removes (-1) a stack.
    pub(super) fn count(&mut self, summary: &StackSummary, step: isize) {
        let counters = [
            (&mut self.unconverged, !summary.converged),
            (
                &mut self.unhealthy,
                !summary.healthy || summary.has_unserved,
            ),
            (&mut self.not_running, !summary.running),
            (&mut self.failed, summary.state == StackState::Failed),
            (&mut self.working, summary.working),
            (&mut self.unread, summary.unread),
        ];
        for (counter, applies) in counters {
            if applies {
                *counter = counter.saturating_add_signed(step);
            }
        }
    }
}
