//! What `pause`, `resume`, `rollback` and `history` ask of the planner.

use std::time::Duration;

use super::Rollout;
use crate::plan::error::CommandError;
use crate::plan::planner::Planner;
use crate::stack::StackName;

impl Planner {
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

    /// Returns the revision that is being loaded. Ask for [`Self::rollback_result`] once that is over.
    pub fn start_rollback(
        &mut self,
        name: &StackName,
        asked: Option<u32>,
    ) -> Result<u32, CommandError> {
        match self.rollouts.get_mut(name) {
            Some(rollout) => rollout.request_rollback(asked, &mut self.agenda),
            None => Err(self.view().no_such_stack(name)),
        }
    }

    pub fn is_loading(&self, name: &StackName) -> bool {
        self.rollouts.get(name).is_some_and(Rollout::is_loading)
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
        self.rollouts
            .get(name)
            .ok_or_else(|| self.view().no_such_stack(name))
    }
}
