//! What `trueup prune` asks of the planner, and how far the deletions have come.

use super::{Removal, removals};
use crate::object::ObjectId;
use crate::plan::error::CommandError;
use crate::plan::planner::Planner;
use crate::status::Held;

impl Planner {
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
    pub fn approve(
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
            && self.kinds.resource(id.kind()).is_some()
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
