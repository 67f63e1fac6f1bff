//! Why a controller cannot create a workload's pods. A Deployment has a condition for that; the others have only Events.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokio::sync::mpsc::Sender;

use super::context::report_changes;
use crate::client::{Connection, Mirror, Mirrored, Query};
use crate::cluster::event::ClusterEvent;
use crate::diagnostic::Refusal;
use crate::object::{GroupKind, ObjectId};
use crate::plan::{FailedCreates, Input};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Event {
    metadata: Reference,
    involved_object: Reference,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Reference {
    namespace: Option<String>,
    name: String,
    uid: String,
    resource_version: String,
}

#[derive(Deserialize, PartialEq)]
#[serde(from = "Event")]
struct WatchedEvent {
    id: ObjectId,
    /// `None` for an Event about something else.
    attempt: Option<CreateAttempt>,
}

#[derive(PartialEq)]
struct CreateAttempt {
    workload_uid: Box<str>,
    /// The version of the Event, which is written again when it repeats. Its timestamps have only whole seconds.
    version: u64,
    refusal: Option<Refusal>,
}

impl From<Event> for WatchedEvent {
    fn from(event: Event) -> Self {
        let has_failed = event.reason == "FailedCreate";
        let attempt = (has_failed || event.reason == "SuccessfulCreate").then(|| CreateAttempt {
            workload_uid: event.involved_object.uid.as_str().into(),
            version: event.metadata.resource_version.parse().unwrap_or(0),
            refusal: has_failed.then(|| Refusal::of_failed_create(&event.message)),
        });
        let namespace = event.metadata.namespace.as_deref();
        Self {
            id: ObjectId::new(GroupKind::new("", "Event"), namespace, &event.metadata.name),
            attempt,
        }
    }
}

impl Mirrored for WatchedEvent {
    fn id(&self) -> ObjectId {
        self.id.clone()
    }
}

/// Runs until its task is aborted. For a kind that reports no failed create in Events, it does nothing.
pub async fn watch_failed_creates(
    connection: Connection,
    kind: GroupKind,
    events: Sender<ClusterEvent>,
) {
    if !matches!(
        kind.pair(),
        ("apps", "StatefulSet" | "DaemonSet") | ("batch", "Job")
    ) {
        return;
    }
    let query = Query::all("/api/v1/events")
        .with_fields(format!("involvedObject.kind={}", kind.kind()))
        .in_pages_of(100);
    report_changes(Mirror::new(connection, query), events, |listed| {
        // Without the Events, the status only lacks a reason.
        Input::FailedCreates(kind.clone(), listed.map(standing).unwrap_or_default()).into()
    })
    .await;
}

/// An Event stays for an hour, so a failure counts only until a pod is created.
fn standing(events: &BTreeMap<ObjectId, WatchedEvent>) -> FailedCreates {
    let mut attempts: Vec<_> = events.values().flat_map(|event| &event.attempt).collect();
    attempts.sort_by_key(|attempt| attempt.version);
    let mut failed = FailedCreates::new();
    for attempt in attempts {
        match &attempt.refusal {
            Some(refusal) => failed.insert(attempt.workload_uid.clone(), refusal.clone()),
            None => failed.remove(&attempt.workload_uid),
        };
    }
    failed
}
