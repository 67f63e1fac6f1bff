//! Whether a stack's new revision may be enforced, and which of its objects need a dry run first.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Gate, ImageRequest, Rollout};
use crate::object::{Checksum, Mode, Object, ObjectId};
use crate::plan::agenda::Need;
use crate::plan::desired::Declaration;
use crate::plan::desired::references::pod_spec_pointer;
use crate::plan::objects::difference::is_left_alone;
use crate::plan::objects::winner::{layer_of, wanted};
use crate::plan::table::{Claim, Entry, Progress};
use crate::plan::view::View;
use crate::stack::{Revision, StackName};

pub enum Passage {
    /// Nothing changes. Judge again when the need is met, if there is one.
    Stay(Gate, Option<Need>),
    /// These files were accepted before.
    Known(Arc<Revision>),
    /// Only the dry run is left.
    Candidate(Arc<Revision>),
}

pub enum DryRunPlan {
    Unneeded,
    /// That cannot be told, or cannot be done, until one of these is met.
    Later(Vec<Need>),
    Objects(Vec<Arc<Object>>),
}

/// The gates, in the order in which they are tried.
pub fn passage(
    view: &View,
    name: &StackName,
    declared: &Declaration,
    rollout: &Rollout,
) -> Passage {
    if rollout.is_loading() {
        return Passage::Stay(Gate::Checking, None);
    }
    if view.lost_cover(name).is_some() {
        return Passage::Stay(Gate::Covered, None);
    }
    let Some(files) = declared.current() else {
        let gate = if rollout.rollback().is_some() {
            Gate::RolledBack
        } else {
            Gate::Open
        };
        return Passage::Stay(gate, None);
    };
    let digest = files.digest();
    match rollout.rollback() {
        Some(rollback) if rollback.files == digest => return Passage::Stay(Gate::RolledBack, None),
        None if rollout.has_accepted(digest) => return Passage::Known(files.clone()),
        _ => {}
    }
    if view.conditions.is_paused(name) {
        if rollout.enforced().is_some() {
            return Passage::Stay(Gate::Paused, None);
        }
        // A stack whose history was lost may be in the cluster just as its files have it.
        if let Some(write) = view
            .table
            .proposed(name)
            .iter()
            .find_map(|object| proposed_write(view, name, object))
        {
            return Passage::Stay(Gate::Paused, Some(Need::Live(write.id)));
        }
    }
    if declared.order_error.is_some() {
        return Passage::Stay(Gate::Refused, None);
    }
    let mut dependencies = declared.depends_on().iter();
    let unmet = dependencies.find(|other| !is_dependable(view, other));
    // A dependency may be what runs the registry, or makes the login.
    if let Some(gate) = view.rollouts.images.gate(name).filter(|_| unmet.is_none()) {
        return Passage::Stay(gate, None);
    }
    if view.revision_awaits_window(name, digest) {
        return Passage::Stay(Gate::Window, None);
    }
    if let Some(unmet) = unmet {
        return Passage::Stay(
            Gate::DependsOn(unmet.clone()),
            Some(Need::Dependency(unmet.clone())),
        );
    }
    Passage::Candidate(files.clone())
}

/// `None` unless the stack has a new revision that names images. No gate bears on it, so that they come early.
pub fn image_request(view: &View, name: &StackName) -> Option<ImageRequest> {
    let (files, rollout) = (
        view.desired.stack(name)?.current()?,
        view.rollouts.get(name)?,
    );
    let is_awaited = view.conditions.options().awaits_images && files.settings.awaits_images;
    let digest = is_awaited.then(|| files.digest())?;
    let is_new = match rollout.rollback() {
        Some(rollback) => rollback.files != digest,
        None => !rollout.has_accepted(digest),
    };
    if !is_new || rollout.is_loading() {
        return None;
    }
    let workloads: Vec<_> = edited_objects(view, name)
        .filter(|object| pod_spec_pointer(object.kind()).is_some())
        .filter_map(|object| Some(proposed_write(view, name, object)?.object))
        .collect();
    if workloads.is_empty() && files.settings.images.is_empty() {
        return None;
    }
    let members = workloads.iter().map(|object| Revision::member(object));
    Some(ImageRequest {
        id: Checksum::of_parts(members.chain([digest])),
        revision: files.clone(),
        is_first: rollout.history().head().is_none(),
        workloads,
    })
}

/// A dependency that is itself still to be judged may be about to change.
pub fn is_dependable(view: &View, name: &StackName) -> bool {
    !view.agenda.is_stack_due(name) && view.rollouts.summary(name).dependable
}

/// While a lost cover stands, only what came from its own directory may be enforced. A masked stack can have
/// a stored revision, and files are read before the cluster's record tells of the cover.
pub fn enforces_what_is_covered(view: &View, name: &StackName) -> bool {
    let Some(cover) = view.lost_cover(name) else {
        return false;
    };
    let layers = view.desired.layers();
    let first = view
        .rollouts
        .get(name)
        .and_then(|rollout| rollout.enforced()?.objects.first());
    first.is_some_and(|object| layers.rank_of(&object.origin.source) < layers.rank_of(cover))
}

/// An edit can be half applied only if it writes several objects, and does harm only if one of them is live.
pub fn plan_dry_run(view: &View, name: &StackName) -> DryRunPlan {
    let edited: Vec<_> = edited_objects(view, name).collect();
    if edited.len() < 2 {
        return DryRunPlan::Unneeded;
    }
    if let Some(unlisted) = edited
        .iter()
        .find(|object| view.kinds.state(object.kind()).is_pending())
    {
        return DryRunPlan::Later(vec![Need::Kind(unlisted.kind().clone())]);
    }
    let writes: Vec<_> = edited
        .iter()
        .filter_map(|object| proposed_write(view, name, object))
        .collect();
    if writes.len() < 2 || !writes.iter().any(|write| write.is_live) {
        return DryRunPlan::Unneeded;
    }
    if !view.conditions.may_write() {
        // A standby cannot ask, and has nothing to ask once the leader has applied the same files.
        return DryRunPlan::Later(
            writes
                .into_iter()
                .map(|write| Need::Live(write.id))
                .collect(),
        );
    }
    // An object cannot be judged by a CRD that is about to change, or in a Namespace that is still to come.
    let is_in_doubt = |id: ObjectId| {
        let is_live = view.table.get(&id).and_then(Entry::live).is_some();
        is_changing(view, &id) && !(id.kind().is_namespace() && is_live)
    };
    let can_be_judged =
        |write: &ProposedWrite| !view.kinds.prerequisites(&write.id).any(is_in_doubt);
    let objects: Vec<_> = writes
        .into_iter()
        .filter(can_be_judged)
        .map(|write| write.object)
        .collect();
    if objects.is_empty() {
        DryRunPlan::Unneeded
    } else {
        DryRunPlan::Objects(objects)
    }
}

/// What the stack's files declare differently from what is enforced.
pub fn edited_objects<'a>(
    view: &'a View,
    name: &StackName,
) -> impl Iterator<Item = &'a Arc<Object>> {
    view.table.proposed(name).iter().filter(|object| {
        let wanted = view.table.wanted(&view.kinds.identify(object));
        wanted.is_none_or(|wanted| wanted.object.checksum != object.checksum)
    })
}

pub struct ProposedWrite {
    pub id: ObjectId,
    pub object: Arc<Object>,
    is_live: bool,
}

/// The write that enforcing this object would cause, if any.
pub fn proposed_write(
    view: &View,
    name: &StackName,
    object: &Arc<Object>,
) -> Option<ProposedWrite> {
    let id = view.kinds.identify(object);
    let entry = view.table.get(&id)?;
    let claim = Claim::proposed(name, object);
    let wanted = wanted(view, &id, &claim);
    let outranks = |other: &Claim| match layer_of(view, other).cmp(&layer_of(view, &claim)) {
        Ordering::Greater => true,
        Ordering::Equal => other.enforced && other.stack != *name,
        Ordering::Less => false,
    };
    let is_in_place = entry.live().is_some_and(|live| {
        live.applied_hash == wanted.applied_hash || object.annotations.mode == Mode::CreateOnly
    });
    if is_in_place || entry.claims().iter().any(outranks) || is_left_alone(view, entry, &wanted) {
        return None;
    }
    Some(ProposedWrite {
        id,
        object: object.clone(),
        is_live: entry.live().is_some(),
    })
}

fn is_changing(view: &View, id: &ObjectId) -> bool {
    let Some(entry) = view.table.get(id) else {
        return false;
    };
    let wanted = entry.wanted().map(|wanted| wanted.object.checksum);
    let is_edited = entry
        .claims()
        .iter()
        .any(|claim| !claim.enforced && Some(claim.object.checksum) != wanted);
    is_edited
        || entry
            .share()
            .is_some_and(|share| share.progress != Progress::Done)
}
