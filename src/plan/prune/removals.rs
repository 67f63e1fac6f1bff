//! What the files no longer declare: orphans, lost overrides and lost covers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{End, Power, Removal, Rule, Sighting};
use crate::object::{Mode, ObjectId, ObjectRef};
use crate::plan::error::CommandError;
use crate::plan::hashes::ObjectKey;
use crate::plan::live::Live;
use crate::plan::objects::difference::is_left_alone;
use crate::plan::objects::winner::{layer_of, published_checksum};
use crate::plan::release::phases::is_kept_by_its_release;
use crate::plan::rollout::Gate;
use crate::plan::table::Entry;
use crate::plan::view::View;
use crate::stack::{LayerState, StackName};

/// For each kind of removal that this object could be, whether it is one.
pub fn sightings(view: &View, id: &ObjectId, entry: &Entry) -> [(Removal, Sighting); 2] {
    let end = if entry.is_claimed() {
        End::DeclaredAgain
    } else {
        End::Gone
    };
    let sighting = |live: Option<&Live>| match live {
        None => Sighting::Ended(end),
        Some(live) => Sighting::Stands {
            stack: live.stack.clone(),
            directory: view
                .desired
                .layers()
                .directory_of(&live.source)
                .map(|(_, layer)| layer.root.clone()),
            is_being_deleted: entry.is_in_flight() || entry.is_leaving(),
        },
    };
    // Rule 1: controllers copy our label to objects of their own, but those have no `Apply` entry of ours.
    let ours = entry
        .live()
        .filter(|live| live.fields.is_some() && !is_ignored(view, id, live));
    // Rule 2.
    let orphan = ours.filter(|live| {
        !entry.is_claimed()
            && !view.desired.is_frozen(&live.source)
            && !is_kept_by_its_release(view, live)
    });
    let lost_override = ours.filter(|live| has_lost_override(view, entry, live));
    [
        (Removal::Object(id.clone()), sighting(orphan)),
        (Removal::Override(id.clone()), sighting(lost_override)),
    ]
}

fn is_ignored(view: &View, id: &ObjectId, live: &Live) -> bool {
    live.mode == Mode::Ignore || view.record.removals.ignored.contains(id)
}

/// Whether nothing may take this object with it: it is declared, ignored, frozen or annotated to be kept.
pub fn must_stay(view: &View, id: &ObjectId, entry: &Entry) -> bool {
    let is_kept = |live: &Live| {
        live.prune == Some(false)
            || is_ignored(view, id, live)
            || view.desired.is_frozen(&live.source)
    };
    entry.is_claimed() || entry.live().is_some_and(is_kept)
}

fn has_lost_override(view: &View, entry: &Entry, live: &Live) -> bool {
    let Some(wanted) = entry
        .wanted()
        .filter(|wanted| wanted.object.origin.source != live.source)
    else {
        return false;
    };
    let Some((rank, layer)) = view.desired.layers().directory_of(&live.source) else {
        return false;
    };
    // The same content from a lower directory is a move.
    let is_move = layer.state == LayerState::Present
        && live.checksum == published_checksum(view.record, wanted).short();
    entry
        .claims()
        .iter()
        .all(|claim| layer_of(view, claim) < rank)
        && !is_move
        && !view.desired.covers().was_lifted(&live.stack)
        && !is_left_alone(view, entry, wanted)
        && Rule::Overrides.applies()
}

/// The covers that are there now, but for those that a higher, lost one still stands over.
pub fn covers_to_remember(view: &View) -> Vec<(StackName, Arc<str>)> {
    let layers = view.desired.layers();
    let mut covers = Vec::new();
    for (stack, path) in view.desired.covers().present() {
        let remembered = view.record.removals.covers.get(stack);
        if remembered.is_none_or(|remembered| layers.rank_of(remembered) <= layers.rank_of(path)) {
            covers.push((stack.clone(), path.clone()));
        }
    }
    covers
}

/// For each remembered cover, whether it is lost: nothing of its layer or a higher one has the name now.
pub fn cover_sightings(view: &View) -> Vec<(Removal, Sighting)> {
    let layers = view.desired.layers();
    let sighting = |name: &StackName, path: &str| {
        let present = view.desired.covers().present().get(name);
        let top = present
            .map(|present| layers.rank_of(present))
            .unwrap_or_default()
            .max(view.desired.layer_of(name));
        match layers.directory_of(path) {
            Some((rank, layer)) if rank > top && Rule::Covers.applies() => Sighting::Stands {
                stack: name.clone(),
                directory: Some(layer.root.clone()),
                is_being_deleted: false,
            },
            _ => Sighting::Ended(End::DeclaredAgain),
        }
    };
    let covers = view.record.removals.covers.iter();
    covers
        .map(|(name, path)| (Removal::Cover(name.clone()), sighting(name, path)))
        .collect()
}

/// Recorded runs whose Job no file declares. One from a directory that is away does not count, or an absent
/// mount would run it again.
pub fn undeclared_runs(view: &View) -> Vec<ObjectId> {
    let mut undeclared = Vec::new();
    for (id, run) in &view.record.runs {
        let directory = view.desired.layers().directory_of(&run.source);
        let is_readable = directory.is_some_and(|(_, layer)| layer.state == LayerState::Present);
        if is_readable
            && !view.desired.is_frozen(&run.source)
            && !view.table.get(id).is_some_and(Entry::is_claimed)
        {
            undeclared.push(id.clone());
        }
    }
    undeclared
}

/// The removals that the argument of `trueup prune` names: all, one stack's, or those of one name.
pub fn named(view: &View, target: Option<&str>) -> Result<Vec<Removal>, CommandError> {
    let removals = view.pruner.removals();
    let Some(target) = target else {
        return Ok(removals.map(|(removal, _)| removal.clone()).collect());
    };
    if view.is_known_stack(target) {
        let of_stack = removals.filter(|(_, stack)| ***stack == *target);
        return Ok(of_stack.map(|(removal, _)| removal.clone()).collect());
    }
    let reference: ObjectRef = target.parse().map_err(|_| view.no_such_stack(target))?;
    let is_named = |removal: &&Removal| match removal {
        Removal::Object(id) | Removal::Override(id) => reference.matches(id),
        Removal::Cover(_) => false,
    };
    let found: Vec<_> = removals
        .map(|(removal, _)| removal)
        .filter(is_named)
        .cloned()
        .collect();
    if found.is_empty() {
        return Err(CommandError::NotARemoval(target.into()));
    }
    Ok(found)
}

/// What `trueup prune --yes` approves, and with which power. Naming an object must name just one.
pub fn approval(view: &View, target: Option<&str>) -> Result<(Vec<Removal>, Power), CommandError> {
    let removals = named(view, target)?;
    let Some(object) = target.filter(|target| !view.is_known_stack(target)) else {
        return Ok((removals, Power::Confirmed));
    };
    if removals.len() > 1 {
        let full_name = |removal: &Removal| {
            removal
                .object()
                .map_or(removal.to_string(), |id| format!("{id:#}"))
        };
        return Err(CommandError::Ambiguous {
            target: object.into(),
            candidates: removals.iter().map(full_name).collect(),
        });
    }
    Ok((removals, Power::Named))
}

/// The live objects that are not known to be in the present files. A stored revision may claim one meanwhile, as
/// when a stack comes back and waits at a gate.
pub fn undeclared_objects(view: &View) -> BTreeSet<ObjectKey> {
    let enforces_its_files = |stack: &StackName| {
        view.rollouts
            .get(stack)
            .is_some_and(|rollout| *rollout.gate() == Gate::Open)
    };
    let is_undeclared = |entry: &Entry| {
        entry.live().is_some()
            && !entry
                .claims()
                .iter()
                .any(|claim| enforces_its_files(&claim.stack))
    };
    let undeclared = view
        .table
        .entries()
        .filter(|(_, entry)| is_undeclared(entry));
    undeclared.map(|(id, _)| ObjectKey::of(id)).collect()
}
