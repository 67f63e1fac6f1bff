//! Tells the pruner what the files no longer declare, gathers its facts, and acts on its decisions.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::entry::Entry;
use super::order::Tier;
use super::prune::{
    End, Facts, ObjectFacts, Place, PodUsage, Power, Presence, Progress, Rank, Removal, Rule,
    Situation, StackSize,
};
use super::sources::BUILTIN;
use super::stack::{self, Gate};
use super::{Access, Action, Baseline, Live, Planner, Subject, Work};
use crate::object::{GroupKind, LayerState, Mode, ObjectId, ObjectRef, StackName};
use crate::status::Held;

/// Whether other daemons have the same `name`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Peers {
    #[default]
    Alone,
    /// One may be about to show itself, which puts deletions off.
    Unknown,
    /// Holds all deletions, with this reason.
    Rival(Arc<str>),
}

impl Planner {
    /// A reading of all files that began at `started` has been taken in.
    pub fn scanned(&mut self, started: Instant) {
        self.pruner.scanned(started, self.now.instant);
    }

    /// The answer to [`super::Effect::WatchPods`], again on every change.
    pub fn set_pod_usage(&mut self, usage: Result<PodUsage, String>) {
        self.pruner.set_pod_usage(usage);
    }

    pub fn set_peers(&mut self, peers: Peers) {
        if self.peers != peers {
            self.peers = peers;
            self.pruner.invalidate();
        }
    }

    /// Holds the deletion of every present orphan, because the last leader's files may have wanted it.
    pub fn dispute_orphans(&mut self) {
        self.record
            .disputed
            .extend(self.pruner.orphans().map(|(id, _)| Baseline::key(id)));
        self.pruner.invalidate();
    }

    /// The held removals that `target` names, or all.
    pub fn held_now(&mut self, target: Option<&str>) -> Result<Vec<Held>, String> {
        self.settle_now();
        Ok(self
            .removals_named(target)?
            .iter()
            .filter_map(|removal| self.pruner.held(removal))
            .collect())
    }

    /// Approves the held removals that `target` names, as far as that may be. Returns what will be deleted.
    pub fn release(&mut self, target: Option<&str>) -> Result<Vec<ObjectId>, String> {
        self.settle_now();
        let chosen = self.removals_named(target)?;
        let is_stack = |target: &str| self.is_known_stack(target);
        let Some(object) = target.filter(|target| !is_stack(target)) else {
            return Ok(self
                .pruner
                .approve(&chosen, Power::Confirmed, self.now.instant));
        };
        if chosen.len() > 1 {
            let full_name = |removal: &Removal| {
                removal
                    .object()
                    .map_or(removal.to_string(), |id| format!("{id:#}"))
            };
            let names: Vec<_> = chosen.iter().map(full_name).collect();
            return Err(format!(
                "{object} could be any of {}; name one in full",
                names.join(", ")
            ));
        }
        Ok(self.pruner.approve(&chosen, Power::Named, self.now.instant))
    }

    fn removals_named(&self, target: Option<&str>) -> Result<Vec<Removal>, String> {
        let select = |is_named: &dyn Fn(&Removal, &str) -> bool| -> Vec<_> {
            let named = self
                .pruner
                .removals()
                .filter(|(removal, stack)| is_named(removal, stack));
            named.map(|(removal, _)| removal.clone()).collect()
        };
        let Some(target) = target else {
            return Ok(select(&|_, _| true));
        };
        if self.is_known_stack(target) {
            return Ok(select(&|_, stack| stack == target));
        }
        let Ok(named) = target.parse::<ObjectRef>() else {
            return Err(self.no_such_stack(target));
        };
        let found = select(&|removal, _| match removal {
            Removal::Object(id) | Removal::Override(id) => named.matches(id),
            Removal::Cover(_) => false,
        });
        if found.is_empty() {
            return Err(format!(
                "{target} is not waiting to be deleted; `trueup prune` lists what is held"
            ));
        }
        Ok(found)
    }

    pub(super) fn is_known_stack(&self, name: &str) -> bool {
        self.stacks.contains_key(name) || self.pruner.removals().any(|(_, stack)| **stack == *name)
    }

    /// Whether our delete of this orphan has been accepted, or it is gone.
    pub fn is_pruned(&self, id: &ObjectId) -> bool {
        self.entries
            .get(id)
            .is_none_or(|entry| entry.live.is_none() || entry.is_leaving())
    }

    /// Whether an orphan that nothing holds is still to be tried.
    pub fn awaits_deletion(&self, id: &ObjectId) -> bool {
        self.pruner.is_under_way(&Removal::Object(id.clone()))
            && !self.is_pruned(id)
            && self.resource(id.kind()).is_some()
            && self
                .entries
                .get(id)
                .is_some_and(|entry| entry.setback().is_none())
    }

    pub fn has_removals_ahead(&self) -> bool {
        self.pruner.removals().any(|(removal, _)| match removal {
            Removal::Object(id) => self.awaits_deletion(id),
            _ => self.pruner.stands(removal) && self.pruner.is_under_way(removal),
        })
    }

    /// Rules 1 and 2, and their like for an override. Call it once the entry's winner is chosen.
    pub(super) fn track_removal(&mut self, id: &ObjectId) {
        let Some(entry) = self.entries.get(id) else {
            return;
        };
        let ignored = &mut self.record.removals.ignored;
        if let Some(wanted) = &entry.wanted {
            if wanted.object.annotations.mode != Mode::Ignore {
                ignored.remove(id);
            } else if entry.live.is_some() {
                ignored.insert(id.clone());
            }
        }
        let was_ignored = ignored.contains(id);
        let is_ours =
            |live: &&Live| live.fields.is_some() && live.mode != Mode::Ignore && !was_ignored;
        let live = entry.live.as_ref().filter(is_ours);
        let orphan = live.filter(|live| entry.claims.is_empty() && !self.is_frozen(&live.source));
        let lost_override = live.filter(|live| self.has_lost_override(entry, live));
        let end = if entry.claims.is_empty() {
            End::Gone
        } else {
            End::DeclaredAgain
        };
        for (removal, live) in [
            (Removal::Object(id.clone()), orphan),
            (Removal::Override(id.clone()), lost_override),
        ] {
            let Some(live) = live else {
                self.pruner.untrack(&removal, end, self.now.instant);
                continue;
            };
            let directory = self
                .directory_of(&live.source)
                .map(|(_, path, _)| path.clone());
            let own_doing = entry.busy || entry.is_leaving();
            self.pruner.track(
                removal,
                &live.stack,
                directory.as_ref(),
                own_doing,
                self.now,
            );
        }
    }

    fn has_lost_override(&self, entry: &Entry, live: &Live) -> bool {
        let Some(wanted) = entry
            .wanted
            .as_ref()
            .filter(|wanted| wanted.object.origin.source != live.source)
        else {
            return false;
        };
        let Some((layer, _, state)) = self.directory_of(&live.source) else {
            return false;
        };
        // The same content from a lower directory is a move.
        let is_move =
            *state == LayerState::Present && live.checksum == self.published(wanted).short();
        entry
            .claims
            .iter()
            .all(|claim| self.layer_of_claim(claim) < layer)
            && !is_move
            && !self.covers.was_lifted(&live.stack)
            && !self.is_left_alone(entry, wanted)
            && Rule::Overrides.applies()
    }

    /// Remembers the covers that are there, and follows those that were there and are not.
    pub(super) fn track_covers(&mut self) {
        for (stack, path) in self.covers.present() {
            let remembered = self.record.removals.covers.get(stack);
            if remembered.is_none_or(|remembered| self.layer_of(remembered) <= self.layer_of(path))
            {
                self.record
                    .removals
                    .covers
                    .insert(stack.clone(), path.clone());
            }
        }
        for (name, path) in &self.record.removals.covers {
            let cover = self
                .covers
                .present()
                .get(name)
                .map_or(0, |present| self.layer_of(present));
            let top = cover.max(self.stacks.get(name).map_or(0, |stack| stack.layer));
            let directory = self
                .directory_of(path)
                .filter(|(layer, ..)| *layer > top && Rule::Covers.applies());
            let directory = directory.map(|(_, directory, _)| directory.clone());
            let removal = Removal::Cover(name.clone());
            let was_lost = self.pruner.stands(&removal);
            if directory.is_some() {
                self.pruner
                    .track(removal, name, directory.as_ref(), false, self.now);
            } else {
                self.pruner
                    .untrack(&removal, End::DeclaredAgain, self.now.instant);
            }
            if was_lost != directory.is_some() {
                self.dirty_stacks.insert(name.clone());
            }
        }
    }

    /// The path of the stack's mask or replacement, if that is gone and still stands.
    pub(super) fn lost_cover(&self, name: &StackName) -> Option<&Arc<str>> {
        self.record
            .removals
            .covers
            .get(name)
            .filter(|_| self.pruner.stands(&Removal::Cover(name.clone())))
    }

    /// Nothing is unread, and every kind has been listed or has said why it cannot be.
    pub(super) fn has_read_everything(&self) -> bool {
        self.has_read_files
            && self.has_surveyed()
            && self.totals.unread == 0
            && self.lost_directories().next().is_none()
    }

    /// What no stack claims is really unwanted, and what the index lacks is really gone.
    pub(super) fn knows_everything(&self) -> bool {
        self.has_read_everything() && self.unlisted_kinds().next().is_none()
    }

    /// Directories that cannot be read, and those that supplied something and are absent or empty.
    pub(super) fn lost_directories(&self) -> impl Iterator<Item = &(Arc<str>, LayerState)> {
        self.directories.iter().filter(|(path, state)| match state {
            LayerState::Unreadable(_) => true,
            LayerState::Absent | LayerState::Empty => self.pruner.has_removals_from(path),
            LayerState::Present => false,
        })
    }

    /// Has the pruner judge again, if need be. Unless `urgent`, reviews of many removals are spaced out.
    /// Returns whether that calls for another round.
    pub(super) fn review_removals(&mut self, urgent: bool) -> bool {
        if !self.pruner.is_stale() {
            return false;
        }
        if let Some(next) = self
            .pruner
            .resting_until(self.now.instant)
            .filter(|_| !urgent)
        {
            self.timers.insert((next, Subject::Pruning));
            return false;
        }
        let is_complete = self.knows_everything();
        if is_complete && !self.options.preview {
            self.forget_unwanted();
        }
        let facts = self.gather_facts();
        let (entries, covers) = (&self.entries, &self.record.removals.covers);
        let declared = |keys: &BTreeSet<u32>| {
            let claimed = entries.iter().filter(|(_, entry)| !entry.claims.is_empty());
            let objects = claimed.map(|(id, _)| Removal::Object(id.clone()));
            let all = objects.chain(covers.keys().cloned().map(Removal::Cover));
            all.map(|removal| removal.key())
                .filter(|key| keys.contains(key))
                .collect()
        };
        let situation = Situation {
            policy: &self.options.prune,
            unread: self.unread_sources(),
            rival: if let Peers::Rival(why) = &self.peers {
                Some(why.clone())
            } else {
                None
            },
            unseen: self.unseen_objects(),
            is_surveyed: self.has_surveyed(),
            is_complete,
            is_settled: self.has_surveyed() && self.totals.working == 0,
            may_delete: self.access == Access::Write && self.peers != Peers::Unknown,
            is_preview: self.options.preview,
            declared: &declared,
        };
        let review = self.pruner.review(
            facts,
            &situation,
            &mut self.record.removals.losses,
            self.now.instant,
        );
        self.effects.extend(review.effects);
        self.timers
            .extend(review.wake.map(|wake| (wake, Subject::Pruning)));
        for removal in review.lifted {
            self.lift(removal);
        }
        self.pruner.is_stale()
    }

    fn lift(&mut self, removal: Removal) {
        self.pruner.invalidate();
        match &removal {
            Removal::Object(id) | Removal::Override(id) => self.dirty_objects.push(id.clone()),
            Removal::Cover(name) => {
                self.pruner.untrack(&removal, End::Gone, self.now.instant);
                self.record.removals.covers.remove(name);
                self.covers.lift(name.clone());
                self.dirty_stacks.insert(name.clone());
                self.touch_troubled();
                self.track_covers();
            }
        }
    }

    /// An empty directory was read, so nothing can have moved there.
    fn unread_sources(&self) -> Vec<Arc<str>> {
        if self.totals.unread > 0
            && let Some((name, _)) = self.stacks.iter().find(|(_, stack)| stack.standing.unread)
        {
            return vec![format!("stack {name}").into()];
        }
        let lost = self
            .lost_directories()
            .filter(|(_, state)| *state != LayerState::Empty);
        lost.map(|(path, _)| path.clone()).collect()
    }

    fn gather_facts(&self) -> Vec<Facts> {
        if self.pruner.removals().next().is_none() {
            return Vec::new();
        }
        let mut layer_sizes = vec![0; self.directories.len() + 1];
        for stack in self.stacks.values() {
            layer_sizes[stack.layer] += stack.latest().map_or(0, |latest| latest.objects.len());
        }
        let containers = Containers::of(self);
        let needed = containers.needed(self);
        let aliases = self.aliased_uids();
        let mut unapplied = HashMap::new();
        let facts_of = |(removal, stack): (&Removal, &StackName)| {
            let (source, orphan) = match removal {
                Removal::Cover(name) => (self.record.removals.covers.get(name)?, None),
                Removal::Override(id) => (&self.entries.get(id)?.live.as_ref()?.source, None),
                Removal::Object(id) => {
                    let entry = self.entries.get(id)?;
                    let live = entry.live.as_ref()?;
                    (&live.source, Some((id, entry, live)))
                }
            };
            let object = orphan.map(|(id, entry, live)| ObjectFacts {
                prune: live.prune,
                has_unknown_annotation: live.has_unknown_annotation,
                create_only: live.mode == Mode::CreateOnly,
                adopted: entry.is_adopted(),
                paused: self.is_paused(stack),
                unapplied: *unapplied
                    .entry(stack.clone())
                    .or_insert_with(|| self.is_unapplied(stack)),
                disputed: !self.record.disputed.is_empty()
                    && self.record.disputed.contains(&Baseline::key(id)),
                needed_by: needed.get(id).cloned(),
                unlisted_residents: self.unlisted_residents(id),
                prerequisites: containers.around(id).cloned().collect(),
                rank: Rank {
                    depth: self.depth_of(stack),
                    wave: live.wave,
                    tier: Tier::of(id.kind()),
                },
                progress: self.deletion_progress(id, entry, aliases.contains(&*live.uid)),
            });
            let place = self.place_of(source, stack, &layer_sizes);
            Some(Facts {
                removal: removal.clone(),
                stack: stack.clone(),
                stack_size: self.size_of(stack),
                place,
                object,
            })
        };
        self.pruner.removals().filter_map(facts_of).collect()
    }

    fn place_of(&self, source: &str, stack: &StackName, layer_sizes: &[usize]) -> Place {
        if source.starts_with(BUILTIN) {
            let is_foreign = self.options.other_files && !self.stacks.contains_key(stack);
            return if is_foreign {
                Place::ForeignBuiltin
            } else {
                Place::Builtin
            };
        }
        let Some((layer, path, state)) = self.directory_of(source) else {
            return Place::Unconfigured;
        };
        let presence = match state {
            LayerState::Present => Presence::Present,
            LayerState::Empty => Presence::Empty,
            LayerState::Absent | LayerState::Unreadable(_) => Presence::Lost,
        };
        Place::Directory {
            path: path.clone(),
            presence,
            size: layer_sizes[layer],
        }
    }

    fn size_of(&self, name: &StackName) -> StackSize {
        match self.stacks.get(name) {
            None => StackSize::Gone,
            Some(stack) if stack.unread.is_some() => StackSize::Unread,
            Some(stack) => {
                StackSize::Objects(stack.latest().map_or(0, |latest| latest.objects.len()))
            }
        }
    }

    fn depth_of(&self, name: &StackName) -> u32 {
        let present = self.stacks.get(name).map(|stack| stack.depth);
        present
            .or_else(|| self.former_depths.get(name).copied())
            .unwrap_or(0)
    }

    fn deletion_progress(&self, id: &ObjectId, entry: &Entry, is_alias: bool) -> Progress {
        let is_backing_off = entry
            .setback()
            .is_some_and(|setback| setback.retry_at > self.now.instant);
        if entry.is_leaving() {
            Progress::Terminating
        } else if is_alias || is_backing_off || self.resource(id.kind()).is_none() {
            Progress::Blocked
        } else {
            Progress::Deletable
        }
    }

    fn is_unapplied(&self, name: &StackName) -> bool {
        let Some(stack) = self.stacks.get(name) else {
            return false;
        };
        if self.options.preview {
            return stack.gate != Gate::Open;
        }
        let only_drifted = |id: &ObjectId| {
            let entry = self.entries.get(id);
            let applied =
                entry.and_then(|entry| Some(entry.baseline?.stamp == entry.wanted.as_ref()?.stamp));
            applied == Some(true) || self.progress_of(id) == Some(stack::Progress::Done)
        };
        stack.gate != Gate::Open
            || stack.standing.working
            || !stack.tally.troubled.iter().all(only_drifted)
    }

    fn unlisted_residents(&self, id: &ObjectId) -> Option<GroupKind> {
        let may_live_in = |kind: &&GroupKind| match id.name().split_once('.') {
            Some((_, group)) if id.kind().is_crd() => kind.group() == group,
            _ => id.kind().is_namespace() && !kind.is_namespace() && !kind.is_crd(),
        };
        let is_container = id.kind().is_namespace() || id.kind().is_crd();
        is_container
            .then(|| self.unlisted_kinds().find(may_live_in).cloned())
            .flatten()
    }

    /// Events are served under both `v1` and `events.k8s.io`, so an orphan can be a wanted object.
    fn aliased_uids(&self) -> HashSet<&str> {
        let has_twin = |kind: &GroupKind| {
            self.kinds
                .keys()
                .any(|other| other != kind && other.kind() == kind.kind())
        };
        let orphaned: HashSet<_> = self.pruner.orphans().map(|(id, _)| id.kind()).collect();
        if !orphaned.into_iter().any(has_twin) {
            return HashSet::new();
        }
        let claimed = self
            .entries
            .values()
            .filter(|entry| !entry.claims.is_empty());
        claimed
            .filter_map(|entry| Some(&*entry.live.as_ref()?.uid))
            .collect()
    }

    pub(super) fn next_deletion(&mut self) -> Option<Action> {
        let (entries, kinds) = (&self.entries, &self.kinds);
        let can_start = |id: &ObjectId| {
            entries
                .get(id)
                .is_some_and(|entry| entry.claims.is_empty() && !entry.busy && entry.live.is_some())
                && kinds
                    .get(id.kind())
                    .is_some_and(|kind| kind.resource.is_some())
        };
        let id = self.pruner.next_deletion(can_start, self.now.instant)?;
        let resource = self.kinds.get(id.kind())?.resource.clone()?;
        let entry = self.entries.get_mut(&id)?;
        entry.busy = true;
        let live = entry.live.as_ref()?;
        Some(Action {
            stack: live.stack.clone(),
            work: Work::Delete {
                uid: live.uid.clone(),
            },
            id,
            resource,
        })
    }
}

/// The Namespaces and CRDs among the orphans. Deleting one deletes what lives in it.
struct Containers<'a> {
    namespaces: HashMap<&'a str, &'a ObjectId>,
    definitions: HashMap<&'a GroupKind, &'a ObjectId>,
}

impl<'a> Containers<'a> {
    fn of(planner: &'a Planner) -> Self {
        let named = |is_it: fn(&GroupKind) -> bool| -> HashMap<&str, &ObjectId> {
            planner
                .pruner
                .orphans()
                .filter(|(id, _)| is_it(id.kind()))
                .map(|(id, _)| (id.name(), id))
                .collect()
        };
        let crds = named(GroupKind::is_crd);
        let definition = |kind: &'a GroupKind| {
            let name = match planner.resource(kind) {
                Some(resource) => format!("{}.{}", resource.plural, kind.group()),
                None => planner.definers.get(kind)?.name().to_owned(),
            };
            Some((kind, *crds.get(&*name)?))
        };
        let definitions = planner
            .kinds
            .keys()
            .filter(|_| !crds.is_empty())
            .filter_map(definition)
            .collect();
        Self {
            namespaces: named(GroupKind::is_namespace),
            definitions,
        }
    }

    fn around(&self, id: &ObjectId) -> impl Iterator<Item = &'a ObjectId> + use<'a> {
        let namespace = id.namespace().and_then(|name| self.namespaces.get(name));
        namespace
            .copied()
            .into_iter()
            .chain(self.definitions.get(id.kind()).copied())
    }

    /// Each container in which something stays, with the first such object.
    fn needed(&self, planner: &Planner) -> HashMap<ObjectId, ObjectId> {
        let mut needed = HashMap::<ObjectId, ObjectId>::new();
        if self.namespaces.is_empty() && self.definitions.is_empty() {
            return needed;
        }
        let is_kept = |live: &Live| {
            live.prune == Some(false)
                || live.mode == Mode::Ignore
                || planner.is_frozen(&live.source)
        };
        let stays =
            |entry: &Entry| !entry.claims.is_empty() || entry.live.as_ref().is_some_and(is_kept);
        let staying = planner
            .entries
            .iter()
            .filter(|(_, entry)| stays(entry))
            .map(|(id, _)| id);
        for id in staying.chain(&planner.record.removals.ignored) {
            for container in self.around(id) {
                let first = needed
                    .entry(container.clone())
                    .or_insert_with(|| id.clone());
                *first = id.min(first).clone();
            }
        }
        needed
    }
}
