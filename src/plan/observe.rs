//! Keeps the live index, from lists, events and replies that can arrive in any order.

use std::collections::BTreeSet;

use super::{Health, Live, Need, Planner};
use crate::object::ObjectId;
use crate::status::Drift;

impl Planner {
    /// The workloads that the cluster's autoscalers scale.
    pub fn set_autoscaled(&mut self, targets: BTreeSet<ObjectId>) {
        let Some(earlier) = self.autoscalers.live.replace(targets) else {
            let kinds: Vec<_> = self.kinds.keys().cloned().collect();
            return kinds
                .into_iter()
                .for_each(|kind| self.wake(&Need::Kind(kind)));
        };
        for id in earlier.into_iter().filter(|id| !self.autoscalers.scale(id)) {
            if let Some(entry) = self.entries.get_mut(&id) {
                // Its replicas are the file's again.
                entry.suspect = true;
                self.dirty_objects.push(id);
            }
        }
    }

    /// The slow checks: objects whose version moved with nothing else to show for it get a dry run.
    pub fn resync(&mut self) {
        for (id, entry) in &mut self.entries {
            let (Some(live), Some(baseline)) = (&entry.live, &entry.baseline) else {
                continue;
            };
            // Where there is a generation, it would have moved.
            if live.generation == 0 && live.version != baseline.version && entry.wanted.is_some() {
                entry.suspect = true;
                self.dirty_objects.push(id.clone());
            }
        }
    }

    pub(super) fn saw_listed(&mut self, id: &ObjectId, live: Live) {
        if !self.holds_newer(id, live.version) {
            self.replace_live(id, Some(live));
        }
    }

    pub(super) fn saw_changed(&mut self, id: &ObjectId, live: Live) {
        if self.holds_newer(id, live.version) {
            return;
        }
        let entry = self.entry(id);
        // Another manager's entry changed with it, which accounts for the new version.
        if let (Some(earlier), Some(baseline)) = (&entry.live, &mut entry.baseline)
            && baseline.version == earlier.version
            && earlier.others != live.others
        {
            baseline.version = live.version;
        }
        self.replace_live(id, Some(live));
        let entry = self.entry(id);
        entry.urgent = entry.baseline.is_some() && entry.is_drifted();
    }

    pub(super) fn saw_deleted(&mut self, id: &ObjectId, last: &Live) {
        if self.holds_newer(id, last.version) || !self.entries.contains_key(id) {
            return;
        }
        let entry = self.entry(id);
        entry.urgent = entry.baseline.is_some();
        if entry.busy {
            entry.past_mut().deleted_at = last.version;
        }
        let ran = entry
            .wanted
            .as_ref()
            .filter(|wanted| wanted.stamp == last.stamp);
        let ran = ran.filter(|wanted| {
            wanted
                .traits
                .as_ref()
                .is_some_and(|traits| traits.runs_once)
        });
        if let Some(run) =
            ran.map(|wanted| super::memory::Run::of(&wanted.object, last.health.as_ref()))
        {
            if last.health.as_ref().is_some_and(Health::is_final) {
                self.record.runs.insert(id.clone(), run);
            } else {
                // Deleted before it finished, which is drift like any other.
                self.record.runs.remove(id);
            }
        }
        self.replace_live(id, None);
    }

    /// A reply is metadata only: health comes with the event for the same version.
    pub(super) fn saw_reply(&mut self, id: &ObjectId, mut live: Live) {
        let deleted_at = self.entry(id).past().map_or(0, |past| past.deleted_at);
        let known = self
            .entry(id)
            .live
            .as_ref()
            .is_some_and(|known| known.version == live.version);
        if self.holds_newer(id, live.version)
            || (live.version != 0 && (known || deleted_at >= live.version))
        {
            return;
        }
        if super::reports_health(id.kind()) {
            live.health = Some(Health::Progressing("it has not reported yet".into()));
        }
        self.replace_live(id, Some(live));
    }

    /// Versions are compared only within one listing: between two, the server may have been restored.
    fn holds_newer(&self, id: &ObjectId, version: u64) -> bool {
        let Some((entry, kind)) = self.entries.get(id).zip(self.kinds.get(id.kind())) else {
            return false;
        };
        entry.listing == kind.listing
            && entry
                .live
                .as_ref()
                .is_some_and(|live| live.version > version)
    }

    pub(super) fn replace_live(&mut self, id: &ObjectId, mut live: Option<Live>) {
        let (now, listing) = (
            self.now,
            self.kinds.get(id.kind()).map_or(0, |kind| kind.listing),
        );
        let entry = self.entry(id);
        if let (Some(live), Some(claim)) = (&mut live, entry.claims.first()) {
            // One copy of each name is enough.
            if live.stack == claim.stack && live.source == claim.object.origin.source {
                (live.stack, live.source) =
                    (claim.stack.clone(), claim.object.origin.source.clone());
            }
        }
        let earlier = std::mem::replace(&mut entry.live, live);
        entry.listing = listing;
        let moved =
            earlier.as_ref().map(Live::fingerprint) != entry.live.as_ref().map(Live::fingerprint);
        let by = entry
            .live
            .as_ref()
            .and_then(|live| live.writer_since(earlier.as_ref()));
        let ours = entry.past().is_some_and(|past| past.deleted_uid.is_some())
            || (entry.busy && by.is_none());
        if moved && !ours && entry.baseline.is_some() && entry.is_drifted() {
            let what = if entry.live.is_some() {
                "changed"
            } else {
                "deleted, or stripped of our label"
            };
            let drift = Drift {
                time: now.wall,
                what: what.into(),
                by: by.map(|name| name.to_string()),
            };
            entry.past_mut().drift = Some(drift);
        }
        if earlier.as_ref().map(|live| &live.uid) != entry.live.as_ref().map(|live| &live.uid) {
            entry.retry_now(now.instant);
        }
        let step = isize::from(entry.live.is_some()) - isize::from(earlier.is_some());
        let claimants: Vec<_> = entry
            .claims
            .iter()
            .filter(|claim| !claim.enforced)
            .map(|c| c.stack.clone())
            .collect();
        if let Some(kind) = self.kinds.get_mut(id.kind()) {
            kind.live = kind.live.saturating_add_signed(step);
        }
        if step < 0 {
            // A revision that was refused over an immutable field may be valid now.
            claimants.iter().for_each(|stack| self.retry_trial(stack));
        }
        self.wake(&Need::Live(id.clone()));
        self.touch_restarters(id);
        self.dirty_objects.push(id.clone());
    }
}
