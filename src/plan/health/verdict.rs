//! An object's health: what it reports, held against its pods and their nodes.

use super::served::FAILED_RUN;
use super::{Detail, Health, Node, OrderedUpdate, Pod, PodPhase, reports_health, runs_pods};
use crate::object::ObjectId;
use crate::plan::conditions::Access;
use crate::plan::live::Live;
use crate::plan::objects::difference::is_left_alone;
use crate::plan::rollout::{Gate, HealthClock, StackHealth};
use crate::plan::table::{Entry, Progress, Wanted};
use crate::plan::view::View;
use crate::stack::StackName;

/// The error of a Job that deleted itself while no watch of ours ran. It may not be safe to run twice.
pub const UNSEEN_END: &str =
    "it was deleted while trueup was not watching, so its outcome was not seen";

/// `None` if it reports none.
pub fn health(view: &View, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Option<Health> {
    if is_left_alone(view, entry, wanted) {
        return None;
    }
    let Some(live) = entry.live() else {
        let run = view.run_of(id, &wanted.object)?;
        return Some(if run.failed {
            Health::Failed("it failed, and was deleted".into())
        } else if run.unfinished {
            Health::Failed(UNSEEN_END.into())
        } else {
            Health::Ready
        });
    };
    let conditions = view.conditions;
    if let Some(Detail::UnusedClaim { class }) = live.detail.as_deref() {
        // Its first consumer may be waiting for this stack.
        if conditions.binds_late(class) {
            return None;
        }
        if !class.is_empty() && conditions.lacks_storage_class(class) {
            return Some(Health::Unserved(
                format!("there is no StorageClass {class}").into(),
            ));
        }
    }
    let reported = live.health.clone()?;
    // Another cluster may well have no load balancer, and be reached by its node ports.
    if id.kind().pair() == ("", "Service") && !conditions.options().has_own_node {
        return None;
    }
    if let Some(Detail::CronJob { .. }) = live.detail.as_deref() {
        let cause = worst_pod(view, id).and_then(|it| it.describe_trouble(wanted.object.sensitive));
        let failure = cause.map(|cause| Health::Unserved(format!("{FAILED_RUN}: {cause}").into()));
        return Some(failure.unwrap_or(reported));
    }
    if !runs_pods(id.kind()) {
        return Some(reported);
    }
    let explained = |why: &str| match pod_trouble(view, id, live, wanted.object.sensitive) {
        Some(cause) => format!("{}; {why}", cause.trim_end_matches('.')).into(),
        None => Box::from(why),
    };
    Some(match reported {
        Health::Ready => match contradiction(view, id, live) {
            Some(why) => Health::Progressing(explained(&why)),
            None => Health::Ready,
        },
        Health::Progressing(why) => Health::Progressing(explained(&why)),
        Health::Failed(why) => Health::Failed(explained(&why)),
        Health::Unserved(_) => reported,
    })
}

/// Why the pods of an unhealthy workload cannot be created, or what they say about it.
pub fn pod_trouble(view: &View, id: &ObjectId, live: &Live, is_sensitive: bool) -> Option<String> {
    let pod = worst_pod(view, id).and_then(|pod| explain(view, pod, is_sensitive));
    let refusal = view.conditions.failed_create(id.kind(), &live.uid);
    let refusal = refusal.map(|refusal| refusal.as_reason(is_sensitive));
    refusal.or(pod)
}

/// What to do about an unhealthy workload.
pub fn remedy(view: &View, id: &ObjectId) -> Option<String> {
    let pod = worst_pod(view, id)?.report();
    view.pods.get(&pod.id)?;
    let name = format!("-n {} {}", pod.id.namespace()?, pod.id.name());
    let container = pod.trouble.as_ref()?.container.as_ref();
    Some(
        match container.filter(|container| container.exit.is_some()) {
            Some(container) => format!("see `kubectl logs {name} -c {}`", container.name),
            None => format!("see `kubectl describe pod {name}`"),
        },
    )
}

/// Why a workload that counts all its pods as ready is not healthy.
fn contradiction(view: &View, id: &ObjectId, live: &Live) -> Option<String> {
    if id.kind().kind() == "DaemonSet" {
        // It wants no pod on a node that is not Ready, so its counts add up.
        if !view.nodes.any(Node::is_ready) {
            return Some("it runs nowhere".into());
        }
        let is_down = |pod| node_of(view, pod).is_some_and(|node| !node.is_ready());
        if view.pods.of(id).any(is_down) {
            return Some("not all its pods run".into());
        }
    }
    let Some(&Detail::Workload {
        pods: wanted @ 1.., ..
    }) = live.detail.as_deref()
    else {
        return None;
    };
    let unlisted = view.pods.listing().doubt("pods");
    if let Some(doubt) = unlisted.or_else(|| view.nodes.listing().doubt("nodes")) {
        return Some(doubt);
    }
    if view.pods.of(id).next().is_none() {
        // With no pods to go by, the counts stand unless the nodes rule them out.
        let none_is_ready = !view.nodes.any(Node::is_ready);
        let mut nodes = view.nodes.iter();
        let node = nodes.find(|node| node.is_stale() || none_is_ready)?;
        return Some(format!("node {} {}", node.name(), node.problem()?));
    }
    let serving = view.pods.of(id).filter(|pod| is_serving(view, pod)).count();
    (serving < wanted as usize).then(|| format!("{serving} of {wanted} pods ready"))
}

fn node_of<'a>(view: &View<'a>, pod: &Pod) -> Option<&'a Node> {
    view.nodes.get(pod.report().node.as_deref()?)
}

fn is_serving(view: &View, pod: &Pod) -> bool {
    pod.report().phase == PodPhase::Ready
        && pod.recovers_at(view.agenda.now().instant).is_none()
        && node_of(view, pod).is_none_or(Node::is_ready)
        && !may_be_stale(view, pod)
}

fn may_be_stale(view: &View, pod: &Pod) -> bool {
    let now = view.agenda.now().instant;
    pod.is_unconfirmed()
        && node_of(view, pod).is_some_and(|node| node.doubts(pod.report().started_before_boot, now))
}

/// Its kubelet may have died, which the node's status shows only after most of a minute.
fn is_ignored_by_kubelet(view: &View, pod: &Pod) -> bool {
    !pod.report().is_acknowledged && node_of(view, pod).is_some_and(Node::has_kubelet)
}

/// The pod that best tells why the workload is not healthy.
pub(super) fn worst_pod<'a>(view: &View<'a>, id: &ObjectId) -> Option<&'a Pod> {
    let live = view.table.get(id).and_then(Entry::live);
    if let Some(Detail::CronJob { last_success }) = live.and_then(|live| live.detail.as_deref()) {
        let is_recent = |pod: &&Pod| Some(pod.report().created) > *last_success;
        let failing = view
            .pods
            .of_runs(id)
            .filter(is_recent)
            .filter(|pod| pod.is_failing());
        return failing.max_by_key(|pod| (pod.report().created, &pod.report().id));
    }
    let is_job = id.kind().is_job();
    let unserving = view.pods.of(id).filter(|pod| !is_serving(view, pod));
    let worst = unserving.max_by_key(|pod| {
        let report = pod.report();
        // An evicted pod stays listed for days, and says nothing about its successors.
        let phase = (!is_job).then_some(report.phase);
        (phase, pod.is_failing(), report.created, &report.id)
    });
    worst.or(view.pods.last_failure(id))
}

fn explain(view: &View, pod: &Pod, is_sensitive: bool) -> Option<String> {
    let report = pod.report();
    let name = report.id.name();
    if let Some(node) = node_of(view, pod).filter(|_| report.phase != PodPhase::Ended) {
        if !node.is_ready() {
            let problem = node.problem()?;
            return Some(format!("pod {name}: its node {} {problem}", node.name()));
        }
        if is_ignored_by_kubelet(view, pod) {
            return Some(format!(
                "pod {name}: node {} has not taken it up yet",
                node.name()
            ));
        }
    }
    if may_be_stale(view, pod) {
        return Some(format!(
            "pod {name}: not seen running since this machine started"
        ));
    }
    if report.phase == PodPhase::Leaving && !report.workload.kind().is_job() {
        return Some(format!("pod {name}: terminating"));
    }
    pod.describe_trouble(is_sensitive)
}

pub fn stack_health(view: &View, name: &StackName) -> StackHealth {
    let tally = view.table.tally(name);
    // A custom resource reports nothing until its controller has looked at it.
    let may_report_later = || {
        let enforced = view.rollouts.get(name).and_then(|it| it.enforced());
        enforced.is_some_and(|revision| {
            revision.settings.rollback
                && revision.objects.iter().any(|it| reports_health(it.kind()))
        })
    };
    match view.rollouts.summary(name).healthy {
        true if tally.with_health == 0 && !may_report_later() => StackHealth::Inert,
        true => StackHealth::Healthy,
        false if tally.ready < tally.with_health => StackHealth::Unready,
        false => StackHealth::Unapplied,
    }
}

pub fn health_clock(view: &View, name: &StackName) -> HealthClock {
    let conditions = view.conditions;
    if conditions.access() == Access::None || conditions.options().preview {
        return HealthClock::Blind;
    }
    let has_fair_chance = conditions.may_write()
        && !conditions.is_paused(name)
        && view.nodes.any(Node::is_fit)
        && !waits_only_for_nodes(view, name);
    if has_fair_chance {
        HealthClock::Running
    } else {
        HealthClock::Stopped
    }
}

/// Whether the stack is unhealthy, and only through pods that their nodes let down.
fn waits_only_for_nodes(view: &View, name: &StackName) -> bool {
    let is_let_down = |pod: &Pod| {
        node_of(view, pod).is_some_and(|node| !node.is_fit())
            || is_ignored_by_kubelet(view, pod)
            || may_be_stale(view, pod)
    };
    let waits_for_nodes = |id: &ObjectId| {
        let unserving = view.pods.of(id).filter(|pod| !is_serving(view, pod));
        let mut unserving = unserving
            .filter(|pod| pod.report().phase != PodPhase::Ended)
            .peekable();
        unserving.peek().is_some() && unserving.all(is_let_down)
    };
    let tally = view.table.tally(name);
    let is_unready = |id: &&ObjectId| {
        let share = view.table.get(id).and_then(Entry::share);
        share.is_some_and(|share| share.ready == Some(false))
    };
    tally.ready < tally.with_health
        && tally.failed == 0
        && tally.notable.iter().filter(is_unready).all(waits_for_nodes)
}

/// Pods of a StatefulSet that have to go, and the revision at which they will come back.
pub struct StuckPods {
    pub pods: Vec<ObjectId>,
    pub revision: Box<str>,
}

/// A StatefulSet's controller replaces no pod while one is not ready, not even that one. So a pod of a bad
/// revision blocks both the rollback and the fix.
pub fn stuck_pods(view: &View, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Option<StuckPods> {
    let Detail::Workload {
        update: Some(update),
        ..
    } = entry.live()?.detail.as_deref()?
    else {
        return None;
    };
    let may_act = view.conditions.may_write()
        && !view.conditions.is_paused(&wanted.stack)
        && entry.share()?.progress == Progress::Done
        && entry.live()?.applied_hash == wanted.applied_hash
        && !is_left_alone(view, entry, wanted);
    if !may_act {
        return None;
    }
    let is_rolled_back = *view.rollouts.get(&wanted.stack)?.gate() == Gate::RolledBack;
    let none_is_ready = view
        .pods
        .of(id)
        .all(|pod| pod.report().phase != PodPhase::Ready);
    let is_stuck = |pod: &&Pod| {
        // Going forward, a pod of the last complete revision may only be starting, and should keep its turn.
        let is_of_dropped_revision = pod.report().revision.as_ref() != Some(&update.current);
        pod.report().phase == PodPhase::Unready
            && is_outdated(pod, update)
            && node_of(view, pod).is_none_or(Node::is_ready)
            && (is_rolled_back || is_of_dropped_revision || (none_is_ready && pod.is_failing()))
    };
    let stuck = view.pods.of(id).filter(is_stuck);
    Some(StuckPods {
        pods: stuck.map(|pod| pod.report().id.clone()).collect(),
        revision: update.target.clone(),
    })
}

fn is_outdated(pod: &Pod, update: &OrderedUpdate) -> bool {
    let report = pod.report();
    let ordinal = report.id.name().rsplit('-').next();
    let ordinal = ordinal.and_then(|text| text.parse::<u64>().ok());
    report
        .revision
        .as_ref()
        .is_some_and(|revision| *revision != update.target)
        && ordinal.is_some_and(|ordinal| ordinal >= update.partition)
}
