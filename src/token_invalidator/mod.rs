//! Suspends the static tokens of service accounts that turn automount off.

mod decision;
mod queue;
mod worker;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::decision::{TOKEN_TYPE, account_of};
use self::queue::Queue;
use self::worker::Outcome;
use crate::cluster::{ApiError, Connection, Query, Watch, WatchEvent};
use crate::config::Config;
use crate::object::{GroupKind, ObjectId};

const RECONCILE_LIMIT: Duration = Duration::from_secs(180);
const RECONNECT_FIRST: Duration = Duration::from_millis(500);
const RECONNECT_LONGEST: Duration = Duration::from_secs(30);

/// Follows `components.tokenInvalidator.enabled`, and makes no request while that is off.
pub async fn run(
    mut config: watch::Receiver<Arc<Config>>,
    ready: impl FnOnce(),
    stop: CancellationToken,
) -> anyhow::Result<()> {
    ready();
    loop {
        let current = config.borrow_and_update().clone();
        let enabled = current.components.token_invalidator.enabled;
        let toggled = async {
            config
                .wait_for(|new| new.components.token_invalidator.enabled != enabled)
                .await
                .is_ok()
        };
        tokio::select! {
            () = stop.cancelled() => return Ok(()),
            true = toggled => {}
            never = stay_connected(&current), if enabled => match never {},
        }
    }
}

async fn stay_connected(config: &Config) -> Infallible {
    let (mut pause, mut reported) = (RECONNECT_FIRST, None);
    loop {
        let began = Instant::now();
        let Err(error) = follow(config).await;
        if began.elapsed() > RECONNECT_LONGEST * 2 {
            (pause, reported) = (RECONNECT_FIRST, None);
        }
        // The reconciler reports outages.
        if !error.suggests_outage() && reported.replace(error.code()) != Some(error.code()) {
            tracing::warn!("the token invalidator cannot watch: {error}");
        }
        sleep(pause).await;
        pause = RECONNECT_LONGEST.min(pause * 2);
    }
}

#[derive(Deserialize)]
struct Seen {
    metadata: ObjectMeta,
}

impl Seen {
    fn id(&self, kind: &str) -> ObjectId {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        ObjectId::new(
            GroupKind::new("", kind),
            self.metadata.namespace.as_deref(),
            name,
        )
    }
}

/// Watches and works until the connection fails.
async fn follow(config: &Config) -> Result<Infallible, ApiError> {
    let connection = Connection::open(&config.cluster_kubeconfig(), &config.name).await?;
    let token_secrets =
        Query::metadata("/api/v1/secrets").with_fields(format!("type={TOKEN_TYPE}"));
    let mut secrets = Watch::<Seen>::new(connection.clone(), token_secrets);
    let mut accounts = Watch::<Seen>::new(
        connection.clone(),
        Query::metadata("/api/v1/serviceaccounts"),
    );
    // By annotation, not by an account's `secrets` list, which current servers leave empty.
    let mut account_by_secret = BTreeMap::new();
    let mut queue = Queue::default();
    loop {
        tokio::select! {
            event = secrets.next() => match event? {
                WatchEvent::Listing => account_by_secret.clear(),
                WatchEvent::Deleted(secret) => drop(account_by_secret.remove(&secret.id("Secret"))),
                event => for secret in present(event) {
                    let id = secret.id("Secret");
                    if let Some(account) = account_of(&secret.metadata) {
                        account_by_secret.insert(id.clone(), id.neighbour("ServiceAccount", account));
                        queue.add(id);
                    }
                },
            },
            event = accounts.next() => for account in present(event?) {
                let id = account.id("ServiceAccount");
                let its_own = account_by_secret.iter().filter(|(_, account)| **account == id);
                its_own.for_each(|(secret, _)| queue.add(secret.clone()));
            },
            secret = queue.due() => work_on(&connection, &mut queue, secret).await,
        }
    }
}

fn present(event: WatchEvent<Seen>) -> Vec<Seen> {
    match event {
        WatchEvent::Page { items, .. } => items,
        WatchEvent::Changed(item) => vec![item],
        WatchEvent::Listing | WatchEvent::Deleted(_) => Vec::new(),
    }
}

async fn work_on(connection: &Connection, queue: &mut Queue, secret: ObjectId) {
    let outcome = timeout(RECONCILE_LIMIT, worker::reconcile(connection, &secret)).await;
    let obstacle = match outcome.unwrap_or_else(|late| Err(ApiError::Unreachable(late.to_string())))
    {
        Ok(Outcome::Settled) => return queue.forget(&secret),
        // Using a token has the server label its Secret, so conflicts are common.
        Err(error) if error.code() == Some(409) => None,
        Ok(Outcome::Blocked(reason)) => Some(reason),
        Err(error) => Some(error.to_string()),
    };
    if queue.retry(secret.clone(), obstacle.as_deref()) {
        tracing::warn!(object = %secret, "the static token is left as it is for now: {}", obstacle.unwrap_or_default());
    }
}
