//! Watches of what no stack declares, but decisions depend on: autoscalers and the record.
//! Each runs until its task is aborted.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::backoff::WatchBackoff;
use crate::client::{ApiError, Connection, Mirror, Mirrored, Query, Watch, WatchEvent};
use crate::cluster::event::ClusterEvent;
use crate::cluster::owner::{HOME, Owner};
use crate::cluster::record::RecordSecret;
use crate::object::{GroupKind, ObjectId};
use crate::plan::{Unlisted, scale_target};

#[derive(Deserialize, PartialEq)]
pub(super) struct BriefMetadata {
    namespace: Option<String>,
    name: String,
}

impl BriefMetadata {
    pub fn id(&self, group: &str, kind: &str) -> ObjectId {
        ObjectId::new(
            GroupKind::new(group, kind),
            self.namespace.as_deref(),
            &self.name,
        )
    }
}

pub(super) fn unlisted(error: &ApiError) -> Unlisted {
    if error.is_forbidden_or_not_found() {
        Unlisted::Forbidden
    } else {
        Unlisted::Failed(error.to_string())
    }
}

#[derive(Deserialize, PartialEq)]
struct Autoscaler {
    metadata: BriefMetadata,
    spec: AutoscalerSpec,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: Value,
}

impl Autoscaler {
    fn target(&self) -> Option<ObjectId> {
        scale_target(
            self.metadata.namespace.as_deref(),
            &self.spec.scale_target_ref,
        )
    }
}

impl Mirrored for Autoscaler {
    fn id(&self) -> ObjectId {
        self.metadata.id("autoscaling", "HorizontalPodAutoscaler")
    }
}

pub async fn watch_autoscalers(connection: Connection, events: Sender<ClusterEvent>) {
    let query = Query::all("/apis/autoscaling/v2/horizontalpodautoscalers");
    report_changes(
        Mirror::<Autoscaler>::new(connection, query),
        events,
        |autoscalers| {
            ClusterEvent::Autoscaled(match autoscalers {
                Ok(all) => Ok(all.values().filter_map(Autoscaler::target).collect()),
                // A cluster that does not serve them has none.
                Err(error) if error.code() == Some(404) => Ok(BTreeSet::new()),
                Err(error) => Err(error.clone()),
            })
        },
    )
    .await;
}

/// Not a [`Mirror`], since the keeper of the record must tell a list from a watch event.
pub async fn watch_record(connection: Connection, owner: Owner, events: Sender<ClusterEvent>) {
    let query = Query::all(format!("/api/v1/namespaces/{HOME}/secrets"))
        .with_fields(format!("metadata.name={}", owner.object_name()));
    let mut watch = Watch::<Value>::new(connection, query);
    let mut backoff = WatchBackoff::default();
    loop {
        let event = match watch.next().await {
            Ok(WatchEvent::Listing) => continue,
            Ok(WatchEvent::Page { items, .. }) => ClusterEvent::RecordListed(
                items.last().map(RecordSecret::decode).unwrap_or_default(),
            ),
            Ok(WatchEvent::Changed(secret)) => {
                ClusterEvent::RecordChanged(RecordSecret::decode(&secret))
            }
            Ok(WatchEvent::Deleted(_)) => ClusterEvent::RecordListed(RecordSecret::default()),
            Err(error) => {
                let report = ClusterEvent::RecordUnreadable(error.clone());
                backoff.fail(&error, &events, [report]).await;
                continue;
            }
        };
        let _ = events.send(event).await;
    }
}

/// Sends what `report` makes of the whole collection after each change, or of an error that lasts.
pub(super) async fn report_changes<T: Mirrored>(
    mut mirror: Mirror<T>,
    events: Sender<ClusterEvent>,
    report: impl Fn(Result<&BTreeMap<ObjectId, T>, &ApiError>) -> ClusterEvent,
) {
    let mut backoff = WatchBackoff::default();
    loop {
        if let Err(error) = mirror.changed().await {
            backoff.fail(&error, &events, [report(Err(&error))]).await;
            continue;
        }
        let _ = events.send(report(Ok(mirror.objects()))).await;
    }
}
