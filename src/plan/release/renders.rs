//! Whether a chart's output is the one that its release needs, and if not, when and as what to render it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::charts::Enforced;
use super::phases::is_chart;
use super::{ReleaseProgress, Releases};
use crate::object::{Object, ObjectId};
use crate::plan::agenda::Need;
use crate::plan::conditions::Access;
use crate::plan::health::Health;
use crate::plan::live::Live;
use crate::plan::objects::winner::wanted;
use crate::plan::prune::is_protected_kind;
use crate::plan::rollout::Gate;
use crate::plan::rollout::gates::is_dependable;
use crate::plan::table::{Claim, Entry, Progress};
use crate::plan::view::View;
use crate::stack::{
    Chart, Hook, NextRevision, OwnCrds, Release, ReleaseOrder, Revision, StackName,
};

pub enum RenderState {
    /// It is no chart, its output is that of the recorded release, or there is no cluster to judge by.
    Settled,
    /// Its output is fit to begin a release.
    Fresh,
    Provisional,
    Waits(Gate, Option<Need>),
    Due {
        order: ReleaseOrder,
        recorded_next: Option<u32>,
    },
}

pub fn render_state(view: &View, name: &StackName) -> RenderState {
    let Some(declared) = view.desired.stack(name) else {
        return RenderState::Settled;
    };
    let output = declared.release.as_ref().zip(declared.current());
    let Some(chart) = declared.chart() else {
        return RenderState::Settled;
    };
    if view.conditions.access() == Access::None {
        return match output {
            Some(_) => RenderState::Settled,
            None => RenderState::Waits(Gate::Checking, None),
        };
    }
    let state = view.charts.get(name);
    let is_upgrade_asked = state.is_some_and(|state| state.is_upgrade_asked());
    let last = view.record.releases.last_of(name, chart);
    let judge = RenderJudge {
        view,
        name,
        chart,
        recorded_next: last.map(|last| last.next_revision(chart, is_upgrade_asked)),
    };
    let kept = output.filter(|(release, _)| !is_upgrade_asked && !judge.is_provisional(release));
    if kept.is_some_and(|(release, _)| last.is_some_and(|last| last.is_of(release))) {
        return RenderState::Settled;
    }
    // With no record, only the live objects tell whether it was installed.
    if last.is_none()
        && let Some(kind) = view
            .kinds
            .all()
            .find(|kind| view.kinds.is_being_listed(kind))
    {
        return RenderState::Waits(Gate::Checking, Some(Need::Kind(kind.clone())));
    }
    let Some(order) = state.and_then(|state| state.order()) else {
        return match kept {
            Some((release, files)) if last.is_none() && judge.trusts_cached(release, files) => {
                RenderState::Fresh
            }
            _ => judge.first_pass(),
        };
    };
    match output.filter(|(release, _)| release.order == Some(order.serial)) {
        None => RenderState::Waits(Gate::Checking, None),
        Some(_) if order.recorded_next != judge.recorded_next => judge.first_pass(),
        Some((release, files)) => judge.by_its_crds(release, files),
    }
}

/// What follows for a release once its stack's files are enforced.
pub enum Enforcement {
    NoLongerAChart,
    Output {
        enforced: Enforced,
        /// The start of the release that this output begins, if it begins one.
        begins: Option<Box<ReleaseProgress>>,
        /// Whether the objects that wait for the release must be judged again.
        is_news: bool,
    },
}

pub fn enforcement(view: &View, name: &StackName) -> Option<Enforcement> {
    let declared = view.desired.stack(name)?;
    let revision = view.rollouts.get(name)?.enforced()?;
    if !Arc::ptr_eq(revision, declared.current()?) || view.conditions.options().preview {
        return None;
    }
    let Some(release) = &declared.release else {
        return view.charts.get(name).map(|_| Enforcement::NoLongerAChart);
    };
    let state = render_state(view, name);
    let known = view
        .charts
        .enforced(name)
        .filter(|known| Arc::ptr_eq(&known.release, release));
    let was_provisional = known.is_some_and(|known| known.is_provisional);
    let is_provisional = was_provisional || matches!(state, RenderState::Provisional);
    let begins = matches!(state, RenderState::Fresh) && view.conditions.may_write();
    Some(Enforcement::Output {
        enforced: Enforced {
            release: release.clone(),
            revision: revision.clone(),
            is_provisional,
        },
        begins: begins.then(|| Box::new(beginning(view, name, release))),
        is_news: begins || known.is_none() || is_provisional != was_provisional,
    })
}

struct RenderJudge<'a> {
    view: &'a View<'a>,
    name: &'a StackName,
    chart: &'a Chart,
    recorded_next: Option<u32>,
}

impl RenderJudge<'_> {
    fn is_provisional(&self, release: &Arc<Release>) -> bool {
        release.own_crds == OwnCrds::Assumed || self.is_applying_crds(release)
    }

    fn is_applying_crds(&self, release: &Arc<Release>) -> bool {
        let enforced = self.view.charts.enforced(self.name);
        enforced.is_some_and(|enforced| {
            enforced.is_provisional && Arc::ptr_eq(&enforced.release, release)
        })
    }

    /// Whether to keep an output from the cache that the record knows nothing of, and with it its random values.
    fn trusts_cached(&self, release: &Release, files: &Revision) -> bool {
        let saw_its_crds = release.crds.is_empty() || release.own_crds == OwnCrds::Established;
        if release.is_inherited || !saw_its_crds {
            return release.is_inherited;
        }
        if !was_applied(self.view, self.name) {
            return release.revision == 1;
        }
        let rollout = self.view.rollouts.get(self.name);
        rollout.is_some_and(|rollout| rollout.has_accepted(files.digest()))
    }

    fn first_pass(&self) -> RenderState {
        self.once_dependencies_are_healthy(|| ReleaseOrder {
            inputs: self.chart.inputs,
            revision: match self.recorded_next {
                Some(next) => NextRevision::Known(next),
                None => unrecorded_revision(
                    &self.view.record.releases,
                    self.name,
                    was_applied(self.view, self.name),
                ),
            },
            has_crds: false,
        })
    }

    /// The output is fresh if its CRDs were there when it was rendered. Otherwise it is rendered again once they are.
    fn by_its_crds(&self, release: &Arc<Release>, files: &Revision) -> RenderState {
        let view = self.view;
        if release.own_crds == OwnCrds::Established {
            return RenderState::Fresh;
        }
        let crds = || {
            files
                .objects
                .iter()
                .filter(|object| release.crds.contains(&object.declared))
        };
        if let Some(unlisted) = crds().find(|crd| view.kinds.state(crd.kind()).is_pending()) {
            return RenderState::Waits(Gate::Checking, Some(Need::Kind(unlisted.kind().clone())));
        }
        let are_established = if self.is_applying_crds(release) {
            crds().all(|crd| is_applied_and_ready(view, &view.kinds.identify(crd)))
        } else {
            crds().all(|crd| is_in_place(view, self.name, crd))
        };
        if !are_established {
            return RenderState::Provisional;
        }
        if !self.is_provisional(release) {
            return RenderState::Fresh;
        }
        self.once_dependencies_are_healthy(|| ReleaseOrder {
            inputs: self.chart.inputs,
            revision: NextRevision::Known(release.revision),
            has_crds: true,
        })
    }

    /// So that `.Capabilities` and `lookup` see what those make.
    fn once_dependencies_are_healthy(&self, order: impl FnOnce() -> ReleaseOrder) -> RenderState {
        let Some(declared) = self.view.desired.stack(self.name) else {
            return RenderState::Settled;
        };
        if declared.order_error.is_some() {
            return RenderState::Waits(Gate::Refused, None);
        }
        match declared
            .depends_on()
            .iter()
            .find(|other| !is_dependable(self.view, other))
        {
            Some(unmet) => RenderState::Waits(
                Gate::DependsOn(unmet.clone()),
                Some(Need::Dependency(unmet.clone())),
            ),
            None => RenderState::Due {
                order: order(),
                recorded_next: self.recorded_next,
            },
        }
    }
}

pub fn is_applied_and_ready(view: &View, id: &ObjectId) -> bool {
    let share = view.table.get(id).and_then(Entry::share);
    share.is_some_and(|share| share.progress == Progress::Done && share.ready != Some(false))
}

/// It is live with just this content, and not waiting to be established.
fn is_in_place(view: &View, name: &StackName, object: &Arc<Object>) -> bool {
    let id = view.kinds.identify(object);
    let applied_hash = wanted(view, &id, &Claim::proposed(name, object)).applied_hash;
    let live = view.table.get(&id).and_then(Entry::live);
    live.is_some_and(|live| {
        live.applied_hash == applied_hash
            && live
                .health
                .as_ref()
                .is_none_or(|health| matches!(health, Health::Ready | Health::Unserved(_)))
    })
}

/// What the stack has applied is no part of this release if the record has it under another name or namespace.
fn unrecorded_revision(releases: &Releases, name: &str, was_applied: bool) -> NextRevision {
    if was_applied && releases.get(name).is_none() {
        NextRevision::AfterLastRender
    } else {
        NextRevision::AfterHelm
    }
}

/// An object that outlasts an uninstall, such as a claim, and so says nothing of whether the chart is installed.
fn outlasts_uninstall(id: &ObjectId, live: &Live) -> bool {
    is_protected_kind(id.kind()) || live.prune == Some(false)
}

/// The stacks that have ordinary objects in the cluster, some of them more than once.
fn applied_stacks<'a>(view: &View<'a>) -> impl Iterator<Item = &'a StackName> + use<'a> {
    view.table.entries().filter_map(|(id, entry)| {
        let live = entry.live().filter(|live| live.fields.is_some())?;
        (!live.is_hook && !outlasts_uninstall(id, live)).then_some(&live.stack)
    })
}

fn was_applied(view: &View, name: &StackName) -> bool {
    applied_stacks(view).any(|stack| stack == name)
}

/// Where a fresh output's release starts.
pub fn beginning(view: &View, name: &StackName, release: &Release) -> ReleaseProgress {
    if let Some(last) = view.record.releases.last_of(name, &release.chart) {
        return last.followed_by(release);
    }
    if view.record.releases.get(name).is_some() {
        return ReleaseProgress::first(release, false, BTreeSet::new());
    }
    let is_new_upgrade = release.revision > 1 && release.order.is_some();
    let made_before = release
        .hooks
        .iter()
        .filter(|hook| !is_new_upgrade && was_made(view, name, release, hook));
    let inherited = made_before
        .map(|hook| view.kinds.identify(&hook.object))
        .collect();
    ReleaseProgress::first(release, was_applied(view, name), inherited)
}

/// Whether the hook was made with no release in the record, as hooks of format 1 were.
fn was_made(view: &View, name: &StackName, release: &Release, hook: &Hook) -> bool {
    let id = view.kinds.identify(&hook.object);
    // Its own output shows whether a Job is of this render, or of one before that has yet to be replaced.
    let can_compare = release.is_inherited && hook.runs_to_an_end();
    match view.table.get(&id).and_then(Entry::live) {
        Some(live) if can_compare => {
            live.applied_hash
                == wanted(view, &id, &Claim::proposed(name, &hook.object)).applied_hash
        }
        Some(live) => live.is_hook && live.stack == *name,
        None => view.record.runs.get(&id).is_some_and(|run| {
            !run.failed && (!can_compare || run.content == hook.object.checksum)
        }),
    }
}

/// The recorded releases whose stack is gone and pruned. If one comes back, that is an install.
pub fn uninstalled(view: &View) -> Vec<StackName> {
    let has_objects_left = |name: &StackName, progress: &ReleaseProgress| {
        view.pruner.orphans().any(|(id, stack)| {
            let live = view.table.get(id).and_then(Entry::live);
            (stack == name || progress.was_once(stack))
                && live.is_some_and(|live| !outlasts_uninstall(id, live))
        })
    };
    let releases = view.record.releases.iter();
    releases
        .filter(|(name, _)| !is_chart(view, name) && view.table.tally(name).objects == 0)
        .filter(|(name, progress)| !has_objects_left(name, progress))
        .map(|(name, _)| name.clone())
        .collect()
}

/// For a preview, whose files are read at one go: the order that each chart would get.
pub fn orders(view: &View) -> impl Fn(&StackName, &Chart) -> ReleaseOrder + Send + Sync + use<> {
    let releases = view.record.releases.clone();
    let applied: BTreeSet<StackName> = applied_stacks(view).cloned().collect();
    move |name, chart| {
        let last = releases.last_of(name, chart);
        ReleaseOrder {
            inputs: chart.inputs,
            revision: match last {
                Some(last) => NextRevision::Known(last.next_revision(chart, false)),
                None => unrecorded_revision(&releases, name, applied.contains(name)),
            },
            // An installed chart's error is its own, and must not be hidden by a render with no cluster.
            has_crds: last.is_some(),
        }
    }
}
