//! The deletions that are ahead, in the words of the status.

use crate::plan::rollout::windows;
use crate::plan::view::View;
use crate::status::PendingDeletion;

pub fn pending_deletions(view: &View) -> Vec<PendingDeletion> {
    let mut deletions = Vec::new();
    for (id, _) in view.pruner.orphans() {
        let Some(mut pending) = view.pruner.pending(id, &view.conditions.options().prune) else {
            continue;
        };
        let Some(entry) = view.table.get(id) else {
            continue;
        };
        if entry.is_leaving() {
            pending.message = Some("waits for its finalizers".into());
        } else if let Some(retry) = entry.retry() {
            pending.message = Some(retry.failure.message.clone());
        } else if view.removal_awaits_window(&pending.stack) {
            let (message, opening) = windows::describe_wait(
                view.windows_of(&pending.stack),
                view.agenda.now().wall,
                view.conditions.time_zone(),
            );
            pending.message = Some(message);
            pending.due = pending.due.max(opening.unwrap_or_default());
        }
        deletions.push(pending);
    }
    deletions
}
