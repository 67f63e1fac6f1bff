//! How far a pass has come: the one definition of "done" for the status, `sync` and `apply`.

use crate::plan::Planner;

/// The stages of a pass, in order. Callers differ only in the last stage that they wait for.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum PassStage {
    /// Until every write that need not wait has been tried. The status then says `tried`.
    Apply,
    /// While deletes are queued or under way. `sync` answers after this.
    Delete,
    /// While a removal waits for `prune.delay` or for a fresh reading of the files.
    Prune,
    /// While a wave or `dependsOn` waits for a workload's health, which can rightly take minutes.
    Health,
    /// While something fails that may pass, such as a webhook or the apiserver, or the watch lags behind a write.
    /// `apply` waits for this too, but not for long.
    Retry,
}

/// The pass at one moment.
pub struct Pass<'a> {
    pub planner: &'a Planner,
    pub reachable: bool,
    pub converged: bool,
    /// The record, the autoscalers or an attached cluster cannot be read, so nothing can be tried.
    pub blocked: bool,
    pub writing_record: bool,
}

impl Pass<'_> {
    /// Whether `last` and every stage before it are over.
    pub fn is_past(&self, last: PassStage) -> bool {
        use PassStage::{Apply, Delete, Health, Prune, Retry};
        // Stages after `last` are not looked at: the later ones cost time for each stack.
        [Apply, Delete, Prune, Health, Retry]
            .into_iter()
            .take_while(|stage| *stage <= last)
            .all(|stage| !self.is_in(stage))
    }

    fn is_in(&self, stage: PassStage) -> bool {
        let planner = self.planner;
        match stage {
            PassStage::Apply => {
                let is_busy = !planner.is_quiet() || self.writing_record;
                !planner.has_read_files() || (is_busy && !self.blocked)
            }
            PassStage::Delete => planner.may_write_now() && planner.is_deleting(),
            PassStage::Prune => planner.may_write_now() && planner.has_removals_ahead(),
            PassStage::Health => !self.converged && planner.awaits_health(),
            PassStage::Retry if self.converged => planner.awaits_watch(),
            PassStage::Retry => {
                !self.reachable || planner.has_obstacles() || planner.awaits_cluster()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Input, Memory, Options};
    use crate::status::Now;

    #[test]
    fn with_the_cluster_down_a_pass_is_tried_once_the_files_are_read_but_is_not_over() {
        let mut planner = Planner::new(Options::default(), Memory::default(), Now::read());
        let is_past = |planner: &Planner, blocked| {
            let pass = Pass {
                planner,
                reachable: false,
                converged: false,
                blocked,
                writing_record: false,
            };
            [PassStage::Apply, PassStage::Health, PassStage::Retry].map(|stage| pass.is_past(stage))
        };
        assert_eq!(is_past(&planner, true), [false, false, false]);
        planner.take(Input::Sources(Vec::new()));
        planner.settle();
        assert_eq!(is_past(&planner, true), [true, true, false]);
        // An embedded apiserver that is still starting.
        assert_eq!(is_past(&planner, false), [false, false, false]);
    }
}
