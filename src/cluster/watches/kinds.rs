//! Discovers one kind and watches our objects of it, for as long as its task lives.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, timeout};

use super::definitions::promises_status;
use crate::client::{ApiError, Connection, Query, ServerText, Watch, WatchEvent};
use crate::cluster::discovery::{api_root, discover};
use crate::cluster::event::ClusterEvent;
use crate::cluster::failure::classify;
use crate::cluster::observed::Observed;
use crate::cluster::owner::Owner;
use crate::object::{GroupKind, keys};
use crate::plan::{Health, Input, KindEvent, Resource, Search, has_operator, reports_health};
use crate::timing::doubling;

/// A new CRD is usually served well within this many quick tries.
const QUICK_TRIES: u32 = 9;
/// The time that the quick tries take.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between looks for a kind of which nothing has told. An aggregated API comes with no CRD.
const SLOW_POLL: Duration = Duration::from_secs(60);
/// An error that may pass by itself is reported after this many failures.
const WORTH_REPORTING: u32 = 3;
/// A watch that fails sooner than this after each list must still back off.
const RECOVERED: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Definition {
    metadata: DefinitionMetadata,
}

#[derive(Deserialize)]
struct DefinitionMetadata {
    /// `PLURAL.GROUP`
    name: String,
}

impl Definition {
    fn group(&self) -> Option<&str> {
        let (_, group) = self.metadata.name.split_once('.')?;
        Some(group)
    }
}

fn has_silent_object(event: &WatchEvent<Observed>) -> bool {
    match event {
        WatchEvent::Page { items, .. } => items.iter().any(Observed::is_silent),
        WatchEvent::Changed(object) => object.is_silent(),
        WatchEvent::Listing | WatchEvent::Deleted(_) => false,
    }
}

pub struct KindWatcher {
    connection: Connection,
    owner: Owner,
    kind: GroupKind,
    events: Sender<ClusterEvent>,
    /// How many tries have failed in a row.
    failures: u32,
    was_served: bool,
}

impl KindWatcher {
    pub fn new(
        connection: Connection,
        owner: Owner,
        kind: GroupKind,
        events: Sender<ClusterEvent>,
    ) -> Self {
        Self {
            connection,
            owner,
            kind,
            events,
            failures: 0,
            was_served: false,
        }
    }

    pub async fn run(mut self, search: Search) {
        let preferred = search.preferred_version.as_deref();
        loop {
            let asked = Instant::now();
            match self.watch_any_version(preferred).await {
                Some(error) => self.back_off(&error).await,
                None if self.was_served => self.wait_for_kind(Duration::ZERO).await,
                None if search.awaits_definition => self.wait_for_restart().await,
                // A server that is slow to answer is also slow to serve a new kind.
                None => self.wait_for_kind(asked.elapsed() * 4).await,
            }
            self.failures += 1;
        }
    }

    /// Returns the error that ended the watch, or `None` if the kind is not served.
    async fn watch_any_version(&mut self, preferred: Option<&str>) -> Option<ApiError> {
        let mut failed_versions = Vec::new();
        let mut last_error = None;
        loop {
            let resource =
                match discover(&self.connection, &self.kind, preferred, &failed_versions).await {
                    Ok(Some(resource)) => Arc::new(resource),
                    Ok(None) => return last_error,
                    Err(error) => return Some(error),
                };
            self.was_served = true;
            let error = self.watch(&resource).await;
            // With a dead conversion webhook, only the stored version can be listed. The cache of any other
            // never fills.
            let cannot_convert = error.to_string().contains("conversion webhook")
                || (error.is_warming_up() && self.failures >= WORTH_REPORTING);
            if !cannot_convert {
                return (error.code() != Some(404)).then_some(error);
            }
            failed_versions.push(resource.version.clone());
            last_error = Some(error);
        }
    }

    async fn watch(&mut self, resource: &Arc<Resource>) -> ApiError {
        let mut watch = Watch::<Observed>::new(self.connection.clone(), self.query(resource));
        let mut listed_at = None;
        // A CRD is large, so it is read only once an object of its kind has no status.
        let mut awaits_operator = (!has_operator(&self.kind)).then_some(false);
        let error = loop {
            let event = match watch.next().await {
                Ok(event) => event,
                Err(error) => break error,
            };
            if matches!(event, WatchEvent::Page { .. }) {
                listed_at.get_or_insert_with(Instant::now);
            }
            if awaits_operator.is_none() && has_silent_object(&event) {
                match promises_status(&self.connection, &self.kind, resource).await {
                    Ok(promises) => awaits_operator = Some(promises),
                    Err(error) => break error,
                }
            }
            self.send(self.reduce(event, resource, awaits_operator == Some(true)))
                .await;
        };
        if listed_at.is_some_and(|listed| listed.elapsed() > RECOVERED) {
            self.failures = 0;
        }
        error
    }

    fn query(&self, resource: &Resource) -> Query {
        let path = format!(
            "{}/{}",
            api_root(&self.kind, &resource.version),
            resource.plural
        );
        let query = if reports_health(&self.kind) {
            // Health needs `status`. Whole objects come in small pages, and are dropped as they are read.
            Query::all(path).in_pages_of(if self.kind.is_crd() { 4 } else { 100 })
        } else {
            Query::metadata(path)
        };
        query.with_labels(format!("{}={}", keys::OWNER_LABEL, self.owner.name))
    }

    fn reduce(
        &self,
        event: WatchEvent<Observed>,
        resource: &Arc<Resource>,
        awaits_operator: bool,
    ) -> KindEvent {
        let index = |observed: Observed| {
            let (id, mut live) = observed.index(&self.kind, &self.owner);
            if awaits_operator && observed.is_silent() {
                live.health = Some(Health::Progressing(
                    "its operator has not written a status yet".into(),
                ));
            }
            (id, live)
        };
        match event {
            WatchEvent::Listing => KindEvent::Listing(resource.clone()),
            WatchEvent::Page { items, last } => KindEvent::Page {
                objects: items.into_iter().map(index).collect(),
                last,
            },
            WatchEvent::Changed(observed) => {
                let (id, live) = index(observed);
                KindEvent::Changed(id, Box::new(live))
            }
            WatchEvent::Deleted(observed) => {
                let (id, live) = index(observed);
                KindEvent::Deleted(id, Box::new(live))
            }
        }
    }

    async fn back_off(&self, error: &ApiError) {
        if error.suggests_outage() {
            let _ = self.events.send(ClusterEvent::PossibleOutage).await;
        }
        let may_pass = error.suggests_outage() || error.code() == Some(429);
        if !may_pass || self.failures >= WORTH_REPORTING {
            let cause = classify(error, ServerText::Shown).message;
            self.send(KindEvent::Unavailable(format!(
                "{} cannot be listed: {cause}",
                self.kind
            )))
            .await;
        }
        let backoff = doubling(
            Duration::from_millis(100),
            Duration::from_secs(30),
            self.failures,
        );
        sleep(error.delay_at_least(backoff)).await;
    }

    async fn wait_for_restart(&self) {
        let patient = self.failures == 0;
        self.send(KindEvent::Missing { patient }).await;
        sleep(if patient { PATIENCE } else { SLOW_POLL }).await;
    }

    async fn wait_for_kind(&mut self, least_pause: Duration) {
        let patient = self.failures < QUICK_TRIES;
        self.send(KindEvent::Missing { patient }).await;
        if patient {
            let longest = Duration::from_secs(2);
            let pause = doubling(Duration::from_millis(10), longest, self.failures);
            sleep(pause.max(least_pause.min(longest))).await;
        } else {
            let _ = timeout(SLOW_POLL, self.wait_for_crd()).await;
        }
    }

    /// Ends when a CRD of its group changes, since someone else may be installing this kind.
    async fn wait_for_crd(&mut self) {
        let query = Query::metadata("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
        let mut definitions = Watch::<Definition>::new(self.connection.clone(), query);
        loop {
            match definitions.next().await {
                Ok(WatchEvent::Changed(crd)) if crd.group() == Some(self.kind.group()) => {
                    self.failures = 0;
                    return;
                }
                // The CRD may have come between our last discovery and this list.
                Ok(WatchEvent::Page { last: true, .. }) if self.is_served().await => {
                    // If discovery has it and lists still answer 404, this pause keeps the loop slow.
                    return sleep(Duration::from_secs(1)).await;
                }
                Ok(_) => {}
                Err(_) => return sleep(Duration::from_secs(10)).await,
            }
        }
    }

    async fn is_served(&self) -> bool {
        matches!(
            discover(&self.connection, &self.kind, None, &[]).await,
            Ok(Some(_))
        )
    }

    async fn send(&self, event: KindEvent) {
        let _ = self
            .events
            .send(Input::Kind(self.kind.clone(), event).into())
            .await;
    }
}
