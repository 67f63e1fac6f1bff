//! The images that the kept revisions name, which the node must not remove.

use std::collections::{BTreeMap, BTreeSet};

use super::revisions::Rollout;
use crate::stack::Revision;

/// Stands for a stack's files, which have no number while they wait.
const LATEST: u32 = 0;

/// Brings one stack's list up to date. It is by revision, since only the enforced one and the files are in memory.
pub fn note_images(
    named: &mut BTreeMap<u32, BTreeSet<String>>,
    rollout: &Rollout,
    files: Option<&Revision>,
) {
    let history = rollout.history();
    let enforced = rollout.number();
    let head = history.head();
    let kept = [
        Some(LATEST),
        Some(enforced),
        head.map(|head| head.number),
        head.and_then(|head| head.last_healthy),
        // Where a rollback would go.
        history.last_good_before(enforced),
        head.and_then(|head| history.last_good_before(head.number)),
    ];
    if let Some(revision) = rollout.enforced() {
        named.insert(enforced, images_in(revision));
    }
    if let Some(files) = files {
        named.insert(LATEST, images_in(files));
    }
    named.retain(|number, images| kept.contains(&Some(*number)) && !images.is_empty());
}

/// Every text under a key `image`, so those of custom resources too. In canonical JSON no other text looks like that.
fn images_in(revision: &Revision) -> BTreeSet<String> {
    let objects = revision.objects.iter();
    let values = objects.flat_map(|object| object.json().split(r#""image":""#).skip(1));
    values
        .filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()))
        .chain(revision.settings.images.iter().cloned())
        .collect()
}
