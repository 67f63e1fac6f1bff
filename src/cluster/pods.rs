//! Follows which ConfigMaps, Secrets and ServiceAccounts the cluster's pods use.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::surroundings::Failures;
use super::{Connection, News, Query, Watch, WatchEvent};
use crate::object::{GroupKind, ObjectId};
use crate::plan::used_by_pod;

/// Short-lived and without `Debug`: a spec can hold a password.
#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    deletion_timestamp: Option<String>,
}

impl Pod {
    fn id(&self) -> ObjectId {
        ObjectId::new(
            GroupKind::new("", "Pod"),
            Some(&self.metadata.namespace),
            &self.metadata.name,
        )
    }

    /// A pod that is being deleted starts no container again, and on a dead node it never goes.
    fn uses(&self) -> BTreeSet<ObjectId> {
        match self.metadata.deletion_timestamp {
            Some(_) => BTreeSet::new(),
            None => used_by_pod(&self.id(), &self.spec),
        }
    }
}

pub async fn follow_pods(connection: Connection, news: Sender<News>) {
    let query =
        Query::all("/api/v1/pods").with_fields("status.phase!=Succeeded,status.phase!=Failed");
    let mut watch = Watch::<Pod>::new(
        connection,
        Query {
            page_size: 100,
            ..query
        },
    );
    let mut pods = BTreeMap::<ObjectId, BTreeSet<ObjectId>>::new();
    let mut failures = Failures::default();
    loop {
        match watch.next().await {
            Ok(WatchEvent::Listing) => {
                pods.clear();
                continue;
            }
            Ok(WatchEvent::Page { items, last }) => {
                pods.extend(items.iter().map(|pod| (pod.id(), pod.uses())));
                if !last {
                    continue;
                }
            }
            Ok(WatchEvent::Changed(pod)) => {
                let uses = pod.uses();
                if pods.get(&pod.id()) == Some(&uses) {
                    continue;
                }
                pods.insert(pod.id(), uses);
            }
            Ok(WatchEvent::Deleted(pod)) => {
                pods.remove(&pod.id());
            }
            Err(error) => {
                failures
                    .back_off(&error, &news, News::Pods(Err(error.to_string())))
                    .await;
                continue;
            }
        }
        let usage = pods
            .iter()
            .flat_map(|(pod, uses)| uses.iter().map(move |used| (used.clone(), pod.clone())));
        let _ = news.send(News::Pods(Ok(usage.collect()))).await;
    }
}
