//! Takes in how a write or a delete ended, and says so in the journal.

use std::time::Instant;

use super::observe::Indexer;
use crate::diagnostic::Diagnostic;
use crate::plan::action::{Action, Failure, FailureKind, Outcome, Work, Write, Written};
use crate::plan::agenda::Subject;
use crate::plan::effect::{Effect, Reference};
use crate::plan::live::Live;
use crate::status::{Change, ChangeKind, Timestamp};

/// `quiet_at` is when the stack's folder will have stopped changing, which an adoption waits for.
pub fn take_outcome(
    indexer: &mut Indexer,
    action: &Action,
    outcome: Outcome,
    quiet_at: Option<Instant>,
) {
    let id = &action.id;
    match (&action.work, outcome) {
        (_, Outcome::Failed(failure)) => {
            let not_before = quiet_at.filter(|_| failure.kind == FailureKind::TooEarly);
            take_failure(indexer, action, failure, not_before);
        }
        (Work::Write(write), Outcome::Written(how, reply)) => {
            take_write(indexer, action, write, how, *reply)
        }
        (Work::Write(_), _) => indexer.table.entry(id).note_deleted_for_recreate(),
        (Work::Delete { uid }, Outcome::Deleted) => {
            indexer.table.entry(id).note_deleted(uid.clone());
            let subject = Reference {
                id: id.clone(),
                version: action.resource.version.clone(),
                uid: uid.clone(),
            };
            let change = change(action, ChangeKind::Pruned, indexer.agenda.now().wall);
            indexer.agenda.emit(Effect::Changed {
                change,
                subject: Some(subject),
            });
        }
        (Work::Delete { uid }, _) => indexer.table.entry(id).note_deleted(uid.clone()),
    }
    indexer.table.entry(id).end_request();
    indexer.agenda.touch_object(id);
}

fn take_write(indexer: &mut Indexer, action: &Action, write: &Write, how: Written, reply: Live) {
    let id = &action.id;
    let now = indexer.agenda.now();
    let entry = indexer.table.entry(id);
    let kind = entry.note_write(write, write.applied_hash(&action.stack), how, &reply, now);
    let reverted = entry
        .live()
        .and_then(|live| live.hand_editors.first())
        .filter(|_| write.revert_hand_edits);
    let drifter = reverted
        .map(|editor| editor.name.clone())
        .or(write.drifter.clone());
    let subject = Reference {
        id: id.clone(),
        version: write.object.version.to_string(),
        uid: reply.uid.clone(),
    };

    indexer.saw_reply(id, reply);
    indexer.table.entry(id).calm_unless_drifted();
    indexer.agenda.emit(Effect::SaveBaselines);

    let Some(kind) = kind else { return };
    let mut change = change(action, kind, now.wall);
    if kind == ChangeKind::Repaired {
        change.by = drifter.map(|name| name.to_string());
        change.detail = (how == Written::Created).then(|| "it had been deleted".into());
    }
    indexer.agenda.emit(Effect::Changed {
        change,
        subject: Some(subject),
    });
}

fn take_failure(
    indexer: &mut Indexer,
    action: &Action,
    failure: Failure,
    not_before: Option<Instant>,
) {
    let id = &action.id;
    let now = indexer.agenda.now().instant;
    let entry = indexer.table.entry(id);
    if let Work::Write(write) = &action.work
        && !entry.wants(write.applied_hash(&action.stack))
    {
        entry.note_superseded_failure(failure, now);
        return;
    }
    let earlier = entry.retry().map(|retry| retry.failure.clone());
    let retry = entry.note_failure(failure, not_before, now);
    let failure = &retry.failure;
    let diagnostic = match &action.work {
        Work::Write(write) => failure.diagnostic(id, &write.object),
        Work::Delete { .. } => {
            indexer.agenda.touch_at(retry.at, Subject::Removals);
            Diagnostic::new(format!("{id} cannot be pruned: {}", failure.message))
        }
    };
    let is_lasting = matches!(
        failure.kind,
        FailureKind::Invalid | FailureKind::Foreign | FailureKind::Obstacle
    );
    if is_lasting && earlier.as_ref() != Some(failure) {
        let stack = action.stack.clone();
        indexer.agenda.emit(match failure.kind {
            FailureKind::Obstacle => Effect::Waiting { stack, diagnostic },
            _ => Effect::Failed { stack, diagnostic },
        });
    }
}

fn change(action: &Action, kind: ChangeKind, time: Timestamp) -> Change {
    Change {
        time,
        action: kind,
        stack: action.stack.clone(),
        object: Some(action.id.to_string()),
        by: None,
        detail: None,
    }
}
