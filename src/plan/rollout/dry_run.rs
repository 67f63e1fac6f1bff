//! The dry run that keeps an invalid edit from being half applied.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::gate::Gate;
use crate::object::{Checksum, Diagnostic, Object, ObjectId, StackName};
use crate::plan::action::{FailureKind, Outcome};
use crate::plan::agenda::{Agenda, Subject};
use crate::plan::effect::Effect;

/// After this many requests for one object without an answer, it is passed over. Its webhook may hang, and
/// the edit may be what fixes that.
const MOST_UNANSWERED: usize = 3;

/// Of one revision. While that is refused, a new round starts after each backoff.
pub struct DryRun {
    digest: Checksum,
    /// How many rounds have refused it.
    refusals: u32,
    /// What the last round found; it stands until the next one ends.
    errors: Vec<Diagnostic>,
    phase: Phase,
}

enum Phase {
    Running(Round),
    Resting { until: Instant },
}

#[derive(Default)]
struct Round {
    /// The next is last.
    untried: Vec<Arc<Object>>,
    in_flight: usize,
    /// One entry for each request that got no answer.
    unanswered: Vec<ObjectId>,
    errors: Vec<Diagnostic>,
}

pub enum DryRunState {
    /// A round has to be started.
    Due,
    Running(Gate),
    Passed,
    Refused,
}

impl DryRun {
    pub(super) fn new(digest: Checksum) -> Self {
        Self {
            digest,
            refusals: 0,
            errors: Vec::new(),
            phase: Phase::Running(Round::default()),
        }
    }

    pub fn digest(&self) -> Checksum {
        self.digest
    }

    pub fn errors(&self) -> &[Diagnostic] {
        &self.errors
    }

    pub fn retry_at(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running(_) => None,
            Phase::Resting { until } => Some(until),
        }
    }

    pub(super) fn start_round(&mut self, mut objects: Vec<Arc<Object>>) -> Gate {
        objects.reverse();
        self.phase = Phase::Running(Round {
            untried: objects,
            ..Round::default()
        });
        self.gate()
    }

    /// Concludes a round whose last answer has come.
    pub(super) fn advance(&mut self, stack: &StackName, agenda: &mut Agenda) -> DryRunState {
        let now = agenda.now().instant;
        let round = match &mut self.phase {
            Phase::Resting { until } if *until > now => return DryRunState::Refused,
            Phase::Resting { .. } => return DryRunState::Due,
            Phase::Running(round) => round,
        };
        if round.in_flight > 0 || !round.untried.is_empty() {
            return DryRunState::Running(self.gate());
        }
        if round.errors.is_empty() {
            return DryRunState::Passed;
        }
        let mut errors = std::mem::take(&mut round.errors);
        errors.sort_by_key(|error| (error.file.clone(), error.line));
        for error in errors.iter().filter(|error| !self.errors.contains(error)) {
            agenda.emit(Effect::error(stack, error.clone()));
        }
        let until = now + FailureKind::Invalid.retry_delay(self.refusals);
        agenda.touch_at(until, Subject::Stack(stack.clone()));
        self.refusals += 1;
        self.errors = errors;
        self.phase = Phase::Resting { until };
        DryRunState::Refused
    }

    pub fn peek(&self) -> Option<&Arc<Object>> {
        match &self.phase {
            Phase::Running(round) => round.untried.last(),
            Phase::Resting { .. } => None,
        }
    }

    /// The object from [`Self::peek`] was sent. Answer with [`Self::take_outcome`].
    pub fn note_sent(&mut self) {
        if let Phase::Running(round) = &mut self.phase {
            round.untried.pop();
            round.in_flight += 1;
        }
    }

    /// The object from [`Self::peek`] cannot be judged.
    pub fn skip(&mut self) {
        if let Phase::Running(round) = &mut self.phase {
            round.untried.pop();
        }
    }

    /// If the object is to be sent again, returns how long to wait first.
    pub fn take_outcome(
        &mut self,
        id: &ObjectId,
        object: &Arc<Object>,
        outcome: &Outcome,
    ) -> Option<Duration> {
        let Phase::Running(round) = &mut self.phase else {
            return None;
        };
        round.in_flight = round.in_flight.saturating_sub(1);
        let Outcome::Failed(failure) = outcome else {
            return None;
        };
        let is_throttled = match failure.kind {
            FailureKind::Invalid => {
                round.errors.push(failure.diagnostic(id, object));
                return None;
            }
            FailureKind::Obstacle
            | FailureKind::Foreign
            | FailureKind::Left
            | FailureKind::TooEarly => return None,
            FailureKind::Outage | FailureKind::Raced => false,
            FailureKind::Throttled(_) => true,
        };
        if round.unanswered.iter().filter(|other| *other == id).count() >= MOST_UNANSWERED {
            return None;
        }
        if !is_throttled {
            round.unanswered.push(id.clone());
        }
        round.untried.push(object.clone());
        Some(failure.kind.retry_delay(1))
    }

    /// Ends the backoff of a refused revision.
    pub fn retry_now(&mut self, stack: &StackName, agenda: &mut Agenda) {
        if let Phase::Resting { until } = &mut self.phase {
            *until = agenda.now().instant;
            agenda.touch_stack(stack);
        }
    }

    fn gate(&self) -> Gate {
        if self.errors.is_empty() {
            Gate::Checking
        } else {
            Gate::Refused
        }
    }
}
