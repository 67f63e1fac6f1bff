//! The one watch of all pods, and the warnings about them. Health needs their reports, and pruning what they use.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;
use tokio_util::sync::CancellationToken;

use super::backoff::WatchBackoff;
use super::context::{BriefMetadata, report_changes, unlisted};
use super::machine::Machine;
use super::pod_status::Pod;
use crate::client::{
    ApiError, Call, Connection, Mirror, Mirrored, Query, Update, Watch, WatchEvent, encode, shorten,
};
use crate::cluster::event::ClusterEvent;
use crate::object::{GroupKind, ObjectId};
use crate::plan::{Input, PodEvent, PodPhase, PodReport, PodUsage, PodWarning};

/// What the watch of all pods is to report.
#[derive(Clone, Default)]
pub struct PodInterest {
    pub health: bool,
    /// What pods use is reported until this is cancelled.
    pub usage: Option<CancellationToken>,
}

impl PodInterest {
    pub fn wants_usage(&self) -> bool {
        self.usage.as_ref().is_some_and(|end| !end.is_cancelled())
    }
}

/// Runs until its task is aborted.
pub async fn watch_pods(
    connection: Connection,
    interest: PodInterest,
    events: Sender<ClusterEvent>,
) {
    let unready = Notify::new();
    let pods = watch_reports(connection.clone(), &interest, &events, &unready);
    let warnings = async {
        // Events come straight from etcd, and a node on which all is well can do without them.
        unready.notified().await;
        watch_warnings(connection.clone(), &events).await;
    };
    tokio::join!(pods, warnings);
}

async fn watch_reports(
    connection: Connection,
    interest: &PodInterest,
    events: &Sender<ClusterEvent>,
    unready: &Notify,
) {
    let machine = Machine::read().await;
    let mut watch = Watch::<Pod>::new(connection, Query::all("/api/v1/pods").in_pages_of(50));
    let mut backoff = WatchBackoff::default();
    let (mut pages, mut uses) = (Vec::new(), Uses::default());
    let reduce = |pod: Pod| {
        let used = interest.wants_usage().then(|| pod.used());
        (pod.report(&machine), used.unwrap_or_default())
    };
    let is_unready = |pod: &PodReport| pod.phase == PodPhase::Unready;
    loop {
        let update = match watch.next().await {
            Ok(event) => event.collect(&mut pages, reduce),
            Err(error) => {
                let health = interest
                    .health
                    .then(|| Input::Pod(PodEvent::Unlisted(unlisted(&error))).into());
                let usage = interest
                    .wants_usage()
                    .then(|| Input::PodUsage(Err(error.to_string())).into());
                backoff
                    .fail(&error, events, health.into_iter().chain(usage))
                    .await;
                continue;
            }
        };
        let Some(update) = update else { continue };
        if interest.wants_usage()
            && let Some(usage) = uses.follow(&update)
        {
            let _ = events.send(Input::PodUsage(Ok(usage)).into()).await;
        }
        if !interest.health {
            continue;
        }
        let (shows_unready, event) = match update {
            Update::Listed(pods) => {
                let pods: Vec<_> = pods.into_iter().map(|(pod, _)| pod).collect();
                (pods.iter().any(is_unready), PodEvent::Listed(pods))
            }
            Update::Changed((pod, _)) => (is_unready(&pod), PodEvent::Changed(Box::new(pod))),
            Update::Deleted((pod, _)) => (false, PodEvent::Deleted(Box::new(pod))),
        };
        let _ = events.send(Input::Pod(event).into()).await;
        if shows_unready {
            unready.notify_one();
        }
    }
}

/// The objects that each pod uses.
#[derive(Default)]
struct Uses(BTreeMap<ObjectId, BTreeSet<ObjectId>>);

impl Uses {
    /// Returns the usage of all pods, unless the update leaves it as it was.
    fn follow(&mut self, update: &Update<(PodReport, BTreeSet<ObjectId>)>) -> Option<PodUsage> {
        let row = |(pod, used): &(PodReport, BTreeSet<_>)| (pod.id.clone(), used.clone());
        match update {
            Update::Listed(pods) => self.0 = pods.iter().map(row).collect(),
            Update::Changed((pod, used)) if self.0.get(&pod.id) == Some(used) => return None,
            Update::Changed(pod) => self.0.extend([row(pod)]),
            Update::Deleted((pod, _)) => drop(self.0.remove(&pod.id)?),
        }
        let pairs = self
            .0
            .iter()
            .flat_map(|(pod, used)| used.iter().map(|id| (id.clone(), pod.clone())));
        Some(pairs.collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Event {
    involved_object: InvolvedObject,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InvolvedObject {
    namespace: String,
    name: String,
    uid: String,
}

impl Event {
    fn warning(self) -> Option<PodWarning> {
        let is_about_probe = self.reason == "Unhealthy";
        let message = match &*self.reason {
            "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox" | "NetworkNotReady" => {
                &self.message
            }
            "Unhealthy" => without_program_output(&self.message),
            _ => return None,
        };
        let InvolvedObject {
            namespace,
            name,
            uid,
        } = self.involved_object;
        Some(PodWarning {
            pod: ObjectId::new(GroupKind::new("", "Pod"), Some(&namespace), &name),
            uid: uid.into(),
            is_about_probe,
            message: shorten(message).into(),
        })
    }
}

/// What an `exec` probe prints follows "probe failed: ", and may hold a secret.
fn without_program_output(message: &str) -> &str {
    let (verdict, cause) = message.split_once(':').unwrap_or((message, ""));
    let is_kubelets = [" HTTP probe failed", " dial tcp ", " Get \"http"]
        .iter()
        .any(|start| cause.starts_with(start));
    if is_kubelets { message } else { verdict }
}

async fn watch_warnings(connection: Connection, events: &Sender<ClusterEvent>) {
    let query = Query::all("/api/v1/events")
        .with_fields("involvedObject.kind=Pod,type=Warning")
        .in_pages_of(100);
    let mut watch = Watch::<Event>::new(connection, query);
    let mut backoff = WatchBackoff::default();
    let warned = |found: Vec<Event>, are_old| {
        let warnings = found.into_iter().filter_map(Event::warning).collect();
        Input::Pod(PodEvent::Warned { warnings, are_old }).into()
    };
    loop {
        let event = match watch.next().await {
            Ok(WatchEvent::Page { items, .. }) => warned(items, true),
            Ok(WatchEvent::Changed(event)) => warned(vec![event], false),
            Ok(WatchEvent::Listing | WatchEvent::Deleted(_)) => continue,
            Err(error) => {
                // They only add words, so there is nothing to report.
                backoff.fail(&error, events, None).await;
                continue;
            }
        };
        let _ = events.send(event).await;
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct StorageClass {
    metadata: BriefMetadata,
    volume_binding_mode: Option<String>,
}

impl Mirrored for StorageClass {
    fn id(&self) -> ObjectId {
        self.metadata.id("storage.k8s.io", "StorageClass")
    }
}

pub async fn watch_storage_classes(connection: Connection, events: Sender<ClusterEvent>) {
    let query = Query::all("/apis/storage.k8s.io/v1/storageclasses");
    report_changes(
        Mirror::<StorageClass>::new(connection, query),
        events,
        |classes| {
            let binds_late = |(id, class): (&ObjectId, &StorageClass)| {
                let mode = class.volume_binding_mode.as_deref();
                (id.name().to_owned(), mode == Some("WaitForFirstConsumer"))
            };
            let classes = classes.ok().map(|all| all.iter().map(binds_late).collect());
            Input::StorageClasses(classes).into()
        },
    )
    .await;
}

/// Deletes the pod with its grace period, and never another that has taken the name. `false` if it was gone.
pub async fn delete_pod(
    connection: &Connection,
    pod: &ObjectId,
    uid: &str,
) -> Result<bool, ApiError> {
    let namespace = encode(pod.namespace().unwrap_or_default());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{}", encode(pod.name()));
    let call = Call::delete(path, &json!({"preconditions": {"uid": uid}}));
    match connection.send(call.metadata_only()).await {
        Ok(_) => Ok(true),
        Err(error) if error.is_missing_object() || error.code() == Some(409) => Ok(false),
        Err(error) => Err(error),
    }
}
