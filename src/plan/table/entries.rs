//! The table itself, and the counts and indexes that it keeps in step with its entries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::claims::{Claim, StackClaims, Wanted};
use super::conflicts::Conflicts;
use super::entry::Entry;
use super::launches::Launches;
use super::tally::{Progress, Share, Tally};
use crate::object::{GroupKind, Object, ObjectId};
use crate::plan::agenda::{Agenda, Need, Subject};
use crate::plan::hashes::ObjectKey;
use crate::plan::live::{Baseline, Kinds};
use crate::stack::{Revision, StackName};

/// With more claims than this, judging an object after each new one would cost more than all other work.
const CROWD: usize = 16;

pub struct Table {
    entries: HashMap<ObjectId, Box<Entry>>,
    /// A stack stays here until its last object has left its tally.
    stacks: HashMap<StackName, Box<StackRow>>,
    conflicts: Conflicts,
    launches: Launches,
    /// How many entries have a claim.
    claimed: usize,
    /// How many are applied.
    done: usize,
    /// Workloads that restart when their config changes.
    restarters: HashSet<ObjectId>,
    /// The target of each wanted HorizontalPodAutoscaler.
    scale_targets: HashMap<ObjectId, ObjectId>,
    /// Baselines from the last run, until their objects turn up.
    stored_baselines: HashMap<ObjectKey, Baseline>,
    /// The state directory said nothing of what earlier runs applied.
    started_without_baselines: bool,
}

#[derive(Default)]
struct StackRow {
    claims: StackClaims,
    tally: Tally,
}

impl Table {
    pub fn new(stored_baselines: HashMap<ObjectKey, Baseline>) -> Self {
        Self {
            entries: HashMap::new(),
            stacks: HashMap::new(),
            conflicts: Conflicts::default(),
            launches: Launches::default(),
            claimed: 0,
            done: 0,
            restarters: HashSet::new(),
            scale_targets: HashMap::new(),
            started_without_baselines: stored_baselines.is_empty(),
            stored_baselines,
        }
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Entry> {
        self.entries.get(id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &ObjectId) -> Option<&mut Entry> {
        self.entries.get_mut(id).map(Box::as_mut)
    }

    /// All entries, in no order.
    pub fn entries(&self) -> impl Iterator<Item = (&ObjectId, &Entry)> {
        self.entries.iter().map(|(id, entry)| (id, &**entry))
    }

    pub fn wanted(&self, id: &ObjectId) -> Option<&Wanted> {
        self.get(id)?.wanted()
    }

    /// `None` unless it is wanted.
    pub fn progress_of(&self, id: &ObjectId) -> Option<Progress> {
        Some(self.get(id)?.share()?.progress)
    }

    /// It is wanted, and not yet ready.
    pub fn is_coming(&self, id: &ObjectId) -> bool {
        let share = self.get(id).and_then(Entry::share);
        share.is_some_and(|share| share.ready != Some(true))
    }

    pub fn tally(&self, stack: &str) -> &Tally {
        self.stacks
            .get(stack)
            .map_or(Tally::EMPTY, |row| &row.tally)
    }

    /// What the stack's files declare beyond its enforced revision.
    pub fn proposed(&self, stack: &str) -> &[Arc<Object>] {
        self.stacks
            .get(stack)
            .map_or(&[], |row| row.claims.proposed())
    }

    pub fn conflicts(&self) -> &Conflicts {
        &self.conflicts
    }

    pub fn conflicts_mut(&mut self) -> &mut Conflicts {
        &mut self.conflicts
    }

    /// The notable objects of all stacks, in no order.
    pub fn notable(&self) -> impl Iterator<Item = &ObjectId> {
        self.stacks.values().flat_map(|row| &row.tally.notable)
    }

    pub fn claimed_count(&self) -> usize {
        self.claimed
    }

    pub fn done_count(&self) -> usize {
        self.done
    }

    /// Whether a wanted HorizontalPodAutoscaler targets it.
    pub fn is_scale_target(&self, workload: &ObjectId) -> bool {
        self.scale_targets.values().any(|target| target == workload)
    }

    /// Makes the stack's claims those of these revisions. With neither, the stack claims nothing.
    pub fn set_claims(
        &mut self,
        stack: &StackName,
        enforced: Option<&Arc<Revision>>,
        files: Option<&Arc<Revision>>,
        kinds: &mut Kinds,
        agenda: &mut Agenda,
    ) {
        let row = self.row(stack);
        let hand_edits = row.claims.hand_edits();
        let changes = row.claims.replace(stack, enforced, files);
        if row.claims.hand_edits() != hand_edits {
            agenda.touch_objects(&row.tally.notable);
        }
        for claim in changes.made {
            if let Some(rescoped) = kinds.add_claim(&claim.object) {
                self.identify_again(rescoped, kinds, agenda);
            }
            self.add_claim(claim, kinds, agenda);
        }
        for claim in &changes.withdrawn {
            self.remove_claim(claim, kinds, agenda);
        }
        self.drop_row_if_unused(stack);
    }

    pub fn set_wanted(&mut self, id: &ObjectId, wanted: Option<Wanted>, agenda: &mut Agenda) {
        let restarts = wanted
            .as_ref()
            .is_some_and(|wanted| wanted.config.is_some());
        let scale_target = wanted
            .as_ref()
            .and_then(|wanted| wanted.references.as_ref()?.scales.clone());
        let entry = self.entry(id);
        let has_changed = entry.set_wanted(id, wanted);
        if !has_changed {
            return;
        }
        if entry.claims().len() > 1 {
            for claim in entry.claims() {
                agenda.touch_stack(&claim.stack);
            }
        }
        if restarts {
            self.restarters.insert(id.clone());
        } else {
            self.restarters.remove(id);
        }
        if let Some(target) = scale_target {
            self.scale_targets.insert(id.clone(), target);
        } else {
            self.scale_targets.remove(id);
        }
        self.touch_restarters(id, agenda);
    }

    /// Moves the tallies by the difference, and wakes what waited. Returns whether there was any.
    pub fn set_share(&mut self, id: &ObjectId, share: Option<Share>, agenda: &mut Agenda) -> bool {
        let entry = self.entry(id);
        if entry.share() == share.as_ref() {
            return false;
        }
        let earlier = entry.set_share(share.clone(), agenda.now().wall);
        let shares = [&earlier, &share].map(Option::as_ref);
        let frontiers = shares
            .map(|share| share.map(|share| (&share.stack, self.tally(&share.stack).frontier())));
        if let Some(earlier) = &earlier {
            self.row(&earlier.stack).tally.remove(id, earlier);
            self.done -= usize::from(earlier.progress == Progress::Done);
        }
        if let Some(share) = &share {
            self.row(&share.stack).tally.add(id, share);
            self.done += usize::from(share.progress == Progress::Done);
        }
        for (stack, frontier) in frontiers.into_iter().flatten() {
            agenda.touch_stack(stack);
            if self.tally(stack).frontier() != frontier {
                agenda.wake(&Need::Progress(stack.clone()));
            }
            self.drop_row_if_unused(stack);
        }
        agenda.wake(&Need::Object(id.clone()));
        true
    }

    /// Drops the entry if nothing claims it, it is not live, and no reply is to come.
    pub fn drop_if_unused(&mut self, id: &ObjectId, kinds: &Kinds, agenda: &mut Agenda) {
        let Some(entry) = self.get(id) else { return };
        if entry.is_claimed() || entry.live().is_some() || entry.is_in_flight() {
            return;
        }
        // Its kind was never listed, so it may well be live, and count towards a mass loss.
        if let Some(baseline) = entry.baseline().filter(|_| !kinds.was_listed(id.kind())) {
            self.stored_baselines.insert(ObjectKey::of(id), baseline);
            agenda.touch(Subject::Removals);
        }
        self.entries.remove(id);
    }

    /// Ends a request whose failure someone else takes in.
    pub fn end_request(&mut self, id: &ObjectId, agenda: &mut Agenda) {
        self.entry(id).end_request();
        agenda.touch_object(id);
    }

    /// Ends the backoff of each of these.
    pub fn retry_now(&mut self, ids: &[ObjectId], agenda: &mut Agenda) {
        let now = agenda.now().instant;
        for id in ids {
            let Some(entry) = self.get_mut(id) else {
                continue;
            };
            let was_backing_off = entry.retry_now(now);
            if was_backing_off {
                agenda.touch_object(id);
            }
        }
    }

    /// Has the object checked by a dry run.
    pub fn suspect(&mut self, id: &ObjectId, agenda: &mut Agenda) {
        if let Some(entry) = self.get_mut(id) {
            entry.suspect();
            agenda.touch_object(id);
        }
    }

    /// The slow check of a resync, for changes that leave no trace in `managedFields`.
    pub fn suspect_unexplained_versions(&mut self, agenda: &mut Agenda) {
        for (id, entry) in &mut self.entries {
            if entry.may_have_drifted_unseen() {
                entry.suspect();
                agenda.touch_object(id);
            }
        }
    }

    /// The `trueup/source` of each live object, for a preview in which other files stand in for a directory.
    pub fn live_sources_mut(&mut self) -> impl Iterator<Item = &mut Arc<str>> {
        self.entries
            .values_mut()
            .filter_map(|entry| entry.live_source_mut())
    }

    pub fn launches(&self) -> &Launches {
        &self.launches
    }

    pub fn launches_mut(&mut self) -> &mut Launches {
        &mut self.launches
    }

    /// At most how many objects of earlier runs no file and no list has accounted for; `None` if unknown.
    pub fn unaccounted_count(&self) -> Option<usize> {
        (!self.started_without_baselines).then_some(self.stored_baselines.len())
    }

    pub fn forget_unaccounted(&mut self) {
        self.stored_baselines = HashMap::new();
    }

    /// The baselines, as [`Baseline::decode`] reads them.
    pub fn encode_baselines(&self) -> Vec<u8> {
        let of_entries = self
            .entries()
            .filter_map(|(id, entry)| Some((ObjectKey::of(id), entry.baseline()?)));
        let unaccounted = self
            .stored_baselines
            .iter()
            .map(|(key, baseline)| (*key, *baseline));
        let all = of_entries.chain(unaccounted);
        all.flat_map(|(key, baseline)| baseline.encode(key))
            .collect()
    }

    /// Makes the entry if there is none.
    pub(super) fn entry(&mut self, id: &ObjectId) -> &mut Entry {
        self.entries.entry(id.clone()).or_insert_with(|| {
            if self.stored_baselines.is_empty() {
                return Box::default();
            }
            Box::new(Entry::with_baseline(
                self.stored_baselines.remove(&ObjectKey::of(id)),
            ))
        })
    }

    /// Files a kind's claims anew, once it turns out to have a namespace or to have none.
    pub(super) fn identify_again(&mut self, kind: &GroupKind, kinds: &Kinds, agenda: &mut Agenda) {
        let mut claims = Vec::new();
        for (id, entry) in self.entries.iter_mut().filter(|(id, _)| id.kind() == kind) {
            self.claimed -= usize::from(entry.is_claimed());
            claims.extend(entry.take_claims());
            agenda.touch_object(id);
        }
        for claim in claims {
            agenda.touch_stack(&claim.stack);
            self.add_claim(claim, kinds, agenda);
        }
    }

    /// Touches the workloads that restart when this ConfigMap or Secret changes.
    pub(super) fn touch_restarters(&self, config: &ObjectId, agenda: &mut Agenda) {
        for workload in &self.restarters {
            let references = self
                .wanted(workload)
                .and_then(|wanted| wanted.references.as_ref());
            if references.is_some_and(|references| references.config.contains(config)) {
                agenda.touch_object(workload);
            }
        }
    }

    fn add_claim(&mut self, claim: Claim, kinds: &Kinds, agenda: &mut Agenda) {
        let id = kinds.identify(&claim.object);
        // The old key lies among the old objects in memory, and would keep their pages from being given back.
        if let Some(entry) = self.entries.remove(&id) {
            self.entries.insert(id.clone(), entry);
        }
        let entry = self.entry(&id);
        let is_first = !entry.is_claimed();
        touch_claimed(&id, entry, &claim.stack, agenda);
        entry.add_claim(claim);
        self.claimed += usize::from(is_first);
    }

    fn remove_claim(&mut self, claim: &Claim, kinds: &mut Kinds, agenda: &mut Agenda) {
        let id = kinds.identify(&claim.object);
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        let had_it = entry.remove_claim(claim);
        if had_it {
            self.claimed -= usize::from(!entry.is_claimed());
            kinds.remove_claim(id.kind());
            touch_claimed(&id, entry, &claim.stack, agenda);
        }
    }

    fn row(&mut self, stack: &StackName) -> &mut StackRow {
        self.stacks.entry(stack.clone()).or_default()
    }

    fn drop_row_if_unused(&mut self, stack: &StackName) {
        if self
            .stacks
            .get(stack)
            .is_some_and(|row| row.claims.is_empty() && row.tally.objects == 0)
        {
            self.stacks.remove(stack);
        }
    }

    /// Counts everything again from the entries, and compares.
    #[cfg(test)]
    pub fn assert_counts(&self, kinds: &Kinds) {
        let mut tallies = HashMap::<&StackName, Tally>::new();
        let mut by_kind = std::collections::BTreeMap::<&GroupKind, (usize, usize)>::new();
        for (id, entry) in self.entries() {
            if let Some(share) = entry.share() {
                tallies.entry(&share.stack).or_default().add(id, share);
            }
            let (claims, live) = by_kind.entry(id.kind()).or_default();
            *claims += entry.claims().len();
            *live += usize::from(entry.live().is_some());
        }
        for stack in self.stacks.keys().chain(tallies.keys().copied()) {
            assert_eq!(
                self.tally(stack),
                tallies.get(stack).unwrap_or(Tally::EMPTY),
                "{stack}"
            );
        }
        by_kind.retain(|_, counts| *counts != (0, 0));
        assert_eq!(kinds.counts(), by_kind);
        assert_eq!(
            self.claimed,
            self.entries()
                .filter(|(_, entry)| entry.is_claimed())
                .count()
        );
        assert_eq!(
            self.done as u32,
            tallies.values().map(|tally| tally.done).sum::<u32>()
        );
    }
}

/// After `stack` has changed its claims on the entry.
fn touch_claimed(id: &ObjectId, entry: &Entry, stack: &StackName, agenda: &mut Agenda) {
    let is_anothers = entry.wanted().is_some_and(|wanted| wanted.stack != *stack);
    if is_anothers && entry.claims().len() > CROWD {
        agenda.put_off(id, stack);
    } else {
        agenda.touch_object(id);
    }
}
