//! How a live object differs from the wanted one, from hashes alone.

use crate::object::{Mode, ObjectId};
use crate::plan::action::Purpose;
use crate::plan::conditions::Access;
use crate::plan::live::Live;
use crate::plan::release::crds;
use crate::plan::release::phases::is_hook;
use crate::plan::table::{Entry, Wanted};
use crate::plan::view::View;
use crate::stack::HandEdits;

/// The kind of write that would fix it; `None` if it is as it should be.
pub fn difference(view: &View, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Option<Purpose> {
    let baseline = entry
        .baseline()
        .filter(|baseline| baseline.applied_hash == wanted.applied_hash);
    let Some(live) = entry.live() else {
        if wanted.runs_once() && view.run_of(id, &wanted.object).is_some() {
            return None;
        }
        return Some(if baseline.is_some() {
            Purpose::Repair
        } else {
            Purpose::Apply
        });
    };
    let annotations = &wanted.object.annotations;
    if annotations.mode == Mode::CreateOnly {
        // Only our annotations are ever written to it again.
        let is_annotated = live.mode == annotations.mode
            && live.prune == annotations.prune
            && live.source == wanted.object.origin.source;
        return (!is_annotated && baseline.is_none()).then_some(Purpose::Apply);
    }
    if annotations.may_drift && live.applied_hash == wanted.applied_hash {
        return None;
    }
    let Some(baseline) = baseline else {
        return difference_without_baseline(view, live, wanted);
    };
    if reverts_hand_edits(view, live, wanted) {
        return Some(Purpose::Repair);
    }
    if live.fingerprint() != baseline.fingerprint {
        // A field that we leave to another manager changes the fingerprint too, and is no drift.
        let shares_fields = live.ca_injected || !ceded_fields(view, id, wanted).is_empty();
        return Some(if shares_fields {
            Purpose::Verify
        } else {
            Purpose::Repair
        });
    }
    (entry.is_suspect() || live.generation != baseline.generation).then_some(Purpose::Verify)
}

fn difference_without_baseline(view: &View, live: &Live, wanted: &Wanted) -> Option<Purpose> {
    if live.applied_hash != wanted.applied_hash {
        return Some(Purpose::Apply);
    }
    // A standby has no replies of its own to judge by, and trusts the leader's annotations.
    let is_standby = view.conditions.access() == Access::Read && !view.conditions.options().preview;
    if is_standby && live.fields.is_some() {
        None
    } else {
        Some(Purpose::Repair)
    }
}

/// It is neither written nor judged: `trueup/mode: ignore`, a `.skip` file, a hook, someone else's CRD, or
/// not this run's business.
pub fn is_left_alone(view: &View, entry: &Entry, wanted: &Wanted) -> bool {
    if wanted.object.annotations.mode == Mode::Ignore
        || view.desired.is_frozen(&wanted.object.origin.source)
        || is_hook(view, &wanted.stack, &wanted.object)
    {
        return true;
    }
    let Some(live) = entry.live() else {
        return false;
    };
    // A run with `--dir` must not put a built-in back over the daemon's replacement of it.
    let is_replaced_elsewhere = view.conditions.options().other_files
        && wanted.stack.is_builtin()
        && view.desired.layers().locate(&live.source).is_none();
    live.mode == Mode::Ignore
        || view.desired.is_frozen(&live.source)
        || is_replaced_elsewhere
        || crds::is_of_another(view, live, wanted)
}

/// Whether it has fields that someone added with kubectl, and `handEdits` says to remove them.
pub fn reverts_hand_edits(view: &View, live: &Live, wanted: &Wanted) -> bool {
    if live.hand_editors.is_empty() {
        return false;
    }
    let own = view
        .rollouts
        .get(&wanted.stack)
        .and_then(|rollout| rollout.enforced()?.settings.hand_edits);
    own.unwrap_or(view.conditions.options().hand_edits) == HandEdits::Revert
}

/// JSON pointers that keep their live value.
pub fn ceded_fields(view: &View, id: &ObjectId, wanted: &Wanted) -> Vec<String> {
    let mut ceded = wanted.object.annotations.ignore_fields.to_vec();
    let seems_autoscaled = view.conditions.are_autoscalers_hidden()
        && (view.table.get(id).and_then(Entry::live)).is_some_and(|live| live.was_autoscaled);
    if view.conditions.is_autoscaled(id) || view.table.is_scale_target(id) || seems_autoscaled {
        ceded.push("/spec/replicas".into());
    }
    ceded
}
