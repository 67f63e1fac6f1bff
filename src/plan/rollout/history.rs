//! What is remembered of one stack's revisions, also over a restart and while the stack is dormant.

use std::collections::BTreeSet;

use crate::object::Checksum;
use crate::plan::agenda::Agenda;
use crate::plan::effect::Effect;
use crate::plan::memory::Rollback;
use crate::stack::RevisionHead;
use crate::status::LastLines;

/// More than the store keeps revisions.
const REJECTIONS_KEPT: u32 = 16;

#[derive(Default)]
pub struct History {
    head: Option<RevisionHead>,
    rollback: Option<Box<Rollback>>,
    /// The revisions that were rolled back from.
    rejected: BTreeSet<u32>,
    /// A revision that has turned healthy, and has not lapsed since.
    promising: Option<u32>,
}

impl History {
    pub fn new(
        head: Option<RevisionHead>,
        rollback: Option<Rollback>,
        rejected: BTreeSet<u32>,
    ) -> Self {
        Self {
            head,
            rollback: rollback.map(Box::new),
            rejected,
            promising: None,
        }
    }

    pub fn head(&self) -> Option<RevisionHead> {
        self.head
    }

    pub fn rollback(&self) -> Option<&Rollback> {
        self.rollback.as_deref()
    }

    pub fn rejected(&self) -> &BTreeSet<u32> {
        &self.rejected
    }

    /// The head's number, if it is on probation and has been healthy so far.
    pub fn promising_head(&self) -> Option<u32> {
        let head = self.head?;
        let is_open =
            head.last_healthy != Some(head.number) && !self.rejected.contains(&head.number);
        self.promising
            .filter(|number| *number == head.number && is_open)
    }

    pub fn set_promising(&mut self, number: Option<u32>) {
        self.promising = number;
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_none() && self.rollback.is_none() && self.rejected.is_empty()
    }

    /// The latest revision before this one that was healthy, and was never rolled back from.
    pub fn last_good_before(&self, number: u32) -> Option<u32> {
        self.head?
            .healthy()
            .find(|healthy| *healthy < number && !self.rejected.contains(healthy))
    }

    /// Returns the new revision's number.
    pub fn add(&mut self, digest: Checksum, agenda: &mut Agenda) -> u32 {
        let head = RevisionHead::after(self.head, digest);
        self.head = Some(head);
        self.promising = None;
        // Numbers start again when the stored revisions are lost.
        let outdated = self.rejected.split_off(&head.number);
        if !outdated.is_empty() {
            agenda.emit(Effect::SaveRejected);
        }
        head.number
    }

    pub fn note_head_healthy(&mut self) {
        if let Some(head) = &mut self.head {
            head.record_healthy();
        }
    }

    /// Going back to the head, while the files are the head's, ends a rollback.
    pub fn roll_back(&mut self, from: u32, rollback: Rollback, agenda: &mut Agenda) {
        let Some(head) = self.head else { return };
        self.rejected.remove(&rollback.to);
        if rollback.to < from {
            self.rejected.insert(from);
        }
        self.rejected.retain(|number| {
            number + REJECTIONS_KEPT > head.number || Some(*number) == head.last_healthy
        });
        let is_head = rollback.to == head.number && rollback.files == head.digest;
        self.rollback = (!is_head).then(|| Box::new(rollback));
        agenda.emit(Effect::SaveRejected);
        agenda.emit(Effect::SaveOverrides);
    }

    pub fn keep_last_lines(&mut self, lines: &LastLines, agenda: &mut Agenda) {
        if let Some(rollback) = self.rollback.as_mut().filter(|it| it.last_lines.is_none()) {
            rollback.last_lines = Some(lines.clone());
            agenda.emit(Effect::SaveOverrides);
        }
    }

    pub fn end_rollback(&mut self, agenda: &mut Agenda) {
        if self.rollback.is_some() {
            self.rollback = None;
            agenda.emit(Effect::SaveOverrides);
        }
    }

    pub fn forget(mut self, agenda: &mut Agenda) {
        self.end_rollback(agenda);
        if !self.rejected.is_empty() {
            agenda.emit(Effect::SaveRejected);
        }
    }
}
