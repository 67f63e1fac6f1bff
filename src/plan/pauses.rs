//! `trueup pause`: no writes to one stack, or to any, until a time or until `trueup resume`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::agenda::{Agenda, Subject};
use super::effect::Effect;
use crate::stack::StackName;
use crate::status::Pause;

/// Keyed by stack, and by `None` for the pause of all stacks.
#[derive(Default)]
pub struct Pauses(BTreeMap<Option<StackName>, Timed>);

struct Timed {
    pause: Pause,
    /// `pause.until` on the monotonic clock, which setting the time does not move.
    end: Option<Instant>,
}

impl Pauses {
    /// After a restart only the wall clock knows how much is left, but it can never lengthen a pause.
    pub fn restore(
        all: Option<Pause>,
        by_stack: BTreeMap<StackName, Pause>,
        agenda: &mut Agenda,
    ) -> Self {
        let of_stacks = by_stack
            .into_iter()
            .map(|(name, pause)| (Some(name), pause));
        let mut pauses = Self::default();
        for (stack, pause) in of_stacks.chain(all.map(|pause| (None, pause))) {
            let now = agenda.now().wall.max(pause.since);
            let left = pause
                .until
                .map(|until| Duration::from_secs(until.0.saturating_sub(now.0)));
            pauses.insert(stack, pause, left, agenda);
        }
        pauses
    }

    pub fn of_all(&self) -> Option<&Pause> {
        self.0.get(&None).map(|timed| &timed.pause)
    }

    /// The stack's own pause, else that of all stacks.
    pub fn of(&self, stack: &StackName) -> Option<&Pause> {
        if self.0.is_empty() {
            return None;
        }
        let own = self.0.get(&Some(stack.clone()));
        own.map(|timed| &timed.pause).or(self.of_all())
    }

    pub fn by_stack(&self) -> BTreeMap<StackName, Pause> {
        let named = self
            .0
            .iter()
            .filter_map(|(stack, timed)| Some((stack.clone()?, timed.pause.clone())));
        named.collect()
    }

    pub fn start(
        &mut self,
        stack: Option<StackName>,
        span: Option<Duration>,
        reason: Option<String>,
        agenda: &mut Agenda,
    ) {
        let since = agenda.now().wall;
        let until = span.map(|span| since.after(span));
        self.insert(
            stack,
            Pause {
                since,
                until,
                reason,
            },
            span,
            agenda,
        );
        announce_change(agenda);
    }

    /// Ends one stack's own pause, or every pause. Returns whether there was one.
    pub fn end(&mut self, stack: Option<&StackName>, agenda: &mut Agenda) -> bool {
        self.end_where(|paused, _| stack.is_none() || paused == stack, agenda)
    }

    /// Returns whether any has ended.
    pub fn end_expired(&mut self, agenda: &mut Agenda) -> bool {
        let now = agenda.now().instant;
        self.end_where(|_, timed| timed.end.is_some_and(|end| end <= now), agenda)
    }

    fn end_where(
        &mut self,
        ends: impl Fn(Option<&StackName>, &Timed) -> bool,
        agenda: &mut Agenda,
    ) -> bool {
        let before = self.0.len();
        self.0.retain(|stack, timed| !ends(stack.as_ref(), timed));
        let any_ended = self.0.len() < before;
        if any_ended {
            announce_change(agenda);
        }
        any_ended
    }

    fn insert(
        &mut self,
        stack: Option<StackName>,
        pause: Pause,
        span: Option<Duration>,
        agenda: &mut Agenda,
    ) {
        let end = span.and_then(|span| agenda.now().instant.checked_add(span));
        if let Some(end) = end {
            agenda.touch_at(end, Subject::Clock);
        }
        self.0.insert(stack, Timed { pause, end });
    }
}

fn announce_change(agenda: &mut Agenda) {
    agenda.emit(Effect::SaveOverrides);
    agenda.touch(Subject::Everything);
}
