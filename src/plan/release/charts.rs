//! What is known of each chart while this process runs: its order, its enforced output, and its requests.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::{ReleaseProgress, Releases};
use crate::object::ObjectId;
use crate::plan::action::{Failure, FailureKind};
use crate::plan::agenda::Agenda;
use crate::plan::effect::Effect;
use crate::plan::table::{Retry, Streak};
use crate::stack::{Release, ReleaseOrder, RenderOrder, Revision, StackName};

#[derive(Default)]
pub struct Charts {
    stacks: HashMap<StackName, ChartState>,
    /// The releases as the cluster's record has them.
    stored: Releases,
    /// The hooks whose create or delete has yet to be answered.
    in_flight: HashSet<ObjectId>,
    last_serial: u64,
}

#[derive(Default)]
pub struct ChartState {
    order: Option<SentOrder>,
    /// Whether `sync --render` has asked for an upgrade.
    is_upgrade_asked: bool,
    enforced: Option<Enforced>,
    /// When the ordinary objects were first seen applied, from which post hooks wait for health.
    applied_at: Option<Instant>,
    /// The backoff of the request that failed last.
    retry: Option<Retry>,
    /// The hook whose start is in the record, although this process knows that it has not been created.
    announced: Option<ObjectId>,
    /// How often each hook was created, in case something keeps deleting it.
    creations: HashMap<ObjectId, Streak>,
}

pub struct SentOrder {
    pub serial: u64,
    /// What the record said that the next revision is. The answer is void if that has changed.
    pub recorded_next: Option<u32>,
}

/// The chart's output that was last enforced from its files. A rollback leaves it here.
pub struct Enforced {
    pub release: Arc<Release>,
    pub revision: Arc<Revision>,
    pub is_provisional: bool,
}

impl ChartState {
    pub fn order(&self) -> Option<&SentOrder> {
        self.order.as_ref()
    }

    pub fn is_upgrade_asked(&self) -> bool {
        self.is_upgrade_asked
    }

    pub fn applied_at(&self) -> Option<Instant> {
        self.applied_at
    }

    pub fn retry(&self) -> Option<&Retry> {
        self.retry.as_ref()
    }

    pub fn creations_resume_at(&self, hook: &ObjectId, now: Instant) -> Option<Instant> {
        self.creations.get(hook)?.resting_until(now)
    }
}

impl Charts {
    pub fn get(&self, stack: &str) -> Option<&ChartState> {
        self.stacks.get(stack)
    }

    pub fn enforced(&self, stack: &str) -> Option<&Enforced> {
        self.get(stack)?.enforced.as_ref()
    }

    pub fn remove(&mut self, stack: &str) {
        self.stacks.remove(stack);
    }

    fn state(&mut self, stack: &StackName) -> &mut ChartState {
        self.stacks.entry(stack.clone()).or_default()
    }
}

/// Renders.
impl Charts {
    pub fn order(
        &mut self,
        stack: &StackName,
        order: ReleaseOrder,
        recorded_next: Option<u32>,
        agenda: &mut Agenda,
    ) {
        let serial = self.send(stack, Some(order), agenda);
        self.state(stack).order = Some(SentOrder {
            serial,
            recorded_next,
        });
    }

    /// Has any stack rendered again. If it is a chart, its next output is an upgrade.
    pub fn render_again(&mut self, stack: &StackName, is_chart: bool, agenda: &mut Agenda) {
        self.send(stack, None, agenda);
        if is_chart {
            let state = self.state(stack);
            state.order = None;
            state.is_upgrade_asked = true;
            agenda.touch_stack(stack);
        }
    }

    fn send(
        &mut self,
        stack: &StackName,
        release: Option<ReleaseOrder>,
        agenda: &mut Agenda,
    ) -> u64 {
        self.last_serial += 1;
        let serial = self.last_serial;
        agenda.emit(Effect::Render {
            stack: stack.clone(),
            order: RenderOrder { serial, release },
        });
        serial
    }

    /// The sources have an output, or want an order. Unless it answers ours, that was overtaken by an edit.
    pub fn note_reading(&mut self, stack: &str, answers: Option<u64>) {
        if let Some(state) = self.stacks.get_mut(stack) {
            state.order.take_if(|order| Some(order.serial) != answers);
        }
    }
}

/// Releases.
impl Charts {
    pub fn enforce(&mut self, stack: &StackName, enforced: Enforced) {
        self.state(stack).enforced = Some(enforced);
    }

    pub fn note_begun(&mut self, stack: &StackName) {
        let state = self.state(stack);
        *state = ChartState {
            enforced: state.enforced.take(),
            ..ChartState::default()
        };
    }

    pub fn note_applied(&mut self, stack: &StackName, now: Instant) {
        self.state(stack).applied_at.get_or_insert(now);
    }

    pub fn set_announced(&mut self, stack: &str, hook: Option<&ObjectId>) {
        if let Some(state) = self.stacks.get_mut(stack) {
            state.announced = hook.cloned();
        }
    }

    pub fn is_announced(&self, stack: &str, hook: &ObjectId) -> bool {
        self.get(stack)
            .is_some_and(|state| state.announced.as_ref() == Some(hook))
    }

    pub fn is_stored(&self, stack: &str, progress: &ReleaseProgress) -> bool {
        self.stored.get(stack) == Some(progress)
    }

    pub fn set_stored(&mut self, stored: &Releases, agenda: &mut Agenda) {
        if self.stored == *stored {
            return;
        }
        for (stack, progress) in stored.iter() {
            if !self.is_stored(stack, progress) {
                agenda.touch_stack(stack);
            }
        }
        self.stored = stored.clone();
    }
}

/// Requests.
impl Charts {
    pub fn request_started(&mut self, hook: &ObjectId) {
        self.in_flight.insert(hook.clone());
    }

    /// Returns whether the request was for a hook.
    pub fn request_ended(&mut self, id: &ObjectId) -> bool {
        self.in_flight.remove(id)
    }

    pub fn note_success(&mut self, stack: &str, created: Option<&ObjectId>, now: Instant) {
        let Some(state) = self.stacks.get_mut(stack) else {
            return;
        };
        state.retry = None;
        if let Some(hook) = created {
            state.creations.entry(hook.clone()).or_default().note(now);
        }
    }

    /// Backs off. Returns the failure, if it is news and may last.
    pub fn note_failure(
        &mut self,
        stack: &str,
        mut failure: Failure,
        now: Instant,
    ) -> Option<Failure> {
        let state = self.stacks.get_mut(stack)?;
        let earlier = state.retry.take();
        let attempts = earlier.as_ref().map_or(0, |earlier| earlier.attempts + 1);
        let is_passing = matches!(failure.kind, FailureKind::Raced | FailureKind::Outage);
        if is_passing && attempts >= 3 {
            failure.kind = FailureKind::Obstacle;
        }
        let delay = match failure.kind {
            FailureKind::TooEarly => FailureKind::Obstacle.retry_delay(attempts.min(2)),
            _ => failure.retry_delay(attempts),
        };
        let is_news = earlier.is_none_or(|earlier| earlier.failure != failure);
        state.retry = Some(Retry {
            failure: failure.clone(),
            attempts,
            at: now + delay,
        });
        is_news.then_some(failure)
    }

    /// Ends every backoff.
    pub fn retry_now(&mut self, agenda: &mut Agenda) {
        for (stack, state) in &mut self.stacks {
            if let Some(retry) = &mut state.retry {
                retry.at = agenda.now().instant;
                agenda.touch_stack(stack);
            }
        }
    }
}
