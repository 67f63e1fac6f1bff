//! What a pause keeps from happening.

use std::collections::{BTreeSet, HashMap};

use crate::object::ObjectId;
use crate::plan::table::Progress;
use crate::plan::view::View;
use crate::stack::{Revision, StackName};
use crate::status::PendingChanges;

const MOST_NAMES: usize = 20;

/// The objects that would be written or removed if the stack were resumed. `None` if there are none.
pub fn pending_changes(view: &View, name: &StackName) -> Option<PendingChanges> {
    if !view.conditions.is_paused(name) {
        return None;
    }
    let is_due = |id: &&ObjectId| {
        let progress = view.table.progress_of(id);
        progress.is_some_and(|progress| progress != Progress::Done)
    };
    let drifted = view.table.tally(name).notable.iter().filter(is_due);
    let mut changed: BTreeSet<ObjectId> = drifted.cloned().collect();
    changed.extend(edited(view, name).into_iter().flatten());
    let names = changed.iter().take(MOST_NAMES).map(ObjectId::to_string);
    (!changed.is_empty()).then(|| PendingChanges {
        count: changed.len(),
        objects: names.collect(),
    })
}

/// Those in which the files differ from the enforced revision. Files that were rolled back from do not count.
fn edited(view: &View, name: &StackName) -> Option<Vec<ObjectId>> {
    let rollout = view.rollouts.get(name)?;
    let files = view.desired.stack(name)?.current()?;
    if rollout
        .rollback()
        .is_some_and(|it| it.files == files.digest())
    {
        return None;
    }
    let enforced = rollout.enforced().map_or(&[][..], |it| &it.objects);
    let (old, new) = Revision::difference(enforced, &files.objects);
    let mut before: HashMap<_, _> = old
        .iter()
        .map(|object| (view.kinds.identify(object), object.checksum))
        .collect();
    let mut edited = Vec::new();
    for object in new {
        let id = view.kinds.identify(object);
        if before.remove(&id) != Some(object.checksum) {
            edited.push(id);
        }
    }
    edited.extend(before.into_keys());
    Some(edited)
}
