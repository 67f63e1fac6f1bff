//! Watches of what is not ours but shapes our decisions: nodes, autoscalers and the record.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;

use super::owner::{HOME, Owner};
use super::record::SeenRecord;
use super::{ApiError, Connection, News, Query, Watch, WatchEvent};
use crate::plan::scale_target;
use crate::timing::doubling;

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
        Ok(all) => News::Autoscaled(Ok(all.iter().filter_map(target).collect())),
        // Credentials that may not see them must not stop everything else.
        Err(error) if is_definite(error) => News::Autoscaled(Ok(Default::default())),
        Err(error) => News::Autoscaled(Err(error.to_string())),
    };
    follow(
        connection,
        Query::all("/apis/autoscaling/v2/horizontalpodautoscalers"),
        news,
        tell,
    )
    .await;
}

pub async fn follow_record(connection: Connection, owner: Owner, news: Sender<News>) {
    let query = Query::all(format!("/api/v1/namespaces/{HOME}/secrets"))
        .with_fields(format!("metadata.name={}", owner.object_name()));
    let mut watch = Watch::<Value>::new(connection, query);
    let mut failures = Failures::default();
    loop {
        let (secret, listed) = match watch.next().await {
            Ok(WatchEvent::Listing) => continue,
            Ok(WatchEvent::Page { mut items, .. }) => (items.pop(), true),
            Ok(WatchEvent::Changed(secret)) => (Some(secret), false),
            Ok(WatchEvent::Deleted(_)) => (None, true),
            Err(error) => {
                failures
                    .back_off(&error, &news, News::RecordUnreadable(error.to_string()))
                    .await;
                continue;
            }
        };
        let _ = news
            .send(News::Record {
                seen: Box::new(SeenRecord::of(secret.as_ref())),
                listed,
            })
            .await;
    }
}

/// Keeps a small collection whole, and tells of each change to it.
async fn follow<T: DeserializeOwned + PartialEq>(
    connection: Connection,
    query: Query,
    news: Sender<News>,
    tell: impl Fn(Result<&BTreeMap<Name, T>, &ApiError>) -> News,
) {
    let mut watch = Watch::<Item<T>>::new(connection, query);
    let mut all = BTreeMap::new();
    let mut failures = Failures::default();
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
                failures.back_off(&error, &news, tell(Err(&error))).await;
                false
            }
        };
        if changed {
            let _ = news.send(tell(Ok(&all))).await;
        }
    }
}

/// Asking again will not change this answer.
fn is_definite(error: &ApiError) -> bool {
    matches!(error.code(), Some(403 | 404))
}

/// The failures of one watch in a row.
#[derive(Default)]
pub(super) struct Failures {
    count: u32,
    last_retry: Option<Instant>,
}

impl Failures {
    /// Fewer are usual while an apiserver starts or stops.
    const WORTH_TELLING: u32 = 3;
    /// Longer than a request's deadline, so a watch that lasted this long has worked. A list that succeeds is
    /// no such proof: the watch after it may be refused every time.
    const RECOVERED: Duration = Duration::from_secs(60);

    /// Sends `told` unless the error may still pass, and waits.
    pub async fn back_off(&mut self, error: &ApiError, news: &Sender<News>, told: News) {
        if self
            .last_retry
            .is_some_and(|retry| retry.elapsed() >= Self::RECOVERED)
        {
            self.count = 0;
        }
        let most = Duration::from_secs(if error.code() == Some(403) { 300 } else { 10 });
        let backoff = doubling(Duration::from_millis(100), most, self.count);
        self.count = self.count.saturating_add(1);
        if error.suggests_outage() {
            let _ = news.send(News::Suspect).await;
        }
        if is_definite(error) || self.count >= Self::WORTH_TELLING {
            let _ = news.send(told).await;
        }
        tokio::time::sleep(backoff.max(error.retry_after().unwrap_or_default())).await;
        self.last_retry = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lasting_failure_is_told_and_a_watch_that_worked_starts_its_backoff_afresh() {
        let (sender, mut news) = tokio::sync::mpsc::channel(64);
        let timeout = ApiError::from_answer(504, None, b"");
        let mut failures = Failures::default();
        let mut fail = async || {
            let start = Instant::now();
            failures
                .back_off(&timeout, &sender, News::RecordUnreadable(String::new()))
                .await;
            let told = std::iter::from_fn(|| news.try_recv().ok())
                .filter(|it| !matches!(it, News::Suspect));
            (start.elapsed().as_millis(), told.count())
        };
        assert_eq!(
            [fail().await, fail().await, fail().await],
            [(100, 0), (200, 0), (400, 1)]
        );
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(fail().await, (100, 0));
    }
}
