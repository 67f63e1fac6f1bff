//! Whether an edit that a policy denies brings its own permission.
//!
//! A **permit** is an object of the edit whose change may lift the denial of another. The server judges a dry
//! run by the live objects alone, so the only way to know is to apply the permits and ask again.

use std::collections::HashSet;
use std::sync::Arc;

use super::denial::{Denial, InWave};
use super::gates::{ProposedWrite, edited_objects, proposed_write};
use super::{Denied, Gate, Rollout};
use crate::object::ObjectId;
use crate::plan::action::Purpose;
use crate::plan::objects::difference::difference;
use crate::plan::table::{Entry, Progress};
use crate::plan::view::View;
use crate::stack::{Revision, StackName};

pub enum Relief {
    /// The edit removes what stands in the way. That is pruned only once the edit is enforced.
    Removal,
    /// What is enforced, with the permits in it.
    Permits(Arc<Revision>),
    None,
}

pub fn relief(view: &View, name: &StackName, denied: &[Denied]) -> Relief {
    let Some((rollout, files)) = view.rollouts.get(name).zip(view.latest_revision(name)) else {
        return Relief::None;
    };
    let standing: Vec<_> = denied
        .iter()
        .filter(|denied| {
            let is_removed = |id| is_removed_by(view, name, files, id);
            !denied.denial.by.iter().any(is_removed)
        })
        .collect();
    if standing.is_empty() {
        return Relief::Removal;
    }
    let mut writes: Vec<_> = edited_objects(view, name)
        .filter_map(|object| proposed_write(view, name, object))
        .collect();
    let has_permit = |denied: &&Denied| writes.iter().any(|write| may_lift(denied, write));
    // Once permits are being tried, a denial that none is left for may yet go with the server's cache.
    if !rollout.is_trying_permits() && !standing.iter().all(has_permit) {
        return Relief::None;
    }
    writes.retain(|write| {
        let is_denied = denied.iter().any(|denied| denied.id == write.id);
        !is_denied && standing.iter().any(|denied| may_lift(denied, write))
    });
    if writes.is_empty() {
        return Relief::None;
    }
    Relief::Permits(Arc::new(with_permits(view, rollout, writes)))
}

fn may_lift(denied: &Denied, write: &ProposedWrite) -> bool {
    let subject = InWave {
        id: &denied.id,
        wave: denied.object.annotations.wave,
    };
    let other = InWave {
        id: &write.id,
        wave: write.object.annotations.wave,
    };
    write.id != denied.id && denied.denial.may_be_lifted_by(subject, other)
}

fn is_removed_by(view: &View, name: &StackName, files: &Revision, id: &ObjectId) -> bool {
    let is_of_this_stack = view.table.get(id).is_some_and(|entry| {
        entry.live().is_some_and(|live| live.stack == *name)
            && entry.claims().iter().all(|claim| claim.stack == *name)
    });
    let mut declared = files.objects.iter();
    is_of_this_stack && !declared.any(|object| view.kinds.identify(object) == *id)
}

fn with_permits(view: &View, rollout: &Rollout, permits: Vec<ProposedWrite>) -> Revision {
    // A stored revision may be behind the cluster, and must not be written along with the permits.
    let base = rollout.enforced().filter(|_| !rollout.may_be_stale());
    let replaced: HashSet<_> = permits.iter().map(|permit| permit.id.clone()).collect();
    let mut objects = base.map(|base| base.objects.clone()).unwrap_or_default();
    objects.retain(|object| !replaced.contains(&view.kinds.identify(object)));
    objects.extend(permits.into_iter().map(|permit| permit.object));
    let settings = base.map(|base| base.settings.clone()).unwrap_or_default();
    Revision::after(None, objects, settings)
}

/// The objects of the stack whose last write was denied by this one.
pub fn denied_by<'a>(
    view: &View<'a>,
    name: &StackName,
    blocker: &'a ObjectId,
) -> impl Iterator<Item = &'a ObjectId> + use<'a> {
    let table = view.table;
    table.tally(name).notable.iter().filter(move |id| {
        let denial = table.get(id).and_then(last_denial);
        denial.is_some_and(|denial| denial.by.contains(blocker))
    })
}

/// Whether the stack cannot be wholly applied before this orphan goes, and nothing but orphans holds it up.
/// A Service that was renamed still holds the node port of its successor.
pub fn stands_in_the_way(view: &View, name: &StackName, orphan: &ObjectId) -> bool {
    let may_deny = orphan.kind().pair() == ("", "Service")
        || orphan.kind().group() == "admissionregistration.k8s.io";
    if !may_deny || denied_by(view, name, orphan).next().is_none() {
        return false;
    }
    let is_open = view
        .rollouts
        .get(name)
        .is_some_and(|rollout| *rollout.gate() == Gate::Open);
    let is_excused = |id: &ObjectId| {
        let denial = view.table.get(id).and_then(last_denial);
        matches!(
            view.table.progress_of(id),
            Some(Progress::Done | Progress::Gated)
        ) || denial.is_some_and(|denial| denial.by.iter().any(|id| is_orphan(view, id)))
    };
    is_open
        && !view.rollouts.summary(name).working
        && view.table.tally(name).notable.iter().all(is_excused)
}

/// For a preview: whether the same pass would change or delete something that may lift the denial.
pub fn pass_may_lift(view: &View, id: &ObjectId, denial: &Denial) -> bool {
    let Some(wanted) = view.table.wanted(id) else {
        return false;
    };
    let denied = InWave {
        id,
        wave: wanted.object.annotations.wave,
    };
    let is_permit = |(other, entry): (&ObjectId, &Entry)| {
        let Some(wanted) = entry.wanted().filter(|_| other != id) else {
            return false;
        };
        let wave = wanted.object.annotations.wave;
        denial.may_be_lifted_by(denied, InWave { id: other, wave })
            && difference(view, other, entry, wanted) == Some(Purpose::Apply)
    };
    denial.by.iter().any(|id| is_orphan(view, id)) || view.table.entries().any(is_permit)
}

/// Whether an object of the stack was denied only just now. Its permission may not have reached admission yet.
pub fn has_fresh_denial(view: &View, name: &StackName) -> bool {
    /// With their backoff, these take about two seconds.
    const FRESH_ATTEMPTS: u32 = 3;
    let notable = view.table.tally(name).notable.iter();
    let mut retries = notable.filter_map(|id| view.table.get(id)?.retry());
    retries.any(|retry| retry.failure.denial.is_some() && retry.attempts < FRESH_ATTEMPTS)
}

fn last_denial(entry: &Entry) -> Option<&Denial> {
    entry.retry()?.failure.denial.as_deref()
}

fn is_orphan(view: &View, id: &ObjectId) -> bool {
    view.table
        .get(id)
        .is_some_and(|entry| !entry.is_claimed() && entry.live().is_some())
}
