//! Whose request goes next: fresh drift first, then the stacks in turn, so that no stack holds up another.
//!
//! The queues hold names only. What to send is decided when a name comes up.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::action::{Failure, FailureKind, Outcome};
use super::agenda::{Agenda, Subject};
use crate::object::{ObjectId, StackName};
use crate::status::Timestamp;

/// More requests at once gain nothing from one apiserver.
const WIDTH: usize = 16;
/// Further places, for fresh drift and for stacks that have nothing in flight.
const SPARE: usize = 4;
/// After a 429, this many answers without one make room for one more request at a time.
const ANSWERS_TO_WIDEN: usize = 32;

#[derive(Default)]
pub struct Scheduler {
    urgent: VecDeque<ObjectId>,
    rotation: VecDeque<StackName>,
    /// Only of stacks with something queued or in flight.
    lanes: HashMap<StackName, Lane>,
    in_flight: usize,
    /// From the server's `Retry-After`.
    resting_until: Option<Instant>,
    throttle: Option<Throttle>,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<ObjectId>,
    in_rotation: bool,
    in_flight: usize,
}

/// What a server that answers 429 was found to take. Resting alone would meet it with the same burst again.
struct Throttle {
    width: usize,
    answers: usize,
    since: Timestamp,
}

impl Scheduler {
    pub fn push_urgent(&mut self, id: &ObjectId) {
        self.urgent.push_back(id.clone());
    }

    pub fn push(&mut self, stack: &StackName, id: &ObjectId) {
        self.lane(stack).queue.push_back(id.clone());
        self.give_turn(stack);
    }

    /// Puts the stack at the end of the rotation, unless it is in it.
    pub fn give_turn(&mut self, stack: &StackName) {
        let lane = self.lane(stack);
        if !lane.in_rotation {
            lane.in_rotation = true;
            self.rotation.push_back(stack.clone());
        }
    }

    pub fn has_room(&self, now: Instant) -> bool {
        let width = self
            .throttle
            .as_ref()
            .map_or(WIDTH + SPARE, |throttle| throttle.width);
        self.in_flight < width && self.resting_until.is_none_or(|end| end <= now)
    }

    /// Only the spare places are left.
    pub fn is_crowded(&self) -> bool {
        self.in_flight >= WIDTH
    }

    pub fn next_urgent(&mut self) -> Option<ObjectId> {
        self.urgent.pop_front()
    }

    /// Takes the next stack out of the rotation. Empty its queue with [`Self::next_of`], or give it
    /// another turn.
    pub fn next_stack(&mut self) -> Option<StackName> {
        // Half the spare places stay free for fresh drift.
        if self.in_flight >= WIDTH + SPARE / 2 {
            return None;
        }
        let is_crowded = self.is_crowded();
        for _ in 0..self.rotation.len() {
            let stack = self.rotation.pop_front()?;
            let lane = self.lane(&stack);
            if !is_crowded || lane.in_flight == 0 {
                lane.in_rotation = false;
                return Some(stack);
            }
            self.rotation.push_back(stack);
        }
        None
    }

    pub fn next_of(&mut self, stack: &StackName) -> Option<ObjectId> {
        let next = self.lanes.get_mut(stack)?.queue.pop_front();
        if next.is_none() {
            self.close_if_unused(stack);
        }
        next
    }

    pub fn request_started(&mut self, stack: &StackName) {
        self.in_flight += 1;
        self.lane(stack).in_flight += 1;
    }

    /// Also fits the number of requests at once to how this one was met.
    pub fn request_ended(&mut self, stack: &StackName, outcome: &Outcome, agenda: &mut Agenda) {
        self.in_flight = self.in_flight.saturating_sub(1);
        let lane = self.lane(stack);
        lane.in_flight = lane.in_flight.saturating_sub(1);
        self.close_if_unused(stack);
        match outcome {
            Outcome::Failed(Failure {
                kind: FailureKind::Throttled(retry_after),
                ..
            }) => {
                self.narrow(agenda.now().wall);
                self.rest(*retry_after, agenda);
            }
            _ => self.widen(),
        }
    }

    /// Starts no request for this long.
    pub fn rest(&mut self, span: Duration, agenda: &mut Agenda) {
        let end = agenda.now().instant + span;
        self.resting_until = self.resting_until.max(Some(end));
        agenda.touch_at(end, Subject::Clock);
    }

    /// Since when the server has been holding up work that is still to do.
    pub fn throttled_since(&self) -> Option<Timestamp> {
        let throttle = self.throttle.as_ref()?;
        (throttle.answers < ANSWERS_TO_WIDEN && !self.is_idle()).then_some(throttle.since)
    }

    pub fn has_requests_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.urgent.is_empty() && self.rotation.is_empty()
    }

    fn narrow(&mut self, now: Timestamp) {
        self.throttle = Some(Throttle {
            // Those still in flight have not been refused yet.
            width: self.in_flight.max(1),
            answers: 0,
            since: self.throttled_since().unwrap_or(now),
        });
    }

    fn widen(&mut self) {
        let Some(throttle) = &mut self.throttle else {
            return;
        };
        throttle.answers += 1;
        if throttle.answers % ANSWERS_TO_WIDEN == 0 {
            throttle.width += 1;
        }
        if throttle.width >= WIDTH + SPARE {
            self.throttle = None;
        }
    }

    fn lane(&mut self, stack: &StackName) -> &mut Lane {
        self.lanes.entry(stack.clone()).or_default()
    }

    fn close_if_unused(&mut self, stack: &StackName) {
        let is_unused =
            |lane: &Lane| lane.queue.is_empty() && !lane.in_rotation && lane.in_flight == 0;
        if self.lanes.get(stack).is_some_and(is_unused) {
            self.lanes.remove(stack);
        }
        // A first pass over thousands of stacks must not keep its memory.
        if self.lanes.is_empty() {
            self.lanes.shrink_to(WIDTH);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::GroupKind;
    use crate::plan::agenda::Now;

    /// Starts requests while there is room, and returns their stacks.
    fn start_all(scheduler: &mut Scheduler, now: Instant) -> String {
        let mut started = String::new();
        while scheduler.has_room(now)
            && let Some(stack) = scheduler.next_stack()
        {
            if scheduler.next_of(&stack).is_some() {
                scheduler.give_turn(&stack);
                scheduler.request_started(&stack);
                started += &stack;
            }
        }
        started
    }

    fn queue(scheduler: &mut Scheduler, stack: &str, count: usize) {
        let id = ObjectId::new(GroupKind::new("", "ConfigMap"), Some("ns"), "x");
        for _ in 0..count {
            scheduler.push(&stack.into(), &id);
        }
    }

    #[test]
    fn stacks_take_turns_and_a_late_one_gets_a_spare_place() {
        let (mut scheduler, now) = (Scheduler::default(), Instant::now());
        queue(&mut scheduler, "a", 100);
        queue(&mut scheduler, "b", 3);
        assert_eq!(start_all(&mut scheduler, now), "abababaaaaaaaaaa");
        for late in ["c", "d", "e"] {
            queue(&mut scheduler, late, 5);
        }
        assert_eq!(start_all(&mut scheduler, now), "cd");
    }

    #[test]
    fn a_429_rests_the_queue_and_narrows_it_to_what_was_accepted() {
        let (mut scheduler, mut agenda) = (Scheduler::default(), Agenda::new(Now::read()));
        let (now, second, stack) = (agenda.now().instant, Duration::from_secs(1), "a".into());
        queue(&mut scheduler, "a", 100);
        start_all(&mut scheduler, now);
        let throttled = Outcome::Failed(Failure::new(FailureKind::Throttled(second), ""));
        for _ in 0..13 {
            scheduler.request_ended(&stack, &throttled, &mut agenda);
        }
        for _ in 0..3 {
            scheduler.request_ended(&stack, &Outcome::Valid, &mut agenda);
        }
        assert_eq!(start_all(&mut scheduler, now), "");
        assert_eq!(start_all(&mut scheduler, now + second), "aaa");
    }
}
