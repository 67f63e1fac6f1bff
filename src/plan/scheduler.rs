//! Whose request goes next: fresh drift first, then the stacks in turn, so that no stack holds up another.
//!
//! The queues hold names only. What to send is decided when a name comes up.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::action::{Failure, FailureKind, Outcome};
use super::agenda::{Agenda, Subject};
use crate::object::ObjectId;
use crate::stack::StackName;
use crate::status::Timestamp;

/// More requests at once gain nothing from one apiserver.
const WIDTH: usize = 16;
/// Further places, for fresh drift and for stacks that have nothing in flight.
const SPARE: usize = 4;
/// Requests that hang, as behind a dead webhook, give up their places. This bounds them all the same.
const MOST_IN_FLIGHT: usize = 128;
/// A stack's requests hang once none was answered for this long, and for several times the usual wait.
const LEAST_PATIENCE: Duration = Duration::from_millis(250);
/// After a 429, this many answers without one make room for one more request at a time.
const ANSWERS_TO_WIDEN: usize = 32;

#[derive(Default)]
pub struct Scheduler {
    urgent: VecDeque<ObjectId>,
    rotation: VecDeque<StackName>,
    /// Only of stacks with something queued.
    lanes: HashMap<StackName, Lane>,
    /// Only of stacks with something in flight.
    flights: HashMap<StackName, Flight>,
    in_flight: usize,
    /// A moving average of the waits for an answer that was no failure.
    usual_wait: Duration,
    /// When the loop is woken to see what hangs.
    alarm: Option<Instant>,
    /// The end of the server's `Retry-After`.
    resting_until: Option<Instant>,
    throttle: Option<Throttle>,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<ObjectId>,
    in_rotation: bool,
}

struct Flight {
    requests: usize,
    silent_since: Instant,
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
        let has_place = match &self.throttle {
            Some(throttle) => self.in_flight < throttle.width,
            None => self.in_flight < MOST_IN_FLIGHT && self.places_taken(now) < WIDTH + SPARE,
        };
        has_place && self.resting_until.is_none_or(|end| end <= now)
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
    pub fn next_stack(&mut self, now: Instant) -> Option<StackName> {
        // Half the spare places stay free for fresh drift.
        if self.places_taken(now) >= WIDTH + SPARE / 2 {
            return None;
        }
        let is_crowded = self.is_crowded();
        for _ in 0..self.rotation.len() {
            let stack = self.rotation.pop_front()?;
            if !is_crowded || !self.flights.contains_key(&stack) {
                self.lane(&stack).in_rotation = false;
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

    pub fn request_started(&mut self, stack: &StackName, now: Instant) {
        self.in_flight += 1;
        let flight = self.flights.entry(stack.clone()).or_insert(Flight {
            requests: 0,
            silent_since: now,
        });
        flight.requests += 1;
    }

    /// Call it when no request can start. It wakes the loop when the next stack would count as hanging.
    pub fn wait_for_a_place(&mut self, agenda: &mut Agenda) {
        let now = agenda.now().instant;
        let has_work = !self.urgent.is_empty() || !self.rotation.is_empty();
        if !(has_work || self.is_crowded()) || self.alarm.is_some_and(|alarm| alarm > now) {
            return;
        }
        let hangs = self.flights.values().map(|flight| self.hangs_at(flight));
        self.alarm = hangs.filter(|deadline| *deadline > now).min();
        if let Some(alarm) = self.alarm {
            agenda.touch_at(alarm, Subject::Clock);
        }
    }

    /// Also fits the number of requests at once to how this one was met.
    pub fn request_ended(&mut self, stack: &StackName, outcome: &Outcome, agenda: &mut Agenda) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.note_answer(stack, outcome, agenda.now().instant);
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

    fn note_answer(&mut self, stack: &StackName, outcome: &Outcome, now: Instant) {
        let Some(flight) = self.flights.get_mut(stack) else {
            return;
        };
        if !matches!(outcome, Outcome::Failed(_)) {
            let wait = now.saturating_duration_since(flight.silent_since);
            self.usual_wait = (self.usual_wait * 15 + wait) / 16;
        }
        flight.silent_since = now;
        flight.requests -= 1;
        if flight.requests == 0 {
            self.flights.remove(stack);
        }
    }

    fn hangs_at(&self, flight: &Flight) -> Instant {
        flight.silent_since + LEAST_PATIENCE.max(self.usual_wait * 4)
    }

    fn places_taken(&self, now: Instant) -> usize {
        let flights = self.flights.values();
        let moving = flights.filter(|flight| self.hangs_at(flight) > now);
        moving.map(|flight| flight.requests).sum()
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
        let is_unused = |lane: &Lane| lane.queue.is_empty() && !lane.in_rotation;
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
    use crate::status::Now;

    /// Starts requests while there is room, and returns their stacks.
    fn start_all(scheduler: &mut Scheduler, now: Instant) -> String {
        let mut started = String::new();
        while scheduler.has_room(now)
            && let Some(stack) = scheduler.next_stack(now)
        {
            if scheduler.next_of(&stack).is_some() {
                scheduler.give_turn(&stack);
                scheduler.request_started(&stack, now);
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
    fn stacks_that_hang_give_up_their_places() {
        let (mut scheduler, mut agenda) = (Scheduler::default(), Agenda::new(Now::read()));
        let now = agenda.now().instant;
        for stack in 'a'..='z' {
            queue(&mut scheduler, &stack.to_string(), 2);
        }
        assert_eq!(start_all(&mut scheduler, now), "abcdefghijklmnopqr");
        scheduler.wait_for_a_place(&mut agenda);
        let woken = agenda.next_timer().unwrap();
        assert!(woken - now < Duration::from_millis(500));
        assert_eq!(start_all(&mut scheduler, woken), "stuvwxyz");
    }

    #[test]
    fn a_server_that_is_always_slow_is_sent_no_more_at_once() {
        let (mut scheduler, mut agenda) = (Scheduler::default(), Agenda::new(Now::read()));
        let (mut now, second) = (agenda.now(), Duration::from_secs(1));
        for _ in 0..50 {
            scheduler.request_started(&"a".into(), now.instant);
            now.instant += second;
            agenda.set_time(now);
            scheduler.request_ended(&"a".into(), &Outcome::Valid, &mut agenda);
        }
        for stack in 'a'..='z' {
            queue(&mut scheduler, &stack.to_string(), 1);
        }
        start_all(&mut scheduler, now.instant);
        assert_eq!(start_all(&mut scheduler, now.instant + second), "");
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
