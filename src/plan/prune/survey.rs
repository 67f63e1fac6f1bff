//! Gathers what the pruner's rules need to know, so that the rules themselves see nothing else.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::removals::must_stay;
use super::{
    Deletability, Facts, ObjectFacts, Ownership, Place, Policy, Presence, Rank, Removal, Situation,
    StackSize, owners,
};
use crate::object::{GroupKind, Mode, ObjectId};
use crate::plan::conditions::Peers;
use crate::plan::hashes::ObjectKey;
use crate::plan::live::Live;
use crate::plan::order::Tier;
use crate::plan::release::phases::is_before_objects;
use crate::plan::rollout::Gate;
use crate::plan::rollout::permits::stands_in_the_way;
use crate::plan::table::{Entry, Progress};
use crate::plan::view::View;
use crate::stack::{LayerKind, LayerRank, LayerState, StackName};

/// One entry for each removal that the pruner follows.
pub fn facts(view: &View) -> Vec<Facts> {
    if view.pruner.removals().next().is_none() {
        return Vec::new();
    }
    let survey = Survey::of(view);
    let removals = view.pruner.removals();
    removals
        .filter_map(|(removal, stack)| survey.facts(removal, stack))
        .collect()
}

pub fn situation<'p>(view: &View, policy: &'p Policy, facts: &[Facts]) -> Situation<'p> {
    let peers = view.conditions.peers();
    let unseen_count = view.table.unaccounted_count().unwrap_or(usize::MAX);
    Situation {
        policy,
        unread: unread_sources(view),
        rival: match peers {
            Peers::Rival(why) => Some(why.clone()),
            Peers::Alone | Peers::Unknown => None,
        },
        unseen: view
            .kinds
            .first_unseen()
            .map(|kind| (kind.clone(), unseen_count)),
        dependents_unknown: view.pruner.dependents().error().cloned(),
        is_surveyed: view.has_surveyed(),
        is_complete: view.knows_everything(),
        is_settled: view.has_surveyed() && view.rollouts.totals().working == 0,
        may_delete: view.conditions.may_write() && *peers != Peers::Unknown,
        is_preview: view.conditions.options().preview,
        declared_again: declared_again(view, facts),
    }
}

/// The members of stored mass losses that are no removals now, because the files declare them.
fn declared_again(view: &View, facts: &[Facts]) -> HashSet<u32> {
    let absent = view.record.removals.losses.absent_members(facts);
    if absent.is_empty() {
        return HashSet::new();
    }
    let claimed = view.table.entries().filter(|(_, entry)| entry.is_claimed());
    let objects = claimed.map(|(id, _)| Removal::Object(id.clone()));
    let covers = view
        .record
        .removals
        .covers
        .keys()
        .cloned()
        .map(Removal::Cover);
    let keys = objects.chain(covers).map(|removal| removal.key());
    keys.filter(|key| absent.contains(key)).collect()
}

fn unread_sources(view: &View) -> Vec<Arc<str>> {
    if view.rollouts.totals().unread > 0
        && let Some((name, _)) = view
            .desired
            .stacks()
            .find(|(name, _)| view.rollouts.summary(name).unread)
    {
        return vec![format!("stack {name}").into()];
    }
    // An empty or withdrawn directory hides no files, so nothing can have moved there.
    let lost = view
        .lost_directories()
        .filter(|layer| matches!(layer.state, LayerState::Absent | LayerState::Unreadable(_)));
    lost.map(|layer| layer.root.clone()).collect()
}

/// What is worked out once for all removals.
struct Survey<'a> {
    view: &'a View<'a>,
    /// How many objects each layer declares.
    layer_sizes: HashMap<LayerRank, usize>,
    containers: Containers<'a>,
    /// Each orphaned Namespace or CRD in which something stays, with the first such object.
    needed: HashMap<&'a ObjectId, &'a ObjectId>,
    ownership: HashMap<&'a ObjectId, Ownership>,
    wanted_uids: HashSet<&'a str>,
    unapplied: HashSet<&'a StackName>,
}

impl<'a> Survey<'a> {
    fn of(view: &'a View<'a>) -> Self {
        let mut layer_sizes = HashMap::new();
        for (name, declared) in view.desired.stacks() {
            *layer_sizes.entry(declared.layer).or_default() += declared_count(view, name);
        }
        let containers = Containers::of(view);
        let mut unapplied: HashSet<_> = view.pruner.orphans().map(|(_, stack)| stack).collect();
        unapplied.retain(|stack| is_unapplied(view, stack));
        Self {
            view,
            layer_sizes,
            needed: containers.needed(view),
            containers,
            ownership: owners::ownership(view),
            wanted_uids: aliased_uids(view),
            unapplied,
        }
    }

    fn facts(&self, removal: &Removal, stack: &StackName) -> Option<Facts> {
        let view = self.view;
        let (source, object) = match removal {
            Removal::Cover(name) => (view.record.removals.covers.get(name)?, None),
            Removal::Override(id) => (&view.table.get(id)?.live()?.source, None),
            Removal::Object(id) => {
                let entry = view.table.get(id)?;
                let live = entry.live()?;
                (
                    &live.source,
                    Some(self.object_facts(id, entry, live, stack)),
                )
            }
        };
        let stack_size = match view.desired.stack(stack) {
            None => StackSize::Gone,
            Some(declared) if declared.unread.is_some() => StackSize::Unread,
            Some(_) => StackSize::Objects(declared_count(view, stack)),
        };
        Some(Facts {
            removal: removal.clone(),
            stack: stack.clone(),
            stack_size,
            place: self.place(source, stack),
            object,
        })
    }

    fn object_facts(
        &self,
        id: &ObjectId,
        entry: &Entry,
        live: &Live,
        stack: &StackName,
    ) -> ObjectFacts {
        let view = self.view;
        let disputed = &view.record.disputed;
        ObjectFacts {
            prune: live.prune,
            has_unknown_annotation: live.has_unknown_annotation,
            create_only: live.mode == Mode::CreateOnly,
            adopted: entry.is_adopted(),
            paused: view.conditions.is_paused(stack),
            unapplied: self.unapplied.contains(stack) && !stands_in_the_way(view, stack, id),
            disputed: !disputed.is_empty() && disputed.contains(&ObjectKey::of(id)),
            needed_by: self.needed.get(id).map(|resident| (*resident).clone()),
            unlisted_residents: unlisted_residents(view, id),
            prerequisites: self.containers.around(id).cloned().collect(),
            ownership: self.ownership.get(id).cloned().unwrap_or_default(),
            rank: Rank {
                depth: view.desired.depth_of(stack),
                wave: live.wave,
                tier: Tier::of(id.kind()),
            },
            progress: self.deletability(id, entry, live, stack),
        }
    }

    fn place(&self, source: &str, stack: &StackName) -> Place {
        let view = self.view;
        let Some((rank, layer)) = view.desired.layers().locate(source) else {
            return Place::Unconfigured;
        };
        if layer.kind == LayerKind::Builtin {
            let is_foreign =
                view.conditions.options().other_files && view.desired.stack(stack).is_none();
            return if is_foreign {
                Place::ForeignBuiltin
            } else {
                Place::Builtin
            };
        }
        if let (Some(link), LayerState::Present) = (&layer.snapshot, &layer.state) {
            let ranks = view.desired.layers().ranks_in_snapshot(link);
            return Place::Snapshot {
                link: link.clone(),
                size: ranks.filter_map(|rank| self.layer_sizes.get(&rank)).sum(),
            };
        }
        let presence = match &layer.state {
            LayerState::Withdrawn(why) => return Place::Withdrawn(why.clone()),
            LayerState::Present => Presence::Present,
            LayerState::Empty => Presence::Empty,
            LayerState::Absent | LayerState::Unreadable(_) => Presence::Lost,
        };
        Place::Directory {
            path: layer.root.clone(),
            presence,
            size: self.layer_sizes.get(&rank).copied().unwrap_or(0),
        }
    }

    fn deletability(
        &self,
        id: &ObjectId,
        entry: &Entry,
        live: &Live,
        stack: &StackName,
    ) -> Deletability {
        let is_backing_off = entry
            .retry()
            .is_some_and(|retry| retry.at > self.view.agenda.now().instant);
        let is_unreachable = self.view.kinds.resource(id.kind()).is_none();
        let awaits_window = self.view.removal_awaits_window(stack);
        if entry.is_leaving() {
            Deletability::Terminating
        } else if is_backing_off
            || awaits_window
            || is_unreachable
            || self.wanted_uids.contains(&*live.uid)
        {
            Deletability::Blocked
        } else {
            Deletability::Deletable
        }
    }
}

fn declared_count(view: &View, name: &StackName) -> usize {
    view.latest_revision(name)
        .map_or(0, |latest| latest.objects.len())
}

/// Drift of content that was once applied does not count.
fn is_unapplied(view: &View, name: &StackName) -> bool {
    let Some(rollout) = view.rollouts.get(name) else {
        return false;
    };
    if *rollout.gate() != Gate::Open || is_before_objects(view, name) {
        return true;
    }
    if view.conditions.options().preview {
        return false;
    }
    let was_applied = |id: &ObjectId| {
        let hashes = view
            .table
            .get(id)
            .and_then(|entry| entry.baseline().zip(entry.wanted()));
        hashes.is_some_and(|(baseline, wanted)| baseline.applied_hash == wanted.applied_hash)
            || view.table.progress_of(id) == Some(Progress::Done)
    };
    view.rollouts.summary(name).working || !view.table.tally(name).notable.iter().all(was_applied)
}

/// For a Namespace or CRD, a kind that cannot be listed and may have objects in it.
fn unlisted_residents(view: &View, id: &ObjectId) -> Option<GroupKind> {
    let mut unavailable = view.kinds.unavailable();
    let found = if id.kind().is_namespace() {
        unavailable.find(|kind| !kind.is_namespace() && !kind.is_crd())
    } else if id.kind().is_crd() {
        let (_plural, group) = id.name().split_once('.')?;
        unavailable.find(|kind| kind.group() == group)
    } else {
        None
    };
    found.cloned()
}

/// Events are served under both `v1` and `events.k8s.io`, so an orphan can have a wanted object's uid.
fn aliased_uids<'a>(view: &View<'a>) -> HashSet<&'a str> {
    let has_twin = |kind: &GroupKind| {
        view.kinds
            .all()
            .any(|other| other != kind && other.kind() == kind.kind())
    };
    let orphaned: HashSet<_> = view.pruner.orphans().map(|(id, _)| id.kind()).collect();
    if !orphaned.into_iter().any(has_twin) {
        return HashSet::new();
    }
    let claimed = view.table.entries().filter(|(_, entry)| entry.is_claimed());
    claimed
        .filter_map(|(_, entry)| Some(&*entry.live()?.uid))
        .collect()
}

/// The Namespaces and CRDs among the orphans. Deleting one deletes what lives in it.
#[derive(Default)]
struct Containers<'a> {
    namespaces: HashMap<&'a str, &'a ObjectId>,
    definitions: HashMap<&'a GroupKind, &'a ObjectId>,
}

impl<'a> Containers<'a> {
    fn of(view: &View<'a>) -> Self {
        let mut containers = Self::default();
        let mut crds = HashMap::new();
        for (id, _) in view.pruner.orphans() {
            if id.kind().is_namespace() {
                containers.namespaces.insert(id.name(), id);
            } else if id.kind().is_crd() {
                crds.insert(id.name(), id);
            }
        }
        for kind in view.kinds.all().filter(|_| !crds.is_empty()) {
            let crd_name = match view.kinds.resource(kind) {
                Some(resource) => Some(format!("{}.{}", resource.plural, kind.group())),
                None => view.kinds.definition(kind).map(|crd| crd.name().to_owned()),
            };
            if let Some(crd) = crd_name.and_then(|name| crds.get(&*name)) {
                containers.definitions.insert(kind, *crd);
            }
        }
        containers
    }

    fn around(&self, id: &ObjectId) -> impl Iterator<Item = &'a ObjectId> + use<'a> {
        let namespace = id
            .namespace()
            .and_then(|name| self.namespaces.get(name).copied());
        let definition = self.definitions.get(id.kind()).copied();
        namespace.into_iter().chain(definition)
    }

    fn needed(&self, view: &View<'a>) -> HashMap<&'a ObjectId, &'a ObjectId> {
        let mut needed = HashMap::new();
        if self.namespaces.is_empty() && self.definitions.is_empty() {
            return needed;
        }
        for (id, entry) in view.table.entries() {
            if !must_stay(view, id, entry) {
                continue;
            }
            for container in self.around(id) {
                let first = needed.entry(container).or_insert(id);
                *first = id.min(*first);
            }
        }
        needed
    }
}
