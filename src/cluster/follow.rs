//! Follows our objects of one kind for as long as it is asked to.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};

use super::discovery::discover;
use super::failure::classify;
use super::observed::Observed;
use super::owner::{self, Owner};
use super::target::api_root;
use super::{ApiError, Connection, News, Query, Watch, WatchEvent};
use crate::object::GroupKind;
use crate::plan::{KindNews, Resource, reports_health};
use crate::timing::doubling;

/// A new CRD is usually served well within this many quick tries.
const PATIENCE: u32 = 9;

pub struct Follower {
    pub connection: Connection,
    pub owner: Owner,
    pub kind: GroupKind,
    pub news: Sender<News>,
}

impl Follower {
    pub async fn run(self, version: Option<Box<str>>) {
        let (mut misses, mut avoid, mut last_error) = (0, Vec::new(), None);
        loop {
            let error =
                match discover(&self.connection, &self.kind, version.as_deref(), &avoid).await {
                    Ok(Some(resource)) => {
                        let tried = resource.version.clone();
                        let error = self.watch(Arc::new(resource), &mut misses).await;
                        // With a dead conversion webhook, only the stored version can be listed.
                        if error.to_string().contains("conversion webhook")
                            || error.is_warming_up() && misses > 2
                        {
                            avoid.push(tried);
                            last_error = Some(error);
                            continue;
                        }
                        Some(error).filter(|error| error.code() != Some(404))
                    }
                    Ok(None) => last_error.take(),
                    Err(error) => Some(error),
                };
            avoid.clear();
            match error {
                Some(error) => self.report(&error, misses).await,
                None => self.wait_for_kind(&mut misses).await,
            }
            misses += 1;
        }
    }

    async fn report(&self, error: &ApiError, misses: u32) {
        if error.suggests_outage() {
            let _ = self.news.send(News::Suspect).await;
        }
        let passing = error.suggests_outage() || error.code() == Some(429);
        if !passing || misses >= 3 {
            let why = format!(
                "{} cannot be listed: {}",
                self.kind,
                classify(error, false).message
            );
            self.send(KindNews::Unavailable(why)).await;
        }
        let backoff = doubling(Duration::from_millis(100), Duration::from_secs(30), misses);
        sleep(backoff.max(error.retry_after().unwrap_or_default())).await;
    }

    async fn wait_for_kind(&self, misses: &mut u32) {
        self.send(KindNews::Missing {
            patient: *misses < PATIENCE,
        })
        .await;
        if *misses < PATIENCE {
            return sleep(doubling(
                Duration::from_millis(10),
                Duration::from_secs(2),
                *misses,
            ))
            .await;
        }
        // Someone else may install it, as a CRD or, rarely, as an aggregated API.
        let query = Query::metadata("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
        let mut definitions = Watch::<IgnoredAny>::new(self.connection.clone(), query);
        let changed = async {
            loop {
                match definitions.next().await {
                    Ok(WatchEvent::Changed(_)) => return *misses = 0,
                    // It may have come since we last asked.
                    Ok(WatchEvent::Page { last: true, .. }) if self.is_served().await => return,
                    Ok(_) => {}
                    Err(_) => return sleep(Duration::from_secs(10)).await,
                }
            }
        };
        let _ = timeout(Duration::from_secs(60), changed).await;
    }

    async fn is_served(&self) -> bool {
        let served = matches!(
            discover(&self.connection, &self.kind, None, &[]).await,
            Ok(Some(_))
        );
        // If discovery has it and lists still answer 404, this pause keeps the loop slow.
        sleep(Duration::from_secs(served.into())).await;
        served
    }

    async fn watch(&self, resource: Arc<Resource>, misses: &mut u32) -> ApiError {
        let path = format!(
            "{}/{}",
            api_root(&self.kind, &resource.version),
            resource.plural
        );
        // Health needs `status`. Whole objects come in small pages, and are dropped as they are read.
        let query = match reports_health(&self.kind) {
            true => Query {
                page_size: if self.kind.is_crd() { 4 } else { 100 },
                ..Query::all(path)
            },
            false => Query::metadata(path),
        };
        let query = query.labelled(format!("{}={}", owner::LABEL, self.owner.name));
        let mut watch = Watch::<Observed>::new(self.connection.clone(), query);
        let index = |observed: Observed| observed.index(&self.kind, &self.owner);
        let mut listed_at = None;
        loop {
            let news = match watch.next().await {
                Ok(WatchEvent::Listing) => KindNews::Listing(resource.clone()),
                Ok(WatchEvent::Page { items, last }) => {
                    listed_at.get_or_insert_with(tokio::time::Instant::now);
                    KindNews::Page {
                        objects: items.into_iter().map(index).collect(),
                        last,
                    }
                }
                Ok(WatchEvent::Changed(observed)) => {
                    let (id, live) = index(observed);
                    KindNews::Changed(id, Box::new(live))
                }
                Ok(WatchEvent::Deleted(observed)) => {
                    let (id, live) = index(observed);
                    KindNews::Deleted(id, Box::new(live))
                }
                Err(error) => {
                    // A watch that fails straight after each list must still back off.
                    if listed_at.is_some_and(|listed| listed.elapsed() > Duration::from_secs(5)) {
                        *misses = 0;
                    }
                    return error;
                }
            };
            self.send(news).await;
        }
    }

    async fn send(&self, news: KindNews) {
        let _ = self.news.send(News::Kind(self.kind.clone(), news)).await;
    }
}
