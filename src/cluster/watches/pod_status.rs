//! Reduces a Pod to a report, and to the objects that it uses.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::machine::Machine;
use crate::client::shorten;
use crate::cluster::observed::{Condition, parse_time};
use crate::object::{GroupKind, ObjectId};
use crate::plan::{ContainerTrouble, Exit, PodPhase, PodReport, Trouble, used_by_pod};

/// A pod as it was read. It is dropped at once and has no `Debug`, since a spec can hold a password.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: PodMetadata,
    spec: Value,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodMetadata {
    namespace: String,
    name: String,
    uid: String,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    labels: PodLabels,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
struct PodLabels {
    pod_template_hash: Option<String>,
    controller_revision_hash: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct OwnerReference {
    api_version: String,
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodStatus {
    phase: String,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    ready: bool,
    restart_count: u32,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<StateDetails>,
    running: Option<StateDetails>,
    terminated: Option<StateDetails>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StateDetails {
    reason: String,
    message: String,
    exit_code: i32,
    started_at: Option<String>,
    finished_at: Option<String>,
}

impl StateDetails {
    fn ran_for(&self) -> Option<Duration> {
        // A container that never started has the year 1970 here.
        let started = parse_time(&self.started_at).filter(|time| time.0 > 0)?;
        let seconds = parse_time(&self.finished_at)?.0.checked_sub(started.0)?;
        Some(Duration::from_secs(seconds))
    }
}

impl Pod {
    pub fn report(&self, machine: &Machine) -> PodReport {
        let Self {
            metadata, status, ..
        } = self;
        let id = self.neighbour("", "Pod", &metadata.name);
        let workload = self.workload().unwrap_or_else(|| id.clone());
        let running = self.containers().filter_map(|it| it.state.running.as_ref());
        let started = running.filter_map(|it| parse_time(&it.started_at)).min();
        let revision = metadata.labels.controller_revision_hash.as_deref();
        PodReport {
            uid: metadata.uid.as_str().into(),
            node: self.spec["nodeName"].as_str().map(Into::into),
            phase: self.phase(),
            created: parse_time(&metadata.creation_timestamp).unwrap_or_default(),
            is_acknowledged: status.phase != "Pending" || self.containers().next().is_some(),
            started,
            started_before_boot: started.is_some_and(|time| machine.was_before_boot(time)),
            restarts: self
                .containers()
                .fold(0, |sum, it| sum.saturating_add(it.restart_count)),
            revision: revision
                .filter(|_| workload.kind().kind() == "StatefulSet")
                .map(Into::into),
            trouble: self.trouble().map(Box::new),
            id,
            workload,
        }
    }

    /// The ConfigMaps, Secrets and ServiceAccount that it may still need.
    pub fn used(&self) -> BTreeSet<ObjectId> {
        // A terminating pod starts no container again, and on a dead node it never goes.
        if self.phase() == PodPhase::Ended || self.metadata.deletion_timestamp.is_some() {
            return BTreeSet::new();
        }
        used_by_pod(&self.neighbour("", "Pod", &self.metadata.name), &self.spec)
    }

    fn neighbour(&self, group: &str, kind: &str, name: &str) -> ObjectId {
        ObjectId::new(
            GroupKind::new(group, kind),
            Some(&self.metadata.namespace),
            name,
        )
    }

    fn containers(&self) -> impl DoubleEndedIterator<Item = &ContainerStatus> {
        let init = self.status.init_container_statuses.iter();
        init.chain(&self.status.container_statuses)
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.r#type == name)
    }

    /// A Deployment names each ReplicaSet after itself and the template's hash, so those need no watch.
    fn workload(&self) -> Option<ObjectId> {
        let owner = self
            .metadata
            .owner_references
            .iter()
            .find(|it| it.controller)?;
        if owner.kind == "ReplicaSet"
            && let Some(hash) = &self.metadata.labels.pod_template_hash
            && let Some(name) = owner.name.strip_suffix(&format!("-{hash}"))
        {
            return Some(self.neighbour("apps", "Deployment", name));
        }
        let group = owner
            .api_version
            .split_once('/')
            .map_or("", |(group, _)| group);
        Some(self.neighbour(group, &owner.kind, &owner.name))
    }

    fn phase(&self) -> PodPhase {
        let holds = |name| self.condition(name).is_some_and(Condition::is_true);
        if matches!(&*self.status.phase, "Succeeded" | "Failed") {
            PodPhase::Ended
        } else if self.metadata.deletion_timestamp.is_some() || holds("DisruptionTarget") {
            PodPhase::Leaving
        } else if holds("Ready") {
            PodPhase::Ready
        } else {
            PodPhase::Unready
        }
    }

    fn trouble(&self) -> Option<Trouble> {
        let of_pod = |reason: &str, message: &str| Trouble {
            reason: reason.into(),
            message: said(message),
            container: None,
        };
        if self.status.phase == "Succeeded" {
            return None;
        }
        // Such as Evicted or DeadlineExceeded.
        if !self.status.reason.is_empty() {
            return Some(of_pod(&self.status.reason, &self.status.message));
        }
        if let Some(unscheduled) = self.condition("PodScheduled").filter(|it| !it.is_true()) {
            // The scheduler goes on to say what else it has tried.
            let rest = [" no new claims to deallocate", " preemption:"];
            let end = rest
                .iter()
                .filter_map(|it| unscheduled.message.find(it))
                .min();
            let message = &unscheduled.message[..end.unwrap_or(unscheduled.message.len())];
            return Some(of_pod(&unscheduled.reason, message));
        }
        // The first of the worst, since the others wait for an init container.
        let troubles = self.containers().rev().filter_map(|container| {
            let trouble = self.trouble_of(container)?;
            Some(((trouble.is_failure(), !container.ready), trouble))
        });
        Some(troubles.max_by_key(|(severity, _)| *severity)?.1)
    }

    fn trouble_of(&self, container: &ContainerStatus) -> Option<Trouble> {
        let ContainerState {
            waiting,
            terminated,
            ..
        } = &container.state;
        let last_end = terminated
            .as_ref()
            .or(container.last_state.terminated.as_ref());
        // This is how the runtime reports a container that went down with its machine.
        let was_cut_off = last_end.is_some_and(|end| end.reason.ends_with("Unknown"));
        let last_end = last_end.filter(|_| !was_cut_off);
        let (reason, message) = match (waiting, terminated) {
            // Its message only repeats the names and the delay.
            (Some(waiting), _) if waiting.reason == "CrashLoopBackOff" => (&*waiting.reason, ""),
            (Some(waiting), _) => (&*waiting.reason, &*waiting.message),
            (None, Some(end))
                if end.exit_code == 0 && (container.ready || self.status.phase == "Failed") =>
            {
                return None;
            }
            (None, Some(end)) => (&*end.reason, ""),
            (None, None) if container.restart_count > 0 && !was_cut_off && container.ready => {
                ("restarted", "")
            }
            (None, None) if container.ready => return None,
            (None, None) => (Trouble::NOT_READY, ""),
        };
        // Any other message of an ended container is the program's own output, which may hold a secret.
        let start_error = last_end.filter(|end| end.reason == "StartError");
        let lists = ["initContainers", "containers"].map(|key| self.spec[key].as_array());
        let mut declared = lists.into_iter().flatten().flatten();
        let declared = declared.find(|it| it["name"] == container.name);
        Some(Trouble {
            reason: if reason.is_empty() {
                "not running"
            } else {
                reason
            }
            .into(),
            message: said(runtimes_cause(message))
                .or_else(|| said(runtimes_cause(&start_error?.message))),
            container: Some(ContainerTrouble {
                name: container.name.as_str().into(),
                image: declared
                    .and_then(|it| it["image"].as_str())
                    .unwrap_or_default()
                    .into(),
                exit: last_end.map(|end| Exit {
                    code: end.exit_code,
                    reason: end.reason.as_str().into(),
                    ran_for: end.ran_for().unwrap_or_default(),
                }),
                restarts: container.restart_count,
            }),
        })
    }
}

/// containerd, its shim and runc each put their own step before the cause, which a report then has no room for.
fn runtimes_cause(message: &str) -> &str {
    let steps = [
        ", stderr: ",
        "error during container init: ",
        "unable to start container process: ",
    ];
    let cause = steps.iter().find_map(|step| message.split_once(step));
    cause.map_or(message, |(_, cause)| cause.trim_end_matches(": unknown"))
}

fn said(message: &str) -> Option<Box<str>> {
    (!message.is_empty()).then(|| shorten(message).into())
}
