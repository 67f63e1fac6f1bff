//! Gives the pruner its facts, makes the changes that it returns, and hands out the deletes.

use super::{End, Removal, Sighting, owners, removals, survey};
use crate::object::{Mode, ObjectId};
use crate::plan::action::{Action, Work};
use crate::plan::agenda::Subject;
use crate::plan::effect::Effect;
use crate::plan::hashes::ObjectKey;
use crate::plan::planner::Planner;
use crate::plan::table::Entry;
use crate::stack::StackName;

impl Planner {
    pub(in crate::plan) fn note_activity(&mut self, path: &str, stack: Option<&StackName>) {
        let Some((_, directory)) = self.desired.layers().directory_of(path) else {
            return;
        };
        self.pruner.note_activity(&directory.root, &mut self.agenda);
        if let Some(stack) = stack {
            self.desired.note_arrival(stack, self.agenda.now().instant);
        }
    }

    /// Holds the deletion of every present orphan, because the last leader's files may have wanted it.
    pub(in crate::plan) fn dispute_orphans(&mut self) {
        self.record
            .disputed
            .extend(self.pruner.orphans().map(|(id, _)| ObjectKey::of(id)));
        self.agenda.touch(Subject::Removals);
    }

    pub(in crate::plan) fn follow_removal(&mut self, id: &ObjectId) {
        let Some(entry) = self.table.get(id) else {
            return;
        };
        match entry.wanted().map(|wanted| wanted.object.annotations.mode) {
            Some(Mode::Ignore) if entry.live().is_some() => {
                self.record.removals.ignored.insert(id.clone());
            }
            Some(Mode::Enforce | Mode::CreateOnly) => {
                self.record.removals.ignored.remove(id);
            }
            Some(Mode::Ignore) | None => {}
        }
        for (removal, sighting) in removals::sightings(&self.view(), id, entry) {
            self.pruner.follow(removal, sighting, &mut self.agenda);
        }
    }

    /// Remembers the covers that are there, and follows those that were there and are not.
    pub(in crate::plan) fn follow_covers(&mut self) {
        let present = removals::covers_to_remember(&self.view());
        self.record.removals.covers.extend(present);
        for (removal, sighting) in removals::cover_sightings(&self.view()) {
            let is_lost = matches!(sighting, Sighting::Stands { .. });
            if let Removal::Cover(name) = &removal
                && self.pruner.stands(&removal) != is_lost
            {
                self.agenda.touch_stack(name);
            }
            self.pruner.follow(removal, sighting, &mut self.agenda);
        }
    }

    pub(in crate::plan) fn review_removals(&mut self) {
        if self.view().knows_everything() && !self.conditions.options().preview {
            self.forget_unwanted();
        }
        if !self.conditions.options().windows.is_empty() && self.pruner.orphans().next().is_some() {
            self.window_passes.wait(
                Subject::Removals,
                self.conditions.time_zone(),
                &mut self.agenda,
            );
        }
        let facts = survey::facts(&self.view());
        let situation = survey::situation(&self.view(), &self.conditions.options().prune, &facts);
        let lifted = self.pruner.review(
            facts,
            &situation,
            &mut self.record.removals.losses,
            &mut self.agenda,
        );
        let is_surveyed = situation.is_surveyed;
        if self
            .pruner
            .start_finding_dependents(is_surveyed, &mut self.agenda)
        {
            let query = owners::query(&self.view());
            self.agenda.emit(Effect::FindDependents(query));
        }
        for removal in lifted {
            self.lift(removal);
        }
    }

    /// Lets the lower directory take over.
    fn lift(&mut self, removal: Removal) {
        self.agenda.touch(Subject::Removals);
        match &removal {
            Removal::Object(id) | Removal::Override(id) => self.agenda.touch_object(id),
            Removal::Cover(name) => {
                self.record.removals.covers.remove(name);
                self.desired.lift_cover(name, &mut self.agenda);
                self.pruner
                    .follow(removal, Sighting::Ended(End::Gone), &mut self.agenda);
                self.follow_covers();
            }
        }
    }

    /// Drops what is remembered of objects that are neither wanted nor live.
    fn forget_unwanted(&mut self) {
        self.forget_uninstalled();
        let undeclared = removals::undeclared_runs(&self.view());
        let delay = self.conditions.options().prune.delay;
        for id in self
            .pruner
            .expired_runs(undeclared, delay, &mut self.agenda)
        {
            self.record.runs.remove(&id);
        }
        if !self.record.disputed.is_empty() {
            let undeclared = removals::undeclared_objects(&self.view());
            self.record.disputed.retain(|key| undeclared.contains(key));
        }
        self.record
            .removals
            .ignored
            .retain(|id| self.table.get(id).and_then(Entry::live).is_some());
        self.table.forget_unaccounted();
    }

    pub(in crate::plan) fn next_deletion(&mut self) -> Option<Action> {
        if self.scheduler.is_crowded() {
            return None;
        }
        let can_start = |id: &ObjectId| {
            let is_orphan = |entry: &Entry| {
                !entry.is_claimed() && !entry.is_in_flight() && entry.live().is_some()
            };
            self.table.get(id).is_some_and(is_orphan) && self.kinds.resource(id.kind()).is_some()
        };
        let id = self.pruner.next_deletion(can_start, &mut self.agenda)?;
        let resource = self.kinds.resource(id.kind())?.clone();
        let entry = self.table.get_mut(&id)?;
        entry.start_request();
        let live = entry.live()?;
        Some(Action {
            id,
            stack: live.stack.clone(),
            resource,
            work: Work::Delete {
                uid: live.uid.clone(),
            },
        })
    }
}
