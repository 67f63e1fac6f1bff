//! What each revision of a stack changed.

use super::delta;
use super::revisions::{KEPT, Revisions};
use crate::object::{ObjectId, Revision};
use crate::status::RevisionStatus;

impl Revisions {
    /// Oldest first. The last one counts as enforced; after a rollback the caller knows better.
    pub fn history(&mut self, stack: &str) -> Vec<RevisionStatus> {
        let entries = self.stacks.get(stack).cloned().unwrap_or_default();
        let (mut previous, mut history) = (None::<Revision>, Vec::new());
        for (position, entry) in entries.iter().enumerate() {
            let revision = self.step(previous.as_ref(), entry);
            if let Some(revision) = revision
                .as_ref()
                .filter(|_| position + KEPT >= entries.len())
            {
                let (before, after) = (
                    previous.as_ref().map(delta::contents).unwrap_or_default(),
                    delta::contents(revision),
                );
                let changed = after.iter().filter(|(id, content)| {
                    before.get(*id).is_some_and(|earlier| earlier != *content)
                });
                history.push(RevisionStatus {
                    revision: entry.line.number,
                    time: entry.line.time,
                    objects: revision.objects.len(),
                    healthy: entry.healthy,
                    rejected: false,
                    enforced: position + 1 == entries.len(),
                    added: names(after.keys().filter(|id| !before.contains_key(*id))),
                    changed: names(changed.map(|(id, _)| id)),
                    removed: names(before.keys().filter(|id| !after.contains_key(*id))),
                });
            }
            previous = revision;
        }
        history
    }
}

fn names<'a>(ids: impl Iterator<Item = &'a ObjectId>) -> Vec<String> {
    let mut names: Vec<_> = ids.map(ObjectId::to_string).collect();
    names.sort();
    names
}
