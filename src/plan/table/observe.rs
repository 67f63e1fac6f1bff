//! Keeps the live index, from lists, watch events and replies that can arrive in any order.

use super::entries::Table;
use crate::object::{GroupKind, ObjectId};
use crate::plan::agenda::{Agenda, Need, Subject};
use crate::plan::health::{Health, reports_health};
use crate::plan::live::{KindEvent, KindState, Kinds, Live};
use crate::plan::record::{Record, Run};

/// All that an event from the cluster may change.
pub struct Indexer<'a> {
    pub table: &'a mut Table,
    pub kinds: &'a mut Kinds,
    pub record: &'a mut Record,
    pub agenda: &'a mut Agenda,
}

impl Indexer<'_> {
    pub fn take_event(&mut self, kind: &GroupKind, event: KindEvent) {
        if !self.kinds.is_watched(kind) {
            return;
        }
        match event {
            KindEvent::Listing(resource) => {
                let is_rescoped = self.kinds.begin_list(kind, resource);
                if is_rescoped {
                    self.table.identify_again(kind, self.kinds, self.agenda);
                }
            }
            KindEvent::Page { objects, last } => {
                for (id, live) in objects {
                    if !self.holds_newer(&id, live.version) {
                        self.set_live(&id, Some(live));
                    }
                }
                if last {
                    self.end_list(kind, KindState::Watching);
                }
            }
            KindEvent::Changed(id, live) => self.saw_changed(&id, *live),
            KindEvent::Deleted(id, last) => self.saw_deleted(&id, &last),
            KindEvent::Missing { patient } => self.end_list(kind, KindState::Missing { patient }),
            KindEvent::Unavailable(why) => self.end_list(kind, KindState::Unavailable(why)),
        }
    }

    /// A reply is metadata only: health comes with the watch event of the same version.
    pub(super) fn saw_reply(&mut self, id: &ObjectId, mut live: Live) {
        let entry = self.table.entry(id);
        let is_known = entry
            .live()
            .is_some_and(|known| known.version == live.version);
        let is_outdated =
            live.version != 0 && (is_known || entry.was_seen_deleted_after(live.version));
        if is_outdated || self.holds_newer(id, live.version) {
            return;
        }
        if reports_health(id.kind()) {
            live.health = Some(Health::Progressing(
                "just written, and its status is still to come".into(),
            ));
            live.awaits_watch = true;
        }
        self.set_live(id, Some(live));
    }

    fn end_list(&mut self, kind: &GroupKind, state: KindState) {
        let is_complete = state.is_complete();
        let has_changed = self.kinds.end_list(kind, state, self.agenda);
        if !has_changed {
            return;
        }
        let listing = self.kinds.listing(kind);
        let mut unlisted = Vec::new();
        for (id, entry) in self.table.entries().filter(|(id, _)| id.kind() == kind) {
            self.agenda.touch_object(id);
            if is_complete && entry.listing() != listing {
                unlisted.push(id.clone());
            }
        }
        for id in &unlisted {
            self.set_live(id, None);
        }
    }

    fn saw_changed(&mut self, id: &ObjectId, live: Live) {
        if self.holds_newer(id, live.version) {
            return;
        }
        self.table.entry(id).follow_other_managers(&live);
        self.set_live(id, Some(live));
        self.table.entry(id).hurry_if_drifted();
    }

    fn saw_deleted(&mut self, id: &ObjectId, last: &Live) {
        if self.holds_newer(id, last.version) {
            return;
        }
        let Some(entry) = self.table.get_mut(id) else {
            return;
        };
        entry.note_deletion(last.version);
        if let Some(wanted) = entry
            .wanted()
            .filter(|wanted| wanted.runs_once() && wanted.applied_hash == last.applied_hash)
        {
            let health = last.health.as_ref();
            if health.is_some_and(Health::is_final) {
                self.record
                    .runs
                    .insert(id.clone(), Run::of(&wanted.object, health));
            } else {
                // Deleted before it finished, which is drift like any other.
                self.record.runs.remove(id);
            }
            self.table.launches_mut().end(id);
        }
        self.set_live(id, None);
        self.table.entry(id).hurry_if_drifted();
    }

    /// Versions are compared only within one list: between two, etcd may have been restored from a backup.
    fn holds_newer(&self, id: &ObjectId, version: u64) -> bool {
        let Some(entry) = self.table.get(id) else {
            return false;
        };
        entry.listing() == self.kinds.listing(id.kind())
            && entry.live().is_some_and(|live| live.version > version)
    }

    fn set_live(&mut self, id: &ObjectId, live: Option<Live>) {
        let entry = self.table.entry(id);
        let step = isize::from(live.is_some()) - isize::from(entry.live().is_some());
        let is_as_wanted = (live.as_ref().zip(entry.wanted()))
            .is_some_and(|(live, wanted)| live.applied_hash == wanted.applied_hash);
        entry.set_live(live, self.kinds.listing(id.kind()), self.agenda.now());
        self.kinds.count_live(id.kind(), step);
        if step < 0 {
            // A revision that was refused over an immutable field of the old object may be valid now.
            for claim in entry.claims().iter().filter(|claim| !claim.enforced) {
                self.agenda.touch(Subject::DryRun(claim.stack.clone()));
            }
        }
        if is_as_wanted {
            self.table.launches_mut().end(id);
        }
        self.agenda.wake(&Need::Live(id.clone()));
        self.table.touch_restarters(id, self.agenda);
        self.agenda.touch_object(id);
    }
}
