//! Which objects are hooks, and what the phase of a chart's release means for the others.

use super::charts::Enforced;
use super::{Phase, ReleaseProgress};
use crate::object::{Mode, Object, ObjectId};
use crate::plan::action::Purpose;
use crate::plan::live::Live;
use crate::plan::table::{Entry, Wanted};
use crate::plan::view::View;
use crate::stack::{Chart, CrdPolicy, Hook, Release};

/// Whether the object is a chart's hook. In other stacks, `helm.sh/hook` does not change when it is written.
pub fn is_hook(view: &View, stack: &str, object: &Object) -> bool {
    object.annotations.is_hook && is_chart(view, stack)
}

pub fn is_chart(view: &View, name: &str) -> bool {
    view.desired.stack(name).is_some_and(|declared| {
        declared.release.is_some()
            || view.charts.enforced(name).is_some()
            || (declared.unread.is_some() && view.record.releases.get(name).is_some())
    })
}

/// Whether this stack's declaration of a CRD is only a copy, which gives way to any other CRD of its name.
pub fn is_copy(view: &View, stack: &str, object: &Object) -> bool {
    if !object.kind().is_crd() {
        return false;
    }
    let Some(release) = view.desired.stack(stack).and_then(|it| it.release.as_ref()) else {
        // A stored revision does not say which of its CRDs came from `crds/`.
        return is_chart(view, stack);
    };
    let ships = |release: &Release| release.crds.contains(&object.declared);
    let enforced = view.charts.enforced(stack);
    release.crd_policy == CrdPolicy::Own
        && (ships(release) || enforced.is_some_and(|enforced| ships(&enforced.release)))
}

/// The chart that Helm would name on this object. It names none on a hook, in `crds/`, or on a Namespace that it made.
pub fn chart_of<'a>(view: &View<'a>, wanted: &Wanted) -> Option<&'a Chart> {
    let object = &wanted.object;
    let is_made_namespace =
        object.kind().is_namespace() && object.annotations.mode == Mode::CreateOnly;
    if object.annotations.is_hook || is_made_namespace || !is_chart(view, &wanted.stack) {
        return None;
    }
    match &view.desired.stack(&wanted.stack)?.release {
        Some(release) if release.is_inherited || release.crds.contains(&object.declared) => None,
        Some(release) => Some(&release.chart),
        None => Some(view.record.releases.get(&wanted.stack)?.chart()),
    }
}

/// Helm never prunes what a hook made, and a chart may render its install hooks only when it is installed.
pub fn is_kept_by_its_release(view: &View, live: &Live) -> bool {
    let mut releases = view.record.releases.iter();
    live.is_hook
        && (is_chart(view, &live.stack)
            || releases
                .any(|(name, progress)| progress.was_once(&live.stack) && is_chart(view, name)))
}

/// The stack's enforced output, unless a rollback has set that aside.
pub fn enforced<'a>(view: &View<'a>, name: &str) -> Option<&'a Enforced> {
    let enforced = view.charts.enforced(name)?;
    view.rollouts
        .get(name)?
        .rollback()
        .is_none()
        .then_some(enforced)
}

/// `None` until its release has begun.
pub fn progress_of<'a>(
    view: &View<'a>,
    name: &str,
    enforced: &Enforced,
) -> Option<&'a ReleaseProgress> {
    let progress = view.record.releases.get(name)?;
    (!enforced.is_provisional && progress.is_of(&enforced.release)).then_some(progress)
}

pub fn is_early(release: &Release, object: &Object) -> bool {
    release.crds.contains(&object.declared)
        || (object.kind().is_namespace() && !object.annotations.is_hook)
}

/// The ordinary objects of the stack's enforced output have yet to be let through.
pub fn is_before_objects(view: &View, name: &str) -> bool {
    enforced(view, name).is_some_and(|enforced| {
        progress_of(view, name, enforced).is_none_or(|progress| progress.phase() == Phase::PreHooks)
    })
}

/// Why an ordinary object of a chart is not written yet. What is live is still repaired.
pub fn holds_back(
    view: &View,
    entry: &Entry,
    wanted: &Wanted,
    purpose: Purpose,
) -> Option<&'static str> {
    let enforced = enforced(view, &wanted.stack)?;
    let is_installed = view
        .record
        .releases
        .get(&wanted.stack)
        .is_some_and(ReleaseProgress::is_installed);
    let is_repair = purpose != Purpose::Apply && (entry.live().is_some() || is_installed);
    if is_repair
        || !is_before_objects(view, &wanted.stack)
        || is_early(&enforced.release, &wanted.object)
    {
        return None;
    }
    Some(match progress_of(view, &wanted.stack, enforced) {
        Some(_) if enforced.release.revision == 1 => "waits for the pre-install hooks",
        Some(_) => "waits for the pre-upgrade hooks",
        None if enforced.is_provisional => {
            "waits for the chart's CRDs, and to be rendered with them"
        }
        None => "waits for the chart to be rendered for this cluster",
    })
}

/// A hook of the present phase has the name of this ordinary object, and has it to itself until the phase ends.
pub fn is_lent_to_a_hook(view: &View, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> bool {
    if entry.claims().len() < 2 {
        return false;
    }
    let Some(enforced) = enforced(view, &wanted.stack) else {
        return false;
    };
    let Some(progress) = progress_of(view, &wanted.stack, enforced) else {
        return false;
    };
    let has_it = |hook: &Hook| {
        let event = progress.event_of(progress.phase(), id, hook, entry.live().is_some());
        event.is_some() && view.kinds.identify(&hook.object) == *id
    };
    !is_early(&enforced.release, &wanted.object) && enforced.release.hooks.iter().any(has_it)
}
