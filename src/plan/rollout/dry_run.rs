//! The dry run that keeps an invalid edit from being half applied.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Gate;
use super::denial::Denial;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Object, ObjectId};
use crate::plan::action::{FailureKind, Outcome};
use crate::plan::agenda::{Agenda, Subject};
use crate::plan::effect::Effect;
use crate::stack::{Revision, StackName};
use crate::timing::doubling;

/// After this many requests for one object without an answer, it is passed over. Its webhook may hang, and
/// the edit may be what fixes that.
const MOST_UNANSWERED: usize = 3;
/// How long admission gets to notice the permits of an edit.
const PERMIT_PATIENCE: Duration = Duration::from_secs(10);
/// Permits that did not help are not put in and taken out at every round.
const PERMIT_REST: Duration = Duration::from_secs(3600);

/// The dry run of one revision. While that is refused, a new round starts after each backoff.
pub struct DryRun {
    digest: Checksum,
    /// How many rounds have refused it.
    refusals: u32,
    /// What the last round found; it stands until the next one ends.
    errors: Vec<Diagnostic>,
    phase: Phase,
    trial: Option<Trial>,
    last_trial: Option<TrialStart>,
}

struct TrialStart {
    at: Instant,
    /// What it was to lift. With the permits in place, a policy may word the same denial differently.
    errors: Vec<Diagnostic>,
}

/// The permits of the edit are enforced ahead of the rest, to see whether they lift its denials.
struct Trial {
    revision: Arc<Revision>,
    ends: Instant,
    rounds: u32,
}

/// An object that may be valid, and that others keep out.
pub struct Denied {
    pub id: ObjectId,
    pub object: Arc<Object>,
    pub denial: Denial,
}

enum Phase {
    Running(Round),
    Resting {
        until: Instant,
    },
    /// Between two rounds of a trial.
    Pausing {
        until: Instant,
        denied: Vec<Arc<Object>>,
    },
}

#[derive(Default)]
struct Round {
    /// The next is last.
    untried: Vec<Arc<Object>>,
    in_flight: usize,
    /// One entry for each request that got no answer.
    unanswered: Vec<ObjectId>,
    errors: Vec<Diagnostic>,
    /// Each has one of the errors.
    denied: Vec<Denied>,
}

pub enum DryRunState {
    /// A round has to be started.
    Due,
    Running(Gate),
    Passed,
    /// The round found denials and nothing else. Answer with [`DryRun::try_permits`].
    Denied,
    Refused,
}

impl DryRun {
    pub(super) fn new(digest: Checksum) -> Self {
        Self {
            digest,
            refusals: 0,
            errors: Vec::new(),
            phase: Phase::Running(Round::default()),
            trial: None,
            last_trial: None,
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
            Phase::Running(_) | Phase::Pausing { .. } => None,
            Phase::Resting { until } => Some(until),
        }
    }

    /// What is enforced while permits are tried.
    pub fn trial_revision(&self) -> Option<&Arc<Revision>> {
        Some(&self.trial.as_ref()?.revision)
    }

    pub fn denied(&self) -> &[Denied] {
        match &self.phase {
            Phase::Running(round) => &round.denied,
            Phase::Resting { .. } | Phase::Pausing { .. } => &[],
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
            Phase::Pausing { until, .. } if *until > now => {
                return DryRunState::Running(Gate::Checking);
            }
            Phase::Pausing { denied, .. } => {
                let denied = std::mem::take(denied);
                return DryRunState::Running(self.start_round(denied));
            }
            Phase::Running(round) => round,
        };
        if round.in_flight > 0 || !round.untried.is_empty() {
            return DryRunState::Running(self.gate());
        }
        if round.errors.is_empty() {
            return DryRunState::Passed;
        }
        round
            .errors
            .sort_by_key(|error| (error.file.clone(), error.line));
        if round.denied.len() == round.errors.len() {
            return DryRunState::Denied;
        }
        self.refuse(stack, agenda);
        DryRunState::Refused
    }

    /// Starts, widens or goes on with a trial, or refuses the revision. `permits` is the revision to enforce
    /// if there are new ones. A trial does not end while `is_writing`.
    pub fn try_permits(
        &mut self,
        permits: Option<Arc<Revision>>,
        is_writing: bool,
        stack: &StackName,
        agenda: &mut Agenda,
    ) -> Gate {
        let now = agenda.now().instant;
        let Phase::Running(round) = &self.phase else {
            return self.gate();
        };
        let is_repeat =
            |last: &TrialStart| last.errors == round.errors && now < last.at + PERMIT_REST;
        let is_new = self.trial.is_none();
        let has_just_failed = is_new && self.last_trial.as_ref().is_some_and(is_repeat);
        if let Some(revision) = permits.filter(|_| !has_just_failed) {
            if is_new {
                let errors = round.errors.clone();
                self.last_trial = Some(TrialStart { at: now, errors });
            }
            self.trial = Some(Trial {
                revision,
                ends: now + PERMIT_PATIENCE,
                rounds: 0,
            });
        }
        let trial = self.trial.as_mut();
        let Some(trial) = trial.filter(|trial| now < trial.ends || is_writing) else {
            self.refuse(stack, agenda);
            return Gate::Refused;
        };
        let until = now
            + doubling(
                Duration::from_millis(50),
                Duration::from_secs(1),
                trial.rounds,
            );
        trial.rounds += 1;
        let denied = round.denied.iter().map(|it| it.object.clone()).collect();
        self.phase = Phase::Pausing { until, denied };
        agenda.touch_at(until, Subject::Stack(stack.clone()));
        Gate::Checking
    }

    fn refuse(&mut self, stack: &StackName, agenda: &mut Agenda) {
        let now = agenda.now().instant;
        let Phase::Running(round) = &mut self.phase else {
            return;
        };
        let are_all_denials = round.denied.len() == round.errors.len();
        let errors = std::mem::take(&mut round.errors);
        self.trial = None;
        for error in errors.iter().filter(|error| !self.errors.contains(error)) {
            agenda.emit(Effect::error(stack, error.clone()));
        }
        // A permission can also come from another stack, or from a person.
        let backoff = if are_all_denials {
            doubling(
                Duration::from_secs(1),
                Duration::from_secs(60),
                self.refusals,
            )
        } else {
            FailureKind::Invalid.retry_delay(self.refusals)
        };
        let until = now + backoff;
        agenda.touch_at(until, Subject::Stack(stack.clone()));
        self.refusals += 1;
        self.errors = errors;
        self.phase = Phase::Resting { until };
    }

    pub fn peek(&self) -> Option<&Arc<Object>> {
        match &self.phase {
            Phase::Running(round) => round.untried.last(),
            Phase::Resting { .. } | Phase::Pausing { .. } => None,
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
        if let Some(denial) = &failure.denial {
            round.errors.push(failure.diagnostic(id, object));
            round.denied.push(Denied {
                id: id.clone(),
                object: object.clone(),
                denial: (**denial).clone(),
            });
            return None;
        }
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
        if self.errors.is_empty() || self.trial.is_some() {
            Gate::Checking
        } else {
            Gate::Refused
        }
    }
}
