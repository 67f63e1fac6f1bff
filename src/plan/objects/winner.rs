//! From all claims on an object to the one that is wanted.

use std::cmp::Reverse;

use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Mode, Object, ObjectId};
use crate::plan::desired::references::References;
use crate::plan::hashes::AppliedHash;
use crate::plan::record::Record;
use crate::plan::release::phases::{is_copy, is_hook};
use crate::plan::table::{Claim, Entry, Wanted};
use crate::plan::view::View;
use crate::stack::{LayerRank, StackName};

pub fn layer_of(view: &View, claim: &Claim) -> LayerRank {
    view.desired.layer_of(&claim.stack)
}

/// A hook, a chart's copy of a CRD, or a Namespace that only has to exist, as that of `helm.createNamespace` does.
fn gives_way(view: &View, claim: &Claim) -> bool {
    let object = &claim.object;
    is_hook(view, &claim.stack, object)
        || is_copy(view, &claim.stack, object)
        || (object.kind().is_namespace() && object.annotations.mode == Mode::CreateOnly)
}

/// The highest layer wins. Within it the present owner keeps the object, else the first by name.
pub fn winner<'a>(view: &View, entry: &'a Entry) -> Option<&'a Claim> {
    let mut enforced = entry.claims().iter().filter(|claim| claim.enforced);
    if entry.claims().len() == 1 {
        return enforced.next();
    }
    enforced.max_by_key(|claim| {
        let origin = &claim.object.origin;
        let ownership = entry
            .live()
            .map(|live| (live.source == origin.source, live.stack == claim.stack));
        let name = Reverse((&claim.stack, &origin.source, origin.line));
        // A copy of a CRD may not replace another's, so its layer counts for nothing.
        let layer = (!is_copy(view, &claim.stack, &claim.object)).then(|| layer_of(view, claim));
        (!gives_way(view, claim), layer, ownership, name)
    })
}

/// One error for each declaration in the winner's layer that differs from it, under both stacks.
pub fn conflicts(view: &View, id: &ObjectId, entry: &Entry) -> Vec<(StackName, Diagnostic)> {
    let mut conflicts = Vec::new();
    let Some(winner) = winner(view, entry) else {
        return conflicts;
    };
    for loser in entry.claims() {
        let differs = loser.enforced && loser.object.checksum != winner.object.checksum;
        if !differs || gives_way(view, loser) || layer_of(view, loser) != layer_of(view, winner) {
            continue;
        }
        conflicts.push(conflict(id, loser, winner, "that one is applied"));
        if loser.stack != winner.stack {
            conflicts.push(conflict(id, winner, loser, "this one is applied"));
        }
    }
    conflicts
}

fn conflict(id: &ObjectId, here: &Claim, there: &Claim, outcome: &str) -> (StackName, Diagnostic) {
    let mut error = Diagnostic::new(format!(
        "also declared, differently, in {}; {outcome}",
        there.object.origin
    ))
    .at(&here.object.origin)
    .with_remedy(
        "make them agree, remove one, or name it under `exclude` in that stack's trueup.yaml",
    );
    error.object = Some(id.to_string());
    (here.stack.clone(), error)
}

/// Makes a claim ready to send.
pub fn wanted(view: &View, id: &ObjectId, claim: &Claim) -> Wanted {
    let object = &claim.object;
    // Finding the references means parsing the object, which is done once for each content.
    let references = match view.table.wanted(id) {
        Some(earlier) if earlier.object.checksum == object.checksum => earlier.references.clone(),
        _ => References::of(id, object),
    };
    let mut wanted = Wanted {
        stack: claim.stack.clone(),
        object: object.clone(),
        config: references
            .as_ref()
            .and_then(|references| config_checksum(view, references)),
        references,
        hook_stamp: None,
        applied_hash: AppliedHash::default(),
    };
    wanted.hook_stamp = keyed_hook_stamp(view, id, &wanted);
    wanted.applied_hash = AppliedHash::of(
        &published_checksum(view.record, &wanted),
        &wanted.stack,
        &object.origin.source,
    );
    wanted
}

/// The value of the `trueup/checksum` annotation.
pub fn published_checksum(record: &Record, wanted: &Wanted) -> Checksum {
    let own = match &wanted.hook_stamp {
        // The object's own checksum covers the unkeyed stamp.
        Some(stamp) => record.keyed(&Checksum::of_parts([wanted.object.checksum, **stamp])),
        None => safe_checksum(record, &wanted.object),
    };
    match &wanted.config {
        Some(config) => Checksum::of_parts([own, **config]),
        None => own,
    }
}

/// Keyed for a Secret, so that a guessed password cannot be tested against it.
fn safe_checksum(record: &Record, object: &Object) -> Checksum {
    if object.sensitive {
        record.keyed(&object.checksum)
    } else {
        object.checksum
    }
}

fn config_checksum(view: &View, references: &References) -> Option<Box<Checksum>> {
    if references.config.is_empty() {
        return None;
    }
    let contents = references
        .config
        .iter()
        .filter_map(|used| content_of(view, view.table.get(used)?));
    Some(Box::new(Checksum::of_parts(contents.map(u64::to_le_bytes))))
}

/// What is live stands in while no file has it, so that `rm` and `cp` of a ConfigMap restart no pod.
fn content_of(view: &View, config: &Entry) -> Option<u64> {
    match winner(view, config) {
        Some(claim) => Some(safe_checksum(view.record, &claim.object).short()),
        None => config
            .live()
            .filter(|live| live.fields.is_some())
            .map(|live| live.checksum),
    }
}

/// The keyed stamp to send. A live hook of format 1 keeps its unkeyed one, since a change would run it again.
fn keyed_hook_stamp(view: &View, id: &ObjectId, unkeyed: &Wanted) -> Option<Box<Checksum>> {
    let stamp = unkeyed.references.as_ref()?.hook_stamp?;
    let live = view.table.get(id).and_then(Entry::live);
    let is_live_unkeyed =
        live.is_some_and(|live| live.checksum == published_checksum(view.record, unkeyed).short());
    (!is_live_unkeyed).then(|| Box::new(view.record.keyed(&stamp)))
}
