//! What the deletion of each orphan means for the objects that it owns.

use std::collections::{BTreeSet, HashMap};

use super::removals::must_stay;
use super::{Ownership, Removal, is_protected_kind};
use crate::object::{GroupKind, ObjectId};
use crate::plan::effect::OwnerQuery;
use crate::plan::table::Entry;
use crate::plan::view::View;

pub fn query(view: &View) -> OwnerQuery {
    let owner = |id: &ObjectId| Some((id.clone(), view.table.get(id)?.live()?.uid.clone()));
    let mut applied = Vec::new();
    for (id, entry) in view.table.entries() {
        if has_owner(entry)
            && let Some(resource) = view.kinds.resource(id.kind())
        {
            applied.push((id.clone(), resource.clone()));
        }
    }
    OwnerQuery {
        started: view.agenda.now().instant,
        owners: view
            .pruner
            .orphans()
            .filter_map(|(id, _)| owner(id))
            .collect(),
        applied,
    }
}

fn has_owner(entry: &Entry) -> bool {
    let live = entry.live();
    live.is_some_and(|live| live.has_owner && live.was_applied_by_us())
}

/// The ownership of each orphan that owns something or may do so unseen, or that another orphan owns.
pub fn ownership<'a>(view: &View<'a>) -> HashMap<&'a ObjectId, Ownership> {
    let mut all = HashMap::<_, Ownership>::new();
    for dependent in view.pruner.dependents().found() {
        let (id, owner) = (&dependent.id, &dependent.owner);
        let stays = view
            .table
            .get(id)
            .is_some_and(|entry| must_stay(view, id, entry));
        if stays || dependent.prune == Some(false) {
            all.entry(owner)
                .or_default()
                .kept
                .get_or_insert_with(|| id.clone());
        } else if view.pruner.stack_of(&Removal::Object(id.clone())).is_some() {
            all.entry(id).or_default().owners.push(owner.clone());
        } else if is_protected_kind(id.kind()) && dependent.prune != Some(true) {
            all.entry(owner)
                .or_default()
                .protected
                .get_or_insert_with(|| id.clone());
        }
    }
    let blind_spots = BlindSpots::of(view);
    for (id, _) in view.pruner.orphans() {
        if let Some(kind) = blind_spots.unlisted_below(id) {
            all.entry(id).or_default().unlisted = Some(kind.clone());
        }
        if blind_spots.has_unsearched_below(id) {
            all.entry(id).or_default().has_unsearched = true;
        }
    }
    all
}

/// Where objects of ours lie whose owners are unknown.
#[derive(Default)]
struct BlindSpots<'a> {
    /// Kinds that cannot be listed, each with a namespace in which we have or declare one.
    unlisted: BTreeSet<(&'a GroupKind, Option<&'a str>)>,
    /// Such a kind of which an earlier run may have left objects that no file names, in any namespace.
    unaccounted: Option<&'a GroupKind>,
    /// The namespaces of those that have an owner, if the search for it has failed.
    unsearched: BTreeSet<Option<&'a str>>,
}

impl<'a> BlindSpots<'a> {
    fn of(view: &View<'a>) -> Self {
        let mut spots = Self::default();
        let unavailable: Vec<_> = view.kinds.hiding_objects().collect();
        let has_search_failed = view.pruner.dependents().error().is_some();
        if unavailable.is_empty() && !has_search_failed {
            return spots;
        }
        for (id, entry) in view.table.entries() {
            if unavailable.contains(&id.kind()) {
                spots.unlisted.insert((id.kind(), id.namespace()));
            } else if has_search_failed && has_owner(entry) {
                spots.unsearched.insert(id.namespace());
            }
        }
        if view.table.unaccounted_count() != Some(0) {
            spots.unaccounted = unavailable
                .into_iter()
                .find(|kind| view.kinds.is_unseen(kind));
        }
        spots
    }

    fn unlisted_below(&self, owner: &ObjectId) -> Option<&'a GroupKind> {
        let in_reach = self.unlisted.iter().filter(|(_, at)| may_own(owner, *at));
        let mut kinds = in_reach.map(|(kind, _)| *kind).chain(self.unaccounted);
        // An object of that very kind is not deleted before the kind is listed again.
        kinds.find(|kind| *kind != owner.kind())
    }

    fn has_unsearched_below(&self, owner: &ObjectId) -> bool {
        self.unsearched.iter().any(|at| may_own(owner, *at))
    }
}

/// An owner in a namespace can own only what is in that namespace.
fn may_own(owner: &ObjectId, namespace: Option<&str>) -> bool {
    owner.namespace().is_none() || owner.namespace() == namespace
}
