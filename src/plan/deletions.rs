//! Orders and hands out the deletions that nothing holds.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use super::order::Tier;
use super::{Action, Effect, Planner, Subject, Work};
use crate::object::ObjectId;

/// How long a custom resource's finalizer may keep its operator from being deleted.
const FINALIZER_WAIT: Duration = Duration::from_secs(5);
/// Objects that fall due this close together are ordered as one batch.
const BATCH: Duration = Duration::from_millis(500);

impl Planner {
    /// Queues the last-created rank of what may go; the next rank follows when that is done.
    pub(super) fn queue_deletions(&mut self) {
        let now = self.now.instant;
        let mut ranks = BTreeMap::<_, Vec<(ObjectId, Instant)>>::new();
        let mut wakes = Vec::new();
        for (id, entry, live) in self.orphaned() {
            let orphan = &self.pruning.orphans[id];
            let depth = self.stacks.get(&live.stack).map(|stack| stack.depth);
            let rank = (
                depth.or(self.pruning.depths.get(&live.stack).copied()).unwrap_or(0),
                live.wave,
                Tier::of(id.kind()),
            );
            let ready_at = match orphan.deleted_at.filter(|_| entry.is_leaving()) {
                Some(deleted) if rank.2 == Tier::Custom && now < deleted + FINALIZER_WAIT => {
                    deleted + FINALIZER_WAIT
                }
                _ if entry.is_leaving() || orphan.hold.is_some() || self.resource(id.kind()).is_none() => {
                    continue;
                }
                _ if entry.setback().is_some_and(|setback| setback.retry_at > now) => continue,
                _ if self.due(orphan) > now + BATCH => {
                    wakes.push(self.due(orphan));
                    continue;
                }
                _ => self.due(orphan),
            };
            wakes.extend((ready_at > now).then_some(ready_at));
            ranks.entry(rank).or_default().push((id.clone(), ready_at));
        }
        self.timers.extend(wakes.into_iter().min().map(|wake| (wake, Subject::Pruning)));
        let Some((_, mut batch)) = ranks.pop_last() else { return };
        batch.retain(|(_, ready_at)| *ready_at <= now);
        // An event may have been lost, so the files are read once more before anything goes.
        let since = |id: &ObjectId| self.pruning.orphans[id].since;
        let unconfirmed = |(id, due): &(ObjectId, Instant)| {
            self.pruning.scanned.is_none_or(|scan| scan < since(id) || scan + 2 * BATCH < *due)
        };
        if batch.iter().any(unconfirmed) {
            if !std::mem::replace(&mut self.pruning.scanning, true) {
                self.effects.push(Effect::Rescan(now));
            }
            return;
        }
        // One object can show under two groups.
        let wanted = self.entries.values().filter(|entry| !entry.claims.is_empty());
        let wanted: HashSet<&str> = wanted.filter_map(|entry| Some(&*entry.live.as_ref()?.uid)).collect();
        let is_alias =
            |id: &ObjectId| self.entries[id].live.as_ref().is_some_and(|live| wanted.contains(&*live.uid));
        self.pruning.queue = batch.into_iter().map(|(id, _)| id).filter(|id| !is_alias(id)).collect();
    }

    pub(super) fn next_deletion(&mut self) -> Option<Action> {
        while !self.pruning.stale {
            let id = self.pruning.queue.pop_front()?;
            let entry = self.entries.get(&id).filter(|entry| entry.claims.is_empty() && !entry.busy);
            let Some((live, resource)) =
                entry.and_then(|entry| entry.live.as_ref()).zip(self.resource(id.kind()))
            else {
                continue;
            };
            let (stack, work, losers) =
                (live.stack.clone(), Work::Delete { uid: live.uid.clone() }, self.losers(live));
            let Some(orphan) = self.pruning.orphans.get_mut(&id) else { continue };
            if orphan.deleted_at.replace(self.now.instant).is_none()
                && (orphan.released.is_some() || orphan.approved)
            {
                losers.for_each(|loser| *self.pruning.lost_under_hold.entry(loser).or_default() += 1);
            }
            self.entry(&id).busy = true;
            self.pruning.running += 1;
            return Some(Action { id, stack, resource, work });
        }
        None
    }

    pub(super) fn deletion_ended(&mut self) {
        self.pruning.running = self.pruning.running.saturating_sub(1);
        self.pruning.stale |= self.pruning.running == 0 && self.pruning.queue.is_empty();
    }
}
