//! Under `warn`, finds the workloads whose pods `enforce` would refuse.
//!
//! It judges templates and not pods, so it also finds a CronJob between its runs, and what ran before `warn` was set.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::{select_all, try_join_all};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use super::grants::{Applicants, Freshness, User};
use super::ranges::present_or_provisional;
use super::scc::{Mutation, Pod, SccSet, Trial};
use super::setup::Setup;
use super::view::View;
use crate::client::{ApiError, Mirror, Mirrored, Query};
use crate::config::Enforcement;
use crate::diagnostic::{Diagnostic, Refusal};
use crate::object::{GroupKind, ObjectId, keys};
use crate::status::{Notice, WorkloadWarning};

/// A pause that lets a burst of changes pass, and the apiserver's authorizer catch up with a new grant.
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);
const MOST_WARNINGS: usize = 200;

struct WorkloadKind {
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
    /// The service account in `kube-system` that creates its pods.
    controller: &'static str,
}

const fn kind(
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
    controller: &'static str,
) -> WorkloadKind {
    WorkloadKind {
        group,
        kind,
        plural,
        controller,
    }
}

#[rustfmt::skip]
static KINDS: [WorkloadKind; 8] = [
    kind("apps", "Deployment", "deployments", "replicaset-controller"),
    kind("apps", "ReplicaSet", "replicasets", "replicaset-controller"),
    kind("apps", "StatefulSet", "statefulsets", "statefulset-controller"),
    kind("apps", "DaemonSet", "daemonsets", "daemon-set-controller"),
    kind("batch", "CronJob", "cronjobs", "job-controller"),
    kind("batch", "Job", "jobs", "job-controller"),
    kind("", "ReplicationController", "replicationcontrollers", "replication-controller"),
    // A pod does not say who created it, so it is judged for an account with no grant of its own.
    kind("", "Pod", "pods", "default"),
];

#[derive(Deserialize, PartialEq)]
#[serde(from = "Value")]
struct Workload {
    namespace: String,
    name: String,
    /// The daemon that applied it, and its stack there.
    owner: Option<String>,
    stack: Option<String>,
    /// The pod template, or `None` if there is nothing to judge.
    template: Option<Box<Pod>>,
}

impl From<Value> for Workload {
    fn from(object: Value) -> Self {
        let metadata = &object["metadata"];
        let text = |value: &Value| value.as_str().map(String::from);
        Self {
            namespace: text(&metadata["namespace"]).unwrap_or_default(),
            name: text(&metadata["name"]).unwrap_or_default(),
            owner: text(&metadata["labels"][keys::OWNER_LABEL]),
            stack: text(&metadata["annotations"][keys::STACK]),
            template: template_of(&object).and_then(|pod| Box::deserialize(pod).ok()),
        }
    }
}

fn template_of(object: &Value) -> Option<&Value> {
    let metadata = &object["metadata"];
    // What a surveyed workload made is judged through that. A kubelet may use every SCC for its mirror pods.
    let speaks_for_it = |owner: &Value| {
        let is_surveyed = KINDS.iter().any(|it| owner["kind"] == it.kind);
        owner["controller"] == true && (is_surveyed || owner["kind"] == "Node")
    };
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    if owners.any(speaks_for_it) || !metadata["deletionTimestamp"].is_null() {
        return None;
    }
    let templates = ["/spec/jobTemplate/spec/template", "/spec/template"];
    if let Some(template) = templates.iter().find_map(|path| object.pointer(path)) {
        return Some(template);
    }
    // A pod of a stack is created by the daemon itself, which as an admin may use every SCC.
    let is_applied = !metadata["labels"][keys::OWNER_LABEL].is_null();
    let phase = &object["status"]["phase"];
    (!is_applied && phase != "Succeeded" && phase != "Failed").then_some(object)
}

impl Mirrored for Workload {
    /// A list's items do not name their kind, and each mirror has only one.
    fn id(&self) -> ObjectId {
        ObjectId::new(GroupKind::new("", ""), Some(&self.namespace), &self.name)
    }
}

/// Makes no request unless `warn` is in force.
pub async fn run(
    setup: &Setup,
    view: &View,
    mut in_force: watch::Receiver<Enforcement>,
) -> Infallible {
    loop {
        let is_warning = *in_force.borrow_and_update() == Enforcement::Warn;
        tokio::select! {
            Ok(()) = in_force.changed() => {}
            never = keep_surveying(setup, view), if is_warning => match never {},
        }
        setup.reporter.would_refuse(Vec::new());
        setup.reporter.survey_error(None);
    }
}

async fn keep_surveying(setup: &Setup, view: &View) -> Infallible {
    loop {
        let Err(error) = follow(setup, view).await;
        // The loop reports outages.
        if !error.suggests_outage() {
            let message = format!("cannot tell which workloads the SCCs would refuse: {error}");
            setup.reporter.survey_error(Some(Diagnostic::new(message)));
        }
        sleep(RETRY).await;
    }
}

async fn follow(setup: &Setup, view: &View) -> Result<Infallible, ApiError> {
    let mirror = |WorkloadKind { group, plural, .. }: &WorkloadKind| {
        let path = match *group {
            "" => format!("/api/v1/{plural}"),
            group => format!("/apis/{group}/v1/{plural}"),
        };
        Mirror::<Workload>::new(view.connection.clone(), Query::all(path).in_pages_of(50))
    };
    let mut mirrors: Vec<_> = KINDS.iter().map(mirror).collect();
    try_join_all(mirrors.iter_mut().map(Mirror::changed)).await?;
    let mut settings = setup.settings.clone();
    let mut sccs = view.sccs();
    let mut namespaces = view.namespaces();
    let mut grants = view.grants.changes();
    loop {
        settings.mark_unchanged();
        namespaces.mark_unchanged();
        grants.mark_unchanged();
        let listed = sccs.borrow_and_update().clone();
        if let Some(listed) = listed {
            let warnings = warnings(setup, view, &listed, &mirrors).await?;
            setup.reporter.would_refuse(warnings);
            setup.reporter.survey_error(None);
        }
        tokio::select! {
            changed = any_changed(&mut mirrors) => changed?,
            Ok(()) = settings.changed() => {}
            Ok(()) = sccs.changed() => {}
            Ok(()) = namespaces.changed() => {}
            Ok(()) = grants.changed() => {}
        }
        let mut pause = std::pin::pin!(sleep(PAUSE));
        loop {
            tokio::select! {
                () = &mut pause => break,
                changed = any_changed(&mut mirrors) => changed?,
            }
        }
    }
}

async fn any_changed(mirrors: &mut [Mirror<Workload>]) -> Result<(), ApiError> {
    let changes = mirrors.iter_mut().map(|mirror| Box::pin(mirror.changed()));
    select_all(changes).await.0.map(drop)
}

async fn warnings(
    setup: &Setup,
    view: &View,
    sccs: &SccSet,
    mirrors: &[Mirror<Workload>],
) -> Result<Vec<WorkloadWarning>, ApiError> {
    let mut warnings = Vec::new();
    for (kind, mirror) in KINDS.iter().zip(mirrors) {
        let requester = User::service_account("kube-system", kind.controller).authenticated();
        for workload in mirror.objects().values() {
            if warnings.len() < MOST_WARNINGS
                && let Some(refusal) = refusal(setup, view, sccs, workload, &requester).await?
            {
                warnings.push(warning(setup, kind, workload, refusal));
            }
        }
    }
    Ok(warnings)
}

async fn refusal(
    setup: &Setup,
    view: &View,
    sccs: &SccSet,
    workload: &Workload,
    requester: &User,
) -> Result<Option<Refusal>, ApiError> {
    let Some(pod) = workload.template.as_ref().filter(|it| !it.is_for_windows()) else {
        return Ok(None);
    };
    let name = &workload.namespace;
    let namespace = view
        .namespaces()
        .borrow()
        .as_ref()
        .and_then(|all| all.get(name).cloned());
    let is_exempt = setup.settings.borrow().exempt_namespaces.contains(name);
    let Some(namespace) = namespace.filter(|it| !is_exempt && !it.is_exempt_by_label()) else {
        return Ok(None);
    };
    let trial = present_or_provisional(&namespace)
        .and_then(|ranges| Trial::new(pod, name, &ranges, sccs, Mutation::Anywhere));
    let trial = match trial {
        Ok(trial) => trial,
        Err(refusal) => return Ok(Some(refusal)),
    };
    let applicants = Applicants {
        namespace: name,
        service_account: pod.service_account(),
        requester,
    };
    let verdict = view
        .grants
        .judge(&trial, &applicants, Freshness::Kept)
        .await?;
    Ok(verdict.err().map(|rejection| rejection.refusal))
}

fn warning(
    setup: &Setup,
    kind: &WorkloadKind,
    workload: &Workload,
    refusal: Refusal,
) -> WorkloadWarning {
    let id = ObjectId::new(
        GroupKind::new(kind.group, kind.kind),
        Some(&workload.namespace),
        &workload.name,
    );
    let what = match kind.kind {
        "Pod" => "it would be refused, unless its creator has a grant",
        _ => "its pods would be refused",
    };
    let diagnostic = Diagnostic {
        object: Some(id.to_string()),
        remedy: refusal.remedy,
        ..Diagnostic::new(format!("with SCCs enforced, {what}: {}", refusal.cause))
    };
    let is_ours = workload.owner.as_ref() == Some(&setup.config.name);
    WorkloadWarning {
        stack: workload
            .stack
            .as_deref()
            .filter(|_| is_ours)
            .map(Into::into),
        notice: Notice::warning(diagnostic),
    }
}
