//! Watches of what is not ours but shapes our decisions: nodes, autoscalers and the record.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::owner::{HOME, Owner};
use super::record::SeenRecord;
use super::{ApiError, Connection, News, Query, Watch, WatchEvent};
use crate::plan::{doubling, scale_target};

#[derive(Deserialize)]
struct Item<T> {
    metadata: Name,
    #[serde(flatten)]
    rest: T,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    namespace: Option<String>,
    name: String,
}

pub async fn follow_nodes(connection: Connection, news: Sender<News>) {
    #[derive(Deserialize, PartialEq)]
    struct Node {}
    let tell = |nodes: Result<&BTreeMap<Name, Node>, &ApiError>| {
        News::Nodes(nodes.map_or(true, |nodes| !nodes.is_empty()))
    };
    follow(connection, Query::metadata("/api/v1/nodes"), news, tell).await;
}

pub async fn follow_autoscalers(connection: Connection, news: Sender<News>) {
    #[derive(Deserialize, PartialEq)]
    struct Autoscaler {
        spec: Spec,
    }
    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        scale_target_ref: Value,
    }
    let target = |(name, found): (&Name, &Autoscaler)| {
        scale_target(name.namespace.as_deref(), &found.spec.scale_target_ref)
    };
    let tell = |all: Result<&BTreeMap<Name, Autoscaler>, &ApiError>| match all {
        Ok(all) => News::Autoscaled(Some(all.iter().filter_map(target).collect())),
        // Credentials that may not see them must not stop everything else.
        Err(error) => News::Autoscaled(matches!(error.code(), Some(403 | 404)).then(Default::default)),
    };
    follow(connection, Query::all("/apis/autoscaling/v2/horizontalpodautoscalers"), news, tell).await;
}

pub async fn follow_record(connection: Connection, owner: Owner, news: Sender<News>) {
    let query = Query::all(format!("/api/v1/namespaces/{HOME}/secrets"))
        .with_fields(format!("metadata.name={}", owner.object_name()));
    let (mut watch, mut failures) = (Watch::<Value>::new(connection, query), 0);
    loop {
        let (secret, listed) = match watch.next().await {
            Ok(WatchEvent::Listing) => continue,
            Ok(WatchEvent::Page { mut items, .. }) => (items.pop(), true),
            Ok(WatchEvent::Changed(secret)) => (Some(secret), false),
            Ok(WatchEvent::Deleted(_)) => (None, true),
            Err(error) => {
                back_off(&news, News::RecordUnreadable(error.to_string()), &error, &mut failures).await;
                continue;
            }
        };
        let _ = news.send(News::Record { seen: Box::new(SeenRecord::of(secret.as_ref())), listed }).await;
    }
}

/// Keeps a small collection whole, and tells of each change to it.
async fn follow<T: DeserializeOwned + PartialEq>(
    connection: Connection,
    query: Query,
    news: Sender<News>,
    tell: impl Fn(Result<&BTreeMap<Name, T>, &ApiError>) -> News,
) {
    let (mut watch, mut all, mut failures) = (Watch::<Item<T>>::new(connection, query), BTreeMap::new(), 0);
    loop {
        let changed = match watch.next().await {
            Ok(WatchEvent::Listing) => {
                all.clear();
                false
            }
            Ok(WatchEvent::Page { items, last }) => {
                all.extend(items.into_iter().map(|item| (item.metadata, item.rest)));
                last
            }
            Ok(WatchEvent::Changed(item)) if all.get(&item.metadata) == Some(&item.rest) => false,
            Ok(WatchEvent::Changed(item)) => {
                all.insert(item.metadata, item.rest);
                true
            }
            Ok(WatchEvent::Deleted(item)) => all.remove(&item.metadata).is_some(),
            Err(error) => {
                back_off(&news, tell(Err(&error)), &error, &mut failures).await;
                false
            }
        };
        if changed {
            let _ = news.send(tell(Ok(&all))).await;
        }
    }
}

async fn back_off(news: &Sender<News>, told: News, error: &ApiError, failures: &mut u32) {
    let _ = news.send(if error.suggests_outage() { News::Suspect } else { told }).await;
    let most = Duration::from_secs(if error.code() == Some(403) { 300 } else { 10 });
    let backoff = doubling(Duration::from_millis(100), most, *failures);
    *failures = failures.saturating_add(1);
    tokio::time::sleep(backoff.max(error.retry_after().unwrap_or_default())).await;
}
