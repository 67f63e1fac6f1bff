//! Pauses.

use std::time::Duration;

use super::{Effect, Planner, Subject};
use crate::object::StackName;
use crate::status::Pause;

impl Planner {
    /// Stops writes to one stack, or to all.
    pub fn pause(
        &mut self,
        stack: Option<StackName>,
        span: Option<Duration>,
        reason: Option<String>,
    ) -> Result<(), String> {
        if let Some(name) = stack
            .as_ref()
            .filter(|name| !self.stacks.contains_key(*name))
        {
            return Err(self.no_such_stack(name));
        }
        let pause = Pause {
            since: self.now.wall,
            until: span.map(|span| self.now.wall.after(span)),
            reason,
        };
        self.set_pause(stack.clone(), Some(pause));
        self.end_pause_after(stack, span);
        Ok(())
    }

    /// Ends one stack's pause, or every pause. Returns whether there was one.
    pub fn resume(&mut self, stack: Option<StackName>) -> Result<bool, String> {
        match stack {
            Some(name) if self.holds.all_paused.is_some() => Err(format!(
                "all stacks are paused, {name} with them; `trueup resume` ends that"
            )),
            Some(name) if !self.stacks.contains_key(&name) && !self.is_paused(&name) => {
                Err(self.no_such_stack(&name))
            }
            Some(name) => Ok(self.set_pause(Some(name), None)),
            None => {
                let paused: Vec<_> = self
                    .holds
                    .paused
                    .keys()
                    .cloned()
                    .map(Some)
                    .chain([None])
                    .collect();
                Ok(paused
                    .into_iter()
                    .fold(false, |any, stack| self.set_pause(stack, None) | any))
            }
        }
    }

    pub(super) fn is_paused(&self, stack: &StackName) -> bool {
        self.pause_of(stack).is_some()
    }

    pub(super) fn pause_of(&self, stack: &StackName) -> Option<&Pause> {
        self.holds
            .paused
            .get(stack)
            .or(self.holds.all_paused.as_ref())
    }

    pub(super) fn no_such_stack(&self, name: &str) -> String {
        let known = self
            .stacks
            .keys()
            .chain(self.pruner.removals().map(|(_, stack)| stack));
        let nearest = known.min_by_key(|known| strsim::levenshtein(known, name));
        match nearest.filter(|known| strsim::levenshtein(known, name) <= 2) {
            Some(nearest) => format!("there is no stack `{name}`; did you mean `{nearest}`?"),
            None => format!("there is no stack `{name}`; `trueup status --all` lists them"),
        }
    }

    /// After a restart only the wall clock knows how much is left, but it can never lengthen a pause.
    pub(super) fn time_stored_pauses(&mut self) {
        let own = self
            .holds
            .paused
            .iter()
            .map(|(name, pause)| (Some(name.clone()), pause));
        let left = |pause: &Pause| {
            pause
                .until
                .map(|until| until.0.saturating_sub(self.now.wall.max(pause.since).0))
        };
        let all = own.chain(self.holds.all_paused.iter().map(|pause| (None, pause)));
        for (stack, left) in all
            .map(|(stack, pause)| (stack, left(pause)))
            .collect::<Vec<_>>()
        {
            self.end_pause_after(stack, left.map(Duration::from_secs));
        }
    }

    pub(super) fn end_expired_pauses(&mut self) {
        let expired = self
            .pause_ends
            .iter()
            .filter(|(_, end)| **end <= self.now.instant);
        for stack in expired.map(|(stack, _)| stack.clone()).collect::<Vec<_>>() {
            self.set_pause(stack, None);
        }
    }

    fn end_pause_after(&mut self, stack: Option<StackName>, span: Option<Duration>) {
        if let Some(end) = span.and_then(|span| self.now.instant.checked_add(span)) {
            self.pause_ends.insert(stack, end);
            self.timers.insert((end, Subject::Pauses));
        }
    }

    fn set_pause(&mut self, stack: Option<StackName>, pause: Option<Pause>) -> bool {
        self.pause_ends.remove(&stack);
        let earlier = match (stack, pause) {
            (None, pause) => std::mem::replace(&mut self.holds.all_paused, pause),
            (Some(name), Some(pause)) => self.holds.paused.insert(name, pause),
            (Some(name), None) => self.holds.paused.remove(&name),
        };
        self.effects.push(Effect::SaveHolds);
        self.retry_everything();
        self.touch_all();
        earlier.is_some()
    }
}
