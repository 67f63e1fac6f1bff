//! What Kubernetes' garbage collector would delete together with the orphans, as the cluster last told.
//!
//! Most dependents are made by controllers and are in no watch of ours, such as the claims of a StatefulSet with
//! `whenDeleted: Delete`. So the cluster is asked: when an orphan appears, and again just before a deletion.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::object::{GroupKind, ObjectId};
use crate::plan::agenda::{Agenda, Subject};
use crate::plan::order::Tier;

/// How long an answer vouches for the deletions that follow it.
const ANSWER_LIFE: Duration = Duration::from_secs(30);
/// An answer that may hold a deletion is renewed this often, so that the hold ends with its cause.
const RENEWAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Dependent {
    pub id: ObjectId,
    /// It owns the dependent directly, or through other objects.
    pub owner: ObjectId,
    /// The dependent's `trueup/prune` annotation.
    pub prune: Option<bool>,
}

/// Whether objects of this kind are known to own claims, so that one must stay while that cannot be checked.
pub fn often_owns_claims(kind: &GroupKind) -> bool {
    kind.pair() == ("apps", "StatefulSet") || Tier::of(kind) == Tier::Custom
}

#[derive(Default)]
pub struct Dependents {
    /// Why to ask next.
    due: Option<Occasion>,
    running: Option<(Instant, Occasion)>,
    answer: Option<Answer>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Occasion {
    Renewal,
    /// The last answer does not cover every orphan.
    NewOrphan,
}

struct Answer {
    started: Instant,
    ended: Instant,
    found: Result<Vec<Dependent>, Arc<str>>,
}

impl Dependents {
    pub fn note_new_orphan(&mut self) {
        self.due = Some(Occasion::NewOrphan);
    }

    /// The last question left out the objects of a kind that can be listed again.
    pub fn note_listed_kind(&mut self) {
        self.note_new_orphan();
    }

    /// Has the question asked again, unless that is under way.
    pub fn renew(&mut self) {
        if self.running.is_none() {
            self.due.get_or_insert(Occasion::Renewal);
        }
    }

    /// The question ended with the connection, and the next one may lead to another cluster.
    pub fn disconnect(&mut self) {
        self.running = None;
        self.note_new_orphan();
    }

    /// Returns whether to ask now. Answer with [`Self::take_answer`].
    pub fn start(&mut self, agenda: &mut Agenda) -> bool {
        let now = agenda.now().instant;
        let may_hold = |answer: &&Answer| !answer.found.as_ref().is_ok_and(Vec::is_empty);
        match self
            .answer
            .as_ref()
            .filter(may_hold)
            .map(|answer| answer.ended + RENEWAL)
        {
            Some(time) if time <= now => self.renew(),
            Some(time) => agenda.touch_at(time, Subject::Removals),
            None => {}
        }
        if self.running.is_some() {
            return false;
        }
        self.running = self.due.take().map(|occasion| (now, occasion));
        self.running.is_some()
    }

    pub fn take_answer(
        &mut self,
        started: Instant,
        found: Result<Vec<Dependent>, String>,
        agenda: &mut Agenda,
    ) {
        if self.running.is_none_or(|(asked, _)| asked != started) {
            return;
        }
        self.running = None;
        self.answer = Some(Answer {
            started,
            ended: agenda.now().instant,
            found: found.map_err(Into::into),
        });
        agenda.touch(Subject::Removals);
    }

    /// Forgets all, once no orphan is left. A question under way still gets its answer, so that the next can follow.
    pub fn forget(&mut self) {
        self.due = None;
        self.answer = None;
    }

    pub fn found(&self) -> &[Dependent] {
        let found = self
            .answer
            .as_ref()
            .and_then(|answer| answer.found.as_deref().ok());
        found.unwrap_or_default()
    }

    /// Why the last question failed.
    pub fn error(&self) -> Option<&Arc<str>> {
        self.answer.as_ref()?.found.as_ref().err()
    }

    /// Some orphan has had no answer yet, so its holds are not all known.
    pub fn is_incomplete(&self) -> bool {
        let running = self.running.map(|(_, occasion)| occasion);
        self.due.max(running) == Some(Occasion::NewOrphan)
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_none() && self.running.is_none()
    }

    /// Whether the answer is fresh, and was asked for no earlier than `time`.
    pub fn is_known_since(&self, time: Instant, now: Instant) -> bool {
        let vouches = |answer: &Answer| answer.started >= time && answer.ended + ANSWER_LIFE >= now;
        !self.is_incomplete() && self.answer.as_ref().is_some_and(vouches)
    }
}
