//! All removals, and the review that works out which of them may go ahead.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::absence::{Activity, after};
use super::deletions::{Deletions, PodUsage};
use super::dependents::{Dependent, Dependents};
use super::facts::{Facts, Policy, Rank, Removal, Situation};
use super::losses::{Beginnings, Losses};
use super::rules::{self, Hold, Power};
use super::switch::Rule;
use super::tracked::TrackedRemoval;
use crate::object::{Checksum, ObjectId};
use crate::plan::agenda::{Agenda, Subject};
use crate::stack::StackName;
use crate::status::{Held, PendingDeletion};

/// With more removals than this, reviews are spaced by what they cost.
const MANY: usize = 50;
const COST_OF_ONE: Duration = Duration::from_micros(20);

/// Follows the removals, and hands out the deletions that every rule allows.
///
/// # Flow
///
/// [`Self::follow`] tells it what is a removal. Whenever the agenda has [`Subject::Removals`] due, the planner
/// gathers fresh [`Facts`] and calls [`Self::review`]. That finds the holds, runs the delays, and queues what
/// is due, which [`Self::next_deletion`] then hands out.
///
/// # Guarantees
///
/// - Nothing is handed out while a review is due, so every deletion rests on facts that are still true.
/// - Nothing is handed out until the files have been read, and the dependents found, once more since it fell due.
/// - Deletions come in the reverse order of creation.
#[derive(Default)]
pub struct Pruner {
    removals: BTreeMap<Removal, TrackedRemoval>,
    /// How many removals came from each directory.
    by_directory: HashMap<Arc<str>, usize>,
    /// The activity in each directory since the last review.
    activity: HashMap<Arc<str>, Activity>,
    /// When each mass loss began, if that was in this run.
    losses_began: Beginnings,
    /// Since when no file has declared these Jobs, whose runs are recorded.
    undeclared_runs: HashMap<ObjectId, Instant>,
    dependents: Dependents,
    deletions: Deletions,
    held: usize,
    next_review: Option<Instant>,
}

/// Whether something is a removal now.
pub enum Sighting {
    Stands {
        stack: StackName,
        directory: Option<Arc<str>>,
        /// The change that led here is probably one that our own delete caused.
        is_being_deleted: bool,
    },
    Ended(End),
}

/// Why something is no removal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    DeclaredAgain,
    Gone,
}

/// Inputs.
impl Pruner {
    pub fn follow(&mut self, removal: Removal, sighting: Sighting, agenda: &mut Agenda) {
        match sighting {
            Sighting::Ended(end) => self.untrack(&removal, end, agenda),
            Sighting::Stands {
                stack,
                directory,
                is_being_deleted,
            } => {
                if removal.object().is_some() && !self.removals.contains_key(&removal) {
                    self.dependents.note_new_orphan();
                }
                let tracked = self
                    .removals
                    .entry(removal)
                    .or_insert_with(|| TrackedRemoval::new(stack.clone(), agenda.now()));
                // The watch event of its move to another stack can arrive after that stack has dropped it.
                tracked.set_stack(stack);
                if !(tracked.has_started() && is_being_deleted) {
                    agenda.touch(Subject::Removals);
                }
                if tracked.directory() != directory.as_ref() {
                    count(&mut self.by_directory, tracked.directory(), -1);
                    count(&mut self.by_directory, directory.as_ref(), 1);
                    tracked.set_directory(directory);
                }
            }
        }
    }

    fn untrack(&mut self, removal: &Removal, end: End, agenda: &mut Agenda) {
        let Some(tracked) = self.removals.remove(removal) else {
            return;
        };
        count(&mut self.by_directory, tracked.directory(), -1);
        if let Some(directory) = tracked.directory()
            && end == End::DeclaredAgain
            && !tracked.has_started()
        {
            let activity = self.activity.entry(directory.clone()).or_default();
            activity.note_return(tracked.absence(), agenda.now().instant);
        }
        // The end of each delete in a long queue needs no new review.
        if !(tracked.has_started() && self.deletions.has_queue()) {
            agenda.touch(Subject::Removals);
        }
    }

    /// A file in this directory has changed.
    pub fn note_activity(&mut self, directory: &Arc<str>, agenda: &mut Agenda) {
        self.activity
            .entry(directory.clone())
            .or_default()
            .note_change(agenda.now().instant);
        agenda.touch(Subject::Removals);
    }

    /// A reading of all files that began at `started` has been taken in.
    pub fn scanned(&mut self, started: Instant, agenda: &mut Agenda) {
        self.deletions.scanned(started, agenda.now().instant);
        agenda.touch(Subject::Removals);
    }

    pub fn set_pod_usage(&mut self, usage: Result<PodUsage, String>, agenda: &mut Agenda) {
        self.deletions.set_pod_usage(usage);
        agenda.touch(Subject::Removals);
    }

    pub fn set_dependents(
        &mut self,
        started: Instant,
        found: Result<Vec<Dependent>, String>,
        agenda: &mut Agenda,
    ) {
        self.dependents.take_answer(started, found, agenda);
    }

    /// Has the dependents found again, with the next review.
    pub fn renew_dependents(&mut self) {
        self.dependents.renew();
    }

    /// A kind that could not be listed can be again.
    pub fn note_listed_kind(&mut self) {
        self.dependents.note_listed_kind();
    }

    /// The watch of pods and the search for dependents ended with the connection.
    pub fn disconnect(&mut self, agenda: &mut Agenda) {
        self.deletions.forget_pods();
        self.dependents.disconnect();
        agenda.touch(Subject::Removals);
    }

    /// Approves those of `chosen` whose holds `power` can lift, with whatever must go before them. Call it
    /// straight after a review. Returns the removals that are now to go ahead.
    pub fn approve(
        &mut self,
        chosen: &[Removal],
        power: Power,
        agenda: &mut Agenda,
    ) -> Vec<Removal> {
        let approved = self.approvable(chosen, power);
        let approved_objects: HashSet<_> = approved
            .iter()
            .filter_map(|removal| removal.object())
            .collect();
        // An operator that waits out the delay must not outlive its CRDs. Naming an object hurries no other.
        let lowest_ranks = if power == Power::Confirmed {
            self.lowest_ranks(&approved)
        } else {
            HashMap::new()
        };
        let mut freed = Vec::new();
        for (removal, tracked) in &mut self.removals {
            let is_approved = approved.contains(removal);
            if tracked.is_held() && !is_approved {
                continue;
            }
            let goes_with_container = tracked
                .prerequisites()
                .iter()
                .any(|id| approved_objects.contains(id));
            let goes_first = lowest_ranks
                .get(tracked.stack())
                .is_some_and(|lowest| tracked.rank() > Some(*lowest));
            if goes_with_container {
                tracked.approve(Power::Named, agenda.now().instant);
            } else if is_approved || goes_first {
                tracked.approve(power, agenda.now().instant);
            } else {
                continue;
            }
            freed.push(removal.clone());
        }
        agenda.touch(Subject::Removals);
        freed
    }

    fn approvable<'a>(&self, chosen: &'a [Removal], power: Power) -> BTreeSet<&'a Removal> {
        let yields = |removal: &&Removal| {
            self.removals
                .get(removal)
                .is_some_and(|tracked| tracked.yields_to(power))
        };
        let mut approved: BTreeSet<_> = chosen.iter().filter(yields).collect();
        // A Namespace that stays for one held object must not have the others deleted for its sake.
        let stay_held = self
            .removals
            .iter()
            .filter(|(removal, tracked)| tracked.is_held() && !approved.contains(removal));
        let staying: HashSet<_> = stay_held
            .flat_map(|(_, tracked)| tracked.prerequisites())
            .collect();
        approved.retain(|removal| removal.object().is_none_or(|id| !staying.contains(id)));
        approved
    }

    /// The lowest rank among these removals, in each stack.
    fn lowest_ranks(&self, removals: &BTreeSet<&Removal>) -> HashMap<StackName, Rank> {
        let mut lowest = HashMap::new();
        for tracked in removals
            .iter()
            .filter_map(|removal| self.removals.get(removal))
        {
            let Some(rank) = tracked.rank() else { continue };
            let of_stack = lowest.entry(tracked.stack().clone()).or_insert(rank);
            *of_stack = rank.min(*of_stack);
        }
        lowest
    }
}

/// The review.
impl Pruner {
    /// If one is due but too soon after a costly one, sets a timer for it instead.
    pub fn is_review_due(&self, agenda: &mut Agenda) -> bool {
        if !agenda.has_removals_due() {
            return false;
        }
        let Some(next) = self.next_review.filter(|next| *next > agenda.now().instant) else {
            return true;
        };
        agenda.touch_at(next, Subject::Clock);
        false
    }

    /// `facts` has one entry for each of [`Self::removals`]. Returns the overrides and covers whose time is
    /// up, so that the lower directory takes over.
    pub fn review(
        &mut self,
        facts: Vec<Facts>,
        situation: &Situation,
        losses: &mut Losses,
        agenda: &mut Agenda,
    ) -> Vec<Removal> {
        let now = agenda.now().instant;
        let policy = situation.policy;
        agenda.take_removals();
        self.next_review = (facts.len() > MANY).then(|| now + COST_OF_ONE * facts.len() as u32);

        losses.update(&facts, situation, &mut self.losses_began, now);
        for facts in facts {
            let Some(tracked) = self.removals.get_mut(&facts.removal) else {
                continue;
            };
            let holds = rules::holds(&facts, situation, losses, self.deletions.pods_unlisted());
            tracked.set_holds(facts, holds, policy);
        }
        self.give_tokens(policy);
        // Owners come first, since one that is held in turn holds its Namespace and its CRD.
        self.hold_along(Rule::OwnsHeld, TrackedRemoval::owners);
        self.hold_along(Rule::Residents, TrackedRemoval::prerequisites);
        self.held = self
            .removals
            .values()
            .filter(|tracked| tracked.is_held())
            .count();

        let activity = std::mem::take(&mut self.activity);
        for tracked in self.removals.values_mut() {
            let of_directory = tracked
                .directory()
                .and_then(|directory| activity.get(directory));
            tracked.keep_time(of_directory, policy, agenda);
        }
        let lifted = self.schedule(situation, agenda);
        for removal in &lifted {
            losses.note_gone(removal);
        }
        if situation.is_settled {
            for (removal, tracked) in &mut self.removals {
                tracked.announce(removal, agenda);
            }
        }
        lifted
    }

    /// Call it after each review. Returns whether to ask the cluster what the orphans own.
    pub fn start_finding_dependents(&mut self, is_surveyed: bool, agenda: &mut Agenda) -> bool {
        if self.orphans().next().is_none() {
            self.dependents.forget();
        }
        is_surveyed && self.dependents.start(agenda)
    }

    /// A token stands for what one stack holds for one reason.
    fn give_tokens(&mut self, policy: &Policy) {
        let mut groups = BTreeMap::<_, Vec<(&Removal, &mut TrackedRemoval)>>::new();
        for (removal, tracked) in &mut self.removals {
            if let Some(first) = tracked
                .holds()
                .first()
                .filter(|first| first.power() == Power::Confirmed)
            {
                let group = (
                    first.clone(),
                    tracked.stack().clone(),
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
                tracked.set_token(token.clone(), policy);
            }
        }
    }

    /// Holds the removals that would take a held object with them. `containers` names those of each object.
    fn hold_along(&mut self, rule: Rule, containers: fn(&TrackedRemoval) -> &[ObjectId]) {
        if !rule.applies() {
            return;
        }
        let mut first_residents = BTreeMap::new();
        for (removal, tracked) in self
            .removals
            .iter()
            .filter(|(_, tracked)| tracked.is_held())
        {
            let Some(resident) = removal.object() else {
                continue;
            };
            for container in containers(tracked) {
                first_residents
                    .entry(container.clone())
                    .or_insert_with(|| resident.clone());
            }
        }
        for (container, resident) in first_residents {
            if let Some(tracked) = self.removals.get_mut(&Removal::Object(container)) {
                tracked.hold_for(resident);
            }
        }
    }

    fn schedule(&mut self, situation: &Situation, agenda: &mut Agenda) -> Vec<Removal> {
        let candidates: Vec<_> = self
            .removals
            .values()
            .filter_map(|tracked| tracked.candidate(situation.policy))
            .collect();
        let awaits_pods = self
            .removals
            .values()
            .flat_map(TrackedRemoval::holds)
            .any(Hold::is_about_pods);
        let mut schedule = self.deletions.schedule(
            &candidates,
            awaits_pods,
            &mut self.dependents,
            situation,
            agenda,
        );
        for (removal, tracked) in &mut self.removals {
            tracked.set_wait(removal.object().and_then(|id| schedule.waits.remove(id)));
        }
        for lifted in &schedule.lifted {
            if let Some(tracked) = self.removals.get_mut(lifted) {
                tracked.start(agenda.now().instant);
            }
        }
        schedule.lifted
    }

    /// The recorded runs that no file has declared for the delay. A run is
    /// forgotten as carefully as an object is pruned, or `rm` and `cp` would run its Job again.
    pub fn expired_runs(
        &mut self,
        undeclared: Vec<ObjectId>,
        delay: Duration,
        agenda: &mut Agenda,
    ) -> Vec<ObjectId> {
        let now = agenda.now().instant;
        let earlier = std::mem::take(&mut self.undeclared_runs);
        let mut expired = Vec::new();
        for id in undeclared {
            let since = earlier.get(&id).copied().unwrap_or(now);
            let due = after(since, delay);
            if due <= now {
                expired.push(id);
            } else {
                agenda.touch_at(due, Subject::Removals);
                self.undeclared_runs.insert(id, since);
            }
        }
        expired
    }

    /// The next object to delete. Answer with [`Self::deletion_ended`]. `can_start` may pass one over.
    pub fn next_deletion(
        &mut self,
        can_start: impl Fn(&ObjectId) -> bool,
        agenda: &mut Agenda,
    ) -> Option<ObjectId> {
        let now = agenda.now().instant;
        if self.deletions.needs_new_scan(now) {
            agenda.touch(Subject::Removals);
        }
        if agenda.has_removals_due() {
            return None;
        }
        let id = self.deletions.start_next(can_start, now)?;
        if let Some(tracked) = self.removals.get_mut(&Removal::Object(id.clone())) {
            tracked.start(now);
        }
        Some(id)
    }

    pub fn deletion_ended(&mut self, agenda: &mut Agenda) {
        self.deletions.end_one();
        if !self.deletions.has_queue() && !self.deletions.is_running() {
            agenda.touch(Subject::Removals);
        }
    }
}

/// What is known, as of the last review.
impl Pruner {
    /// Each removal, and the stack that last declared it.
    pub fn removals(&self) -> impl Iterator<Item = (&Removal, &StackName)> {
        self.removals
            .iter()
            .map(|(removal, tracked)| (removal, tracked.stack()))
    }

    /// The objects that no stack wants.
    pub fn orphans(&self) -> impl Iterator<Item = (&ObjectId, &StackName)> {
        self.removals()
            .filter_map(|(removal, stack)| Some((removal.object()?, stack)))
    }

    pub fn stack_of(&self, removal: &Removal) -> Option<&StackName> {
        Some(self.removals.get(removal)?.stack())
    }

    /// Whether it is followed, and has not begun to go ahead.
    pub fn stands(&self, removal: &Removal) -> bool {
        self.removals
            .get(removal)
            .is_some_and(|tracked| !tracked.has_started())
    }

    pub fn has_removals_from(&self, directory: &str) -> bool {
        self.by_directory.contains_key(directory)
    }

    /// Whether it goes ahead with nothing but time, as far as is known.
    pub fn is_under_way(&self, removal: &Removal, agenda: &Agenda) -> bool {
        let Some(tracked) = self.removals.get(removal) else {
            return false;
        };
        agenda.has_removals_due() || !(tracked.is_held() || tracked.is_waiting())
    }

    pub fn is_idle(&self, agenda: &Agenda) -> bool {
        !agenda.has_removals_due() && self.deletions.is_idle() && self.dependents.is_idle()
    }

    pub fn dependents(&self) -> &Dependents {
        &self.dependents
    }

    pub fn held_count(&self) -> usize {
        self.held
    }

    pub fn held(&self, removal: &Removal) -> Option<Held> {
        self.removals.get(removal)?.held(removal)
    }

    /// The pending deletion of an orphan that nothing holds. Its message says which other object it waits for.
    pub fn pending(&self, id: &ObjectId, policy: &Policy) -> Option<PendingDeletion> {
        self.removals
            .get(&Removal::Object(id.clone()))?
            .pending(id, policy)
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
