//! One removal, from when it is first seen until it has gone ahead or is declared again.

use std::sync::Arc;
use std::time::Instant;

use super::absence::{Absence, Activity};
use super::deletions::{Unheld, Wait};
use super::facts::{Deletability, Facts, ObjectFacts, Policy, Rank, Removal};
use super::rules::{Hold, Power, describe};
use crate::object::ObjectId;
use crate::plan::agenda::{Agenda, Subject};
use crate::plan::effect::Effect;
use crate::stack::StackName;
use crate::status::{Held, Now, PendingDeletion, Timestamp};

pub struct TrackedRemoval {
    /// That last declared it.
    stack: StackName,
    directory: Option<Arc<str>>,
    since: Timestamp,
    absence: Absence,
    /// The facts as of the last review.
    facts: Option<Facts>,
    /// Hardest to lift first.
    holds: Vec<Hold>,
    token: Option<Arc<str>>,
    /// The first hold, as it was last logged.
    announced: Option<Hold>,
    approval: Option<Approval>,
    wait: Option<Wait>,
    /// When its delete was sent, or the lower directory was let in.
    started: Option<Instant>,
}

enum Approval {
    /// It lasts while the token is in the config, and waits out the delay.
    Token(Arc<str>),
    Command {
        power: Power,
        at: Instant,
    },
}

/// What is known.
impl TrackedRemoval {
    pub fn stack(&self) -> &StackName {
        &self.stack
    }

    pub fn directory(&self) -> Option<&Arc<str>> {
        self.directory.as_ref()
    }

    pub fn absence(&self) -> &Absence {
        &self.absence
    }

    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }

    pub fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }

    /// It is due, and waits for a pod or for another object.
    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn has_started(&self) -> bool {
        self.started.is_some()
    }

    /// Its Namespace and its CRD, if those are removals too.
    pub fn prerequisites(&self) -> &[ObjectId] {
        self.object_facts()
            .map_or(&[], |object| &object.prerequisites)
    }

    /// Its owners, if those are removals too.
    pub fn owners(&self) -> &[ObjectId] {
        self.object_facts()
            .map_or(&[], |object| &object.ownership.owners)
    }

    pub fn rank(&self) -> Option<Rank> {
        Some(self.object_facts()?.rank)
    }

    /// Whether an approval of this power has something to lift, and lifts all of its own holds.
    pub fn yields_to(&self, power: Power) -> bool {
        let own = self
            .holds
            .iter()
            .filter(|hold| !matches!(hold, Hold::Contains(_)));
        match own.map(Hold::power).max() {
            Some(needed) => needed <= power,
            None => power == Power::Named && self.is_waiting(),
        }
    }

    /// `None` while it is held.
    pub fn candidate(&self, policy: &Policy) -> Option<Unheld<'_>> {
        Some(Unheld {
            facts: self.facts.as_ref().filter(|_| !self.is_held())?,
            since: self.absence.since(),
            due: self.due(policy),
            started: self.started,
            is_named: self.power() == Some(Power::Named),
        })
    }

    pub fn held(&self, removal: &Removal) -> Option<Held> {
        let remedy = self.holds.first()?.remedy(removal);
        let reasons = describe(&self.holds);
        let reason = match removal {
            Removal::Object(_) => reasons,
            Removal::Override(_) => {
                format!("a lower directory's version would replace it, but {reasons}")
            }
            Removal::Cover(_) => format!("its mask or replacement would end, but {reasons}"),
        };
        Some(Held {
            object: removal.to_string(),
            stack: self.stack.clone(),
            reason,
            remedy,
            token: self.token.as_deref().map(Into::into),
            since: self.since,
        })
    }

    /// `None` while it is held.
    pub fn pending(&self, id: &ObjectId, policy: &Policy) -> Option<PendingDeletion> {
        let wait = self
            .due(policy)
            .saturating_duration_since(self.absence.since());
        (!self.is_held()).then(|| PendingDeletion {
            object: id.to_string(),
            stack: self.stack.clone(),
            due: self.since.after(wait),
            message: self.wait.as_ref().map(Wait::to_string),
        })
    }

    fn power(&self) -> Option<Power> {
        Some(match self.approval.as_ref()? {
            Approval::Token(_) => Power::Confirmed,
            Approval::Command { power, .. } => *power,
        })
    }

    fn due(&self, policy: &Policy) -> Instant {
        match self.approval {
            Some(Approval::Command { at, .. }) => at,
            Some(Approval::Token(_)) | None => self.absence.due(policy.delay),
        }
    }

    fn object_facts(&self) -> Option<&ObjectFacts> {
        self.facts.as_ref()?.object.as_ref()
    }
}

/// Changes, in the order of a review.
impl TrackedRemoval {
    pub fn new(stack: StackName, now: Now) -> Self {
        Self {
            stack,
            directory: None,
            since: now.wall,
            absence: Absence::new(now.instant),
            facts: None,
            holds: Vec::new(),
            token: None,
            announced: None,
            approval: None,
            wait: None,
            started: None,
        }
    }

    pub fn set_stack(&mut self, stack: StackName) {
        self.stack = stack;
    }

    pub fn set_directory(&mut self, directory: Option<Arc<str>>) {
        self.directory = directory;
    }

    /// Keeps those of the holds that no approval has lifted.
    pub fn set_holds(&mut self, facts: Facts, holds: Vec<Hold>, policy: &Policy) {
        let is_too_late = match &facts.object {
            Some(object) => object.progress == Deletability::Terminating,
            None => self.has_started(),
        };
        self.facts = Some(facts);
        self.holds = holds;
        self.token = None;
        if matches!(&self.approval, Some(Approval::Token(token)) if !policy.approves(token)) {
            self.approval = None;
        }
        if is_too_late {
            self.holds.clear();
        } else if let Some(power) = self.power() {
            self.holds.retain(|hold| hold.power() > power);
        }
    }

    pub fn set_token(&mut self, token: Arc<str>, policy: &Policy) {
        if policy.approves(&token) {
            self.approval = Some(Approval::Token(token));
            self.holds.clear();
        } else {
            self.token = Some(token);
        }
    }

    /// Holds a Namespace, a CRD or an owner, which would take this held object with it.
    pub fn hold_for(&mut self, resident: ObjectId) {
        self.holds.push(Hold::Contains(resident));
    }

    /// `activity` is that of its directory since the last review.
    pub fn keep_time(&mut self, activity: Option<&Activity>, policy: &Policy, agenda: &mut Agenda) {
        self.absence
            .set_held(self.is_held(), policy.delay, agenda.now().instant);
        if let Some(activity) = activity {
            self.absence.meet(activity, policy.delay);
        }
        // A command that could not be carried out must not strike weeks later.
        if self.is_held() && matches!(self.approval, Some(Approval::Command { .. })) {
            self.approval = None;
            agenda.touch(Subject::Removals);
        }
    }

    pub fn set_wait(&mut self, wait: Option<Wait>) {
        self.wait = wait;
    }

    /// Logs its hold, if that is new.
    pub fn announce(&mut self, removal: &Removal, agenda: &mut Agenda) {
        if self.announced.as_ref() == self.holds.first() {
            return;
        }
        self.announced = self.holds.first().cloned();
        if let Some(held) = self.held(removal) {
            agenda.emit(Effect::Held(held));
        }
    }

    pub fn approve(&mut self, power: Power, now: Instant) {
        self.approval = Some(Approval::Command { power, at: now });
    }

    pub fn start(&mut self, now: Instant) {
        self.started = Some(now);
    }
}
