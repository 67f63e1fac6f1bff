//! All that follows from judging one wanted object: its decision, its health, and its share of the tally.

use super::decision::{Decision, decide};
use crate::object::ObjectId;
use crate::plan::effect::Effect;
use crate::plan::health::Health;
use crate::plan::health::verdict::health;
use crate::plan::order::Tier;
use crate::plan::record::Run;
use crate::plan::table::{Entry, Progress, Share, Wanted};
use crate::plan::view::View;

pub struct Assessment {
    pub decision: Decision,
    pub share: Share,
    /// The error of a conflict that has just begun.
    pub new_conflict: Option<Effect>,
    /// A run that the record does not have yet.
    pub run: Option<Run>,
}

/// `None` unless the object is wanted.
pub fn assess(view: &View, id: &ObjectId) -> Option<Assessment> {
    let entry = view.table.get(id)?;
    let wanted = entry.wanted()?;
    let decision = decide(view, id, entry, wanted);
    let conflict = view.table.conflicts().foremost(id);
    let progress = match entry.share() {
        // The watch may already show its write, but the reply has yet to say that it ended well.
        Some(earlier) if entry.is_in_flight() && decision.progress == Progress::Done => {
            earlier.progress
        }
        _ => decision.progress,
    };
    let health = health(view, id, entry, wanted);
    let is_unserved = matches!(health, Some(Health::Unserved(_)));
    // A run that a power cut ended says nothing of how the box runs now, and must not fail its next boot.
    let is_past = is_unserved && id.kind().kind() == "CronJob";
    let is_unwell = health.as_ref().is_some_and(|it| *it != Health::Ready);
    let share = Share {
        stack: wanted.stack.clone(),
        wave: wanted.object.annotations.wave,
        tier: Tier::of(id.kind()),
        progress,
        // One that is about to be replaced has not failed for good.
        is_failed_job: id.kind().is_job()
            && progress == Progress::Done
            && matches!(health, Some(Health::Failed(_))),
        ready: (health.is_some() && !is_unserved).then_some(!is_unwell),
        is_unserved,
        is_down: (is_unwell && !is_past) || (progress != Progress::Done && entry.live().is_none()),
        conflict: conflict.is_some(),
        hand_edited: entry
            .live()
            .is_some_and(|live| !live.hand_editors.is_empty()),
    };
    let was_in_conflict = entry.share().is_some_and(|earlier| earlier.conflict);
    let new_conflict = conflict.filter(|_| !was_in_conflict);
    Some(Assessment {
        decision,
        share,
        new_conflict: new_conflict.map(|(stack, error)| Effect::error(stack, error.clone())),
        run: unrecorded_run(view, id, entry, wanted),
    })
}

fn unrecorded_run(view: &View, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Option<Run> {
    // Until its kind is listed again, the index may still show another cluster.
    if !wanted.runs_once() || view.kinds.resource(id.kind()).is_none() || entry.is_leaving() {
        return None;
    }
    let live = entry
        .live()
        .filter(|live| live.applied_hash == wanted.applied_hash)?;
    let run = Run::of(&wanted.object, live.health.as_ref());
    (view.record.runs.get(id) != Some(&run)).then_some(run)
}
