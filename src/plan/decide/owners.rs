//! What the deletion of each orphan means for the objects that it owns.

use std::collections::HashMap;

use super::removals::must_stay;
use crate::object::ObjectId;
use crate::plan::effect::OwnerQuery;
use crate::plan::prune::{Ownership, Removal, is_protected_kind};
use crate::plan::view::View;

pub fn query(view: &View) -> OwnerQuery {
    let owner = |id: &ObjectId| Some((id.clone(), view.table.get(id)?.live()?.uid.clone()));
    let mut applied = Vec::new();
    for (id, entry) in view.table.entries() {
        if entry
            .live()
            .is_some_and(|live| live.has_owner && live.was_applied_by_us())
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

/// For each orphan that owns something, or that another orphan owns.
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
    all
}
