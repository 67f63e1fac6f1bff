//! What exactly to send for a wanted object.

use std::sync::Arc;

use super::decision::{Task, decide};
use super::difference::{ceded_fields, reverts_hand_edits};
use super::winner::{published_checksum, wanted};
use crate::object::{Checksum, Object, ObjectId};
use crate::plan::action::{Action, Adoption, LastWritten, Purpose, Work, Write};
use crate::plan::live::Live;
use crate::plan::prune::{Rule, is_protected_kind};
use crate::plan::record::Run;
use crate::plan::release::phases::{chart_of, is_copy};
use crate::plan::table::{Claim, Entry, Wanted};
use crate::plan::view::View;
use crate::stack::StackName;

/// The write of an object whose turn has come. It decides again, because much may have changed in the queue.
pub fn due_write(view: &View, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Option<Action> {
    match decide(view, id, entry, wanted).task? {
        Task::Write(purpose) => write(view, id, entry, wanted, purpose),
        Task::RepairSuperseded => write(view, id, entry, entry.superseded()?, Purpose::Repair),
    }
}

/// The run that a write would begin, if that creates a Job that deletes itself.
pub fn launch(entry: &Entry) -> Option<Run> {
    let wanted = entry.wanted()?;
    (wanted.deletes_itself() && entry.live().is_none()).then(|| Run::unfinished(&wanted.object))
}

/// Whether its write must wait until the cluster's record has its run.
pub fn awaits_record(view: &View, id: &ObjectId, entry: &Entry) -> bool {
    launch(entry).is_some() && !view.table.launches().is_stored(id)
}

/// The dry run of one object of the stack's proposed revision, which has this digest.
pub fn dry_run_write(
    view: &View,
    stack: &StackName,
    object: &Arc<Object>,
    digest: Checksum,
) -> Option<Action> {
    let id = view.kinds.identify(object);
    let proposed = wanted(view, &id, &Claim::proposed(stack, object));
    write(
        view,
        &id,
        view.table.get(&id)?,
        &proposed,
        Purpose::DryRun(digest),
    )
}

/// `None` if its kind is not being watched.
pub fn write(
    view: &View,
    id: &ObjectId,
    entry: &Entry,
    wanted: &Wanted,
    purpose: Purpose,
) -> Option<Action> {
    let resource = view.kinds.resource(id.kind())?.clone();
    let annotations = &wanted.object.annotations;
    let live = entry.live().filter(|live| live.was_applied_by_us());
    let write = Write {
        purpose,
        object: wanted.object.clone(),
        checksum: published_checksum(view.record, wanted),
        config: wanted.config.as_deref().copied(),
        hook_stamp: wanted.hook_stamp.clone(),
        chart: chart_of(view, wanted).cloned().map(Box::new),
        is_lenient: was_taken_over(view, &wanted.stack),
        known_version: live.map(|live| live.version),
        last_written: entry.baseline().map(|baseline| LastWritten {
            uid: baseline.uid,
            adopted: baseline.adopted,
        }),
        adopted: entry.is_adopted(),
        adoption: adoption(view, wanted, purpose),
        is_kept: is_kept(&wanted.object, live),
        may_recreate: annotations.recreate.unwrap_or(id.kind().is_job())
            && is_deletable(id, &wanted.object, live),
        ceded: ceded_fields(view, id, wanted),
        ca_injected: live.is_some_and(|live| live.ca_injected),
        owns_account: live.is_some_and(|live| live.owns_account),
        revert_hand_edits: live.is_some_and(|live| reverts_hand_edits(view, live, wanted)),
        drifter: entry
            .drift()
            .and_then(|drift| drift.by.as_deref())
            .map(Into::into),
    };
    Some(Action {
        id: id.clone(),
        stack: wanted.stack.clone(),
        resource,
        work: Work::Write(write),
    })
}

fn was_taken_over(view: &View, stack: &StackName) -> bool {
    let declared = view.desired.stack(stack);
    let release = declared.and_then(|declared| declared.release.as_ref());
    release.is_some_and(|release| view.record.releases.was_taken_over(stack, release))
}

/// The live object's own `trueup/prune: "false"` counts as well as the file's.
fn is_kept(object: &Object, live: Option<&Live>) -> bool {
    object.annotations.prune == Some(false) || live.is_some_and(|live| live.prune == Some(false))
}

/// Whether a declared object may be deleted, to be created again or as a hook that has ended.
pub fn is_deletable(id: &ObjectId, object: &Object, live: Option<&Live>) -> bool {
    !is_kept(object, live)
        && (object.annotations.prune == Some(true) || !is_protected_kind(id.kind()))
}

fn adoption(view: &View, wanted: &Wanted, purpose: Purpose) -> Adoption {
    let Some(declared) = view.desired.stack(&wanted.stack) else {
        return Adoption::Now;
    };
    if !declared.may_adopt || is_copy(view, &wanted.stack, &wanted.object) {
        return Adoption::Never;
    }
    let is_folder = declared.path != wanted.object.origin.source;
    let is_real = !view.conditions.options().preview && !matches!(purpose, Purpose::DryRun(_));
    let is_changing = view
        .desired
        .quiet_at(&wanted.stack, view.agenda.now().instant)
        .is_some();
    if is_folder && is_real && is_changing && Rule::QuietBeforeAdopting.applies() {
        Adoption::Later
    } else {
        Adoption::Now
    }
}
