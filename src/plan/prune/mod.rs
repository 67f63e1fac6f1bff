//! Decides when something that the files no longer declare may go. `docs/safety.md` numbers the rules.
//!
//! - A **removal** is an object, or an upper directory's override or cover, that no file declares any more.
//! - A **cover** is a mask or a replacement of a whole stack in a lower directory.
//! - A **hold** is a reason why a removal must not go ahead. `rules` finds them, from [`Facts`] alone.
//! - An **approval** lifts holds. It comes from `trueup prune --yes`, or from a token in the config.
//! - A removal is **due** once it has been free of holds for the delay; `absence` keeps that time.
//!
//! Nothing is handed out between a call of [`Pruner::invalidate`] and the next [`Pruner::review`], so every
//! deletion rests on facts that are still true.

mod absence;
mod deletions;
mod facts;
mod losses;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use absence::after;
pub use deletions::PodUsage;
pub use facts::{
    Facts, ObjectFacts, Place, Policy, Presence, Progress, Rank, Removal, Situation, StackSize,
};
pub use losses::Losses;
pub use rules::{Power, Rule, is_protected_kind};

use super::{Effect, Now};
use crate::object::{Checksum, ObjectId, StackName};
use crate::status::{Held, PendingDeletion, Timestamp};
use absence::{Absence, Activity};
use deletions::{Candidate, Deletions, Wait};
use rules::Hold;

/// With more removals than this, reviews are spaced by what they cost.
const MANY: usize = 50;
const COST_OF_ONE: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct Pruner {
    removals: BTreeMap<Removal, Tracked>,
    /// How many removals came from each directory.
    by_directory: HashMap<Arc<str>, usize>,
    activity: HashMap<Arc<str>, Activity>,
    /// When each mass loss began, if that was in this run.
    losses_began: losses::Beginnings,
    deletions: Deletions,
    held: usize,
    stale: bool,
    next_review: Option<Instant>,
}

struct Tracked {
    stack: StackName,
    directory: Option<Arc<str>>,
    since: Timestamp,
    absence: Absence,
    /// As of the last review.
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

#[derive(Clone)]
enum Approval {
    /// It lasts while the token is in the config, and waits out the delay.
    Token(Arc<str>),
    Command {
        power: Power,
        at: Instant,
    },
}

/// Why something is no removal any more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    DeclaredAgain,
    Gone,
}

/// What a review asks of its caller.
#[derive(Default)]
pub struct Review {
    pub effects: Vec<Effect>,
    /// Overrides and covers whose time is up: the lower directory takes over.
    pub lifted: Vec<Removal>,
    pub wake: Option<Instant>,
}

impl Pruner {
    pub fn invalidate(&mut self) {
        self.stale = true;
    }

    /// Starts or goes on following a removal. `own_doing` is for changes that our delete of it causes.
    pub fn track(
        &mut self,
        removal: Removal,
        stack: &StackName,
        directory: Option<&Arc<str>>,
        own_doing: bool,
        now: Now,
    ) {
        let tracked = self
            .removals
            .entry(removal)
            .or_insert_with(|| Tracked::new(stack, now));
        self.stale |= tracked.started.is_none() || !own_doing;
        if tracked.directory.as_ref() != directory {
            count(&mut self.by_directory, tracked.directory.as_ref(), -1);
            count(&mut self.by_directory, directory, 1);
            tracked.directory = directory.cloned();
        }
    }

    pub fn untrack(&mut self, removal: &Removal, end: End, now: Instant) {
        let Some(tracked) = self.removals.remove(removal) else {
            return;
        };
        count(&mut self.by_directory, tracked.directory.as_ref(), -1);
        if let (End::DeclaredAgain, Some(directory), None) =
            (end, tracked.directory, tracked.started)
        {
            self.activity
                .entry(directory)
                .or_default()
                .note_return(&tracked.absence, now);
        }
        // The end of each delete in a long queue needs no new review.
        self.stale |= tracked.started.is_none() || !self.deletions.has_queue();
    }

    /// A file in this directory has changed.
    pub fn note_activity(&mut self, directory: &Arc<str>, now: Instant) {
        self.activity
            .entry(directory.clone())
            .or_default()
            .note_change(now);
        self.stale = true;
    }

    /// A reading of all files that began at `started` has been taken in.
    pub fn scanned(&mut self, started: Instant, now: Instant) {
        self.deletions.scanned(started, now);
        self.stale = true;
    }

    pub fn set_pod_usage(&mut self, usage: Result<PodUsage, String>) {
        self.deletions.set_pod_usage(usage);
        self.stale = true;
    }

    /// The watch of pods ended with the connection.
    pub fn forget_pods(&mut self) {
        self.deletions.forget_pods();
        self.stale = true;
    }

    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// When a review may next run unless it is urgent, if that is later than now.
    pub fn resting_until(&self, now: Instant) -> Option<Instant> {
        self.next_review.filter(|next| *next > now)
    }

    /// Works out the holds and what may go now. `facts` has one entry for each of [`Self::removals`].
    pub fn review(
        &mut self,
        facts: Vec<Facts>,
        situation: &Situation,
        losses: &mut Losses,
        now: Instant,
    ) -> Review {
        self.stale = false;
        self.next_review = (facts.len() > MANY).then(|| now + COST_OF_ONE * facts.len() as u32);
        losses.update(&facts, situation, &mut self.losses_began, now);
        for facts in facts {
            let Some(tracked) = self.removals.get_mut(&facts.removal) else {
                continue;
            };
            tracked.holds = rules::holds(&facts, situation, losses, self.deletions.pods_unlisted());
            tracked.facts = Some(facts);
            tracked.apply_approval(situation.policy);
        }
        self.give_tokens(situation.policy);
        self.hold_prerequisites();
        self.keep_time(situation.policy, now);
        self.held = self
            .removals
            .values()
            .filter(|tracked| !tracked.holds.is_empty())
            .count();

        let mut review = self.schedule(situation, now);
        for lifted in &review.lifted {
            losses.note_gone(lifted);
        }
        if situation.is_settled {
            review.effects.extend(self.announce());
        }
        review
    }

    fn give_tokens(&mut self, policy: &Policy) {
        let mut groups = BTreeMap::<_, Vec<(&Removal, &mut Tracked)>>::new();
        for (removal, tracked) in &mut self.removals {
            tracked.token = None;
            if let Some(first) = tracked
                .holds
                .first()
                .filter(|first| first.power() == Power::Confirmed)
            {
                let group = (
                    first.clone(),
                    tracked.stack.clone(),
                    removal.object().is_some(),
                );
                groups.entry(group).or_default().push((removal, tracked));
            }
        }
        for members in groups.into_values() {
            let identities =
                Checksum::of_parts(members.iter().map(|(removal, _)| removal.token_text()));
            let token = Arc::<str>::from(format!("t{}", &identities.hex()[..11]));
            for (_, tracked) in members {
                if policy.approves(&token) {
                    tracked.approval = Some(Approval::Token(token.clone()));
                    tracked.holds.clear();
                } else {
                    tracked.token = Some(token.clone());
                }
            }
        }
    }

    /// A Namespace or CRD would take a held object with it.
    fn hold_prerequisites(&mut self) {
        let mut first_resident = BTreeMap::new();
        for (removal, tracked) in self
            .removals
            .iter()
            .filter(|(_, tracked)| !tracked.holds.is_empty())
        {
            for prerequisite in tracked.prerequisites() {
                first_resident
                    .entry(prerequisite.clone())
                    .or_insert_with(|| removal.clone());
            }
        }
        for (prerequisite, resident) in first_resident {
            let tracked = self.removals.get_mut(&Removal::Object(prerequisite));
            if let (Some(tracked), Removal::Object(resident), true) =
                (tracked, resident, Rule::Residents.applies())
            {
                tracked.holds.push(Hold::Contains(resident));
            }
        }
    }

    fn keep_time(&mut self, policy: &Policy, now: Instant) {
        for tracked in self.removals.values_mut() {
            let is_held = !tracked.holds.is_empty();
            tracked.absence.set_held(is_held, policy.delay, now);
            if let Some(activity) = tracked
                .directory
                .as_ref()
                .and_then(|path| self.activity.get(path))
            {
                tracked.absence.meet(activity, policy.delay);
            }
            // A command that could not be carried out must not strike weeks later.
            if is_held && matches!(tracked.approval, Some(Approval::Command { .. })) {
                tracked.approval = None;
                self.stale = true;
            }
        }
        self.activity.clear();
    }

    fn schedule(&mut self, situation: &Situation, now: Instant) -> Review {
        let candidates: Vec<_> = self
            .removals
            .values()
            .filter_map(|tracked| tracked.candidate(situation.policy))
            .collect();
        let awaits_pods = self
            .removals
            .values()
            .any(|tracked| tracked.holds.iter().any(Hold::is_about_pods));
        let (review, mut waits) = self
            .deletions
            .schedule(&candidates, awaits_pods, situation, now);
        for (removal, tracked) in &mut self.removals {
            tracked.wait = removal.object().and_then(|id| waits.remove(id));
        }
        for lifted in &review.lifted {
            if let Some(tracked) = self.removals.get_mut(lifted) {
                tracked.started = Some(now);
            }
        }
        review
    }

    fn announce(&mut self) -> Vec<Effect> {
        let mut effects = Vec::new();
        for (removal, tracked) in &mut self.removals {
            if tracked.announced.as_ref() == tracked.holds.first() {
                continue;
            }
            tracked.announced = tracked.holds.first().cloned();
            effects.extend(tracked.held(removal).map(Effect::Held));
        }
        effects
    }

    /// Approves those of `chosen` whose holds `power` can lift, with whatever must go before them. Call it
    /// straight after a review. Returns the objects that are now to be deleted.
    pub fn approve(&mut self, chosen: &[Removal], power: Power, now: Instant) -> Vec<ObjectId> {
        let is_approvable = |removal: &&Removal| {
            self.removals
                .get(removal)
                .is_some_and(|it| it.yields_to(power))
        };
        let mut approved: BTreeSet<&Removal> = chosen.iter().filter(is_approvable).collect();
        // A Namespace that stays for one held object must not have the others deleted for its sake.
        let stay_held = self
            .removals
            .iter()
            .filter(|(removal, it)| !it.holds.is_empty() && !approved.contains(removal));
        let staying: HashSet<&ObjectId> = stay_held
            .flat_map(|(_, tracked)| tracked.prerequisites())
            .collect();
        approved.retain(|removal| removal.object().is_none_or(|id| !staying.contains(id)));
        let mut lowest_rank = HashMap::<StackName, Rank>::new();
        for tracked in approved.iter().map(|removal| &self.removals[*removal]) {
            if let Some(rank) = tracked.rank().filter(|_| power == Power::Confirmed) {
                let lowest = lowest_rank.entry(tracked.stack.clone()).or_insert(rank);
                *lowest = rank.min(*lowest);
            }
        }
        let approved_objects: HashSet<&ObjectId> = approved
            .iter()
            .filter_map(|removal| removal.object())
            .collect();
        let mut to_delete = Vec::new();
        for (removal, tracked) in &mut self.removals {
            let is_free = tracked.holds.is_empty() || approved.contains(removal);
            let goes_with_it = tracked
                .prerequisites()
                .iter()
                .any(|id| approved_objects.contains(id));
            // An operator that waits out the delay must not outlive its CRDs.
            let goes_first = lowest_rank
                .get(&tracked.stack)
                .is_some_and(|lowest| tracked.rank() > Some(*lowest));
            let power = if goes_with_it && is_free {
                Power::Named
            } else if approved.contains(removal) || (goes_first && is_free) {
                power
            } else {
                continue;
            };
            tracked.approval = Some(Approval::Command { power, at: now });
            to_delete.extend(removal.object().cloned());
        }
        self.stale = true;
        to_delete
    }

    /// The next object to delete. Answer with [`Self::deletion_ended`]. `can_start` may pass one over.
    pub fn next_deletion(
        &mut self,
        can_start: impl Fn(&ObjectId) -> bool,
        now: Instant,
    ) -> Option<ObjectId> {
        if !self.stale && self.deletions.needs_new_scan(now) {
            self.stale = true;
        }
        if self.stale {
            return None;
        }
        let id = self.deletions.start_next(can_start, now)?;
        if let Some(tracked) = self.removals.get_mut(&Removal::Object(id.clone())) {
            tracked.started = Some(now);
        }
        Some(id)
    }

    pub fn deletion_ended(&mut self) {
        self.deletions.end_one();
        self.stale |= !self.deletions.has_queue() && !self.deletions.is_running();
    }

    /// Each removal, and the stack that last declared it.
    pub fn removals(&self) -> impl Iterator<Item = (&Removal, &StackName)> {
        self.removals
            .iter()
            .map(|(removal, tracked)| (removal, &tracked.stack))
    }

    /// The objects that no stack wants.
    pub fn orphans(&self) -> impl Iterator<Item = (&ObjectId, &StackName)> {
        self.removals()
            .filter_map(|(removal, stack)| Some((removal.object()?, stack)))
    }

    pub fn stack_of(&self, removal: &Removal) -> Option<&StackName> {
        Some(&self.removals.get(removal)?.stack)
    }

    /// Whether it is followed, and has not begun to go ahead.
    pub fn stands(&self, removal: &Removal) -> bool {
        self.removals
            .get(removal)
            .is_some_and(|tracked| tracked.started.is_none())
    }

    pub fn has_removals_from(&self, directory: &str) -> bool {
        self.by_directory.contains_key(directory)
    }

    /// Whether it goes ahead with nothing but time, as far as is known.
    pub fn is_under_way(&self, removal: &Removal) -> bool {
        let is_free = |tracked: &Tracked| tracked.holds.is_empty() && tracked.wait.is_none();
        self.removals
            .get(removal)
            .is_some_and(|tracked| self.stale || is_free(tracked))
    }

    pub fn is_idle(&self) -> bool {
        !self.stale && self.deletions.is_idle()
    }

    pub fn held_count(&self) -> usize {
        self.held
    }

    pub fn held(&self, removal: &Removal) -> Option<Held> {
        self.removals.get(removal)?.held(removal)
    }

    /// For an object that nothing holds. The message says which other object it waits for.
    pub fn pending(&self, id: &ObjectId, policy: &Policy) -> Option<PendingDeletion> {
        let tracked = self
            .removals
            .get(&Removal::Object(id.clone()))
            .filter(|it| it.holds.is_empty())?;
        Some(PendingDeletion {
            object: id.to_string(),
            stack: tracked.stack.clone(),
            due: tracked.since.after(
                tracked
                    .due(policy)
                    .saturating_duration_since(tracked.absence.since()),
            ),
            message: tracked.wait.as_ref().map(Wait::to_string),
        })
    }
}

impl Tracked {
    fn new(stack: &StackName, now: Now) -> Self {
        Self {
            stack: stack.clone(),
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

    fn apply_approval(&mut self, policy: &Policy) {
        if matches!(&self.approval, Some(Approval::Token(token)) if !policy.approves(token)) {
            self.approval = None;
        }
        let is_lifted = self.started.is_some() && self.object_facts().is_none();
        if is_lifted
            || self
                .object_facts()
                .is_some_and(|object| object.progress == Progress::Terminating)
        {
            self.holds.clear();
        } else if let Some(power) = self.power() {
            self.holds.retain(|hold| hold.power() > power);
        }
    }

    fn power(&self) -> Option<Power> {
        Some(match self.approval.as_ref()? {
            Approval::Token(_) => Power::Confirmed,
            Approval::Command { power, .. } => *power,
        })
    }

    /// Whether an approval of this power has something to lift, and lifts all of its own holds.
    fn yields_to(&self, power: Power) -> bool {
        let mut own = self
            .holds
            .iter()
            .filter(|hold| !matches!(hold, Hold::Contains(_)))
            .peekable();
        match own.peek() {
            Some(_) => own.all(|hold| hold.power() <= power),
            None => power == Power::Named && self.wait.is_some(),
        }
    }

    fn due(&self, policy: &Policy) -> Instant {
        match self.approval {
            Some(Approval::Command { at, .. }) => at,
            _ => self.absence.due(policy.delay),
        }
    }

    fn candidate(&self, policy: &Policy) -> Option<Candidate<'_>> {
        Some(Candidate {
            facts: self.facts.as_ref().filter(|_| self.holds.is_empty())?,
            since: self.absence.since(),
            due: self.due(policy),
            started: self.started,
            spares_pods: self.power() != Some(Power::Named),
        })
    }

    fn object_facts(&self) -> Option<&ObjectFacts> {
        self.facts.as_ref()?.object.as_ref()
    }

    fn prerequisites(&self) -> &[ObjectId] {
        self.object_facts()
            .map_or(&[], |object| &object.prerequisites)
    }

    fn rank(&self) -> Option<Rank> {
        Some(self.object_facts()?.rank)
    }

    fn held(&self, removal: &Removal) -> Option<Held> {
        let remedy = self.holds.first()?.remedy(removal);
        let reasons = self
            .holds
            .iter()
            .map(Hold::to_string)
            .collect::<Vec<_>>()
            .join("; ");
        let reason = match removal {
            Removal::Object(_) => reasons,
            Removal::Override(_) => {
                format!("a lower directory's version would replace it, but {reasons}")
            }
            Removal::Cover(_) => format!("its mask or replacement would end, but {reasons}"),
        };
        let token = self.token.as_deref().map(Into::into);
        Some(Held {
            object: removal.to_string(),
            stack: self.stack.clone(),
            reason,
            remedy,
            token,
            since: self.since,
        })
    }
}

fn count(counts: &mut HashMap<Arc<str>, usize>, directory: Option<&Arc<str>>, step: isize) {
    let Some(directory) = directory else { return };
    let count = counts.entry(directory.clone()).or_default();
    *count = count.saturating_add_signed(step);
    if *count == 0 {
        counts.remove(directory);
    }
}
