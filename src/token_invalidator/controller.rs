//! Watches token Secrets and service accounts, and queues the Secrets to look at.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::decision::{TOKEN_TYPE, account_of};
use super::queue::SecretQueue;
use super::worker::{self, TokenOutcome};
use crate::client::{ApiError, Connection, Mirror, Mirrored, Query};
use crate::config::Config;
use crate::object::{GroupKind, ObjectId};
use crate::timing::doubling;

const RECONCILE_LIMIT: Duration = Duration::from_secs(180);
const RECONNECT_FIRST: Duration = Duration::from_millis(500);
const RECONNECT_LONGEST: Duration = Duration::from_secs(30);
/// A connection that lasted this long has worked, so the backoff starts afresh.
const RECOVERED: Duration = Duration::from_secs(60);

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
    let mut failures = 0;
    let mut logged_code = None;
    loop {
        let began = Instant::now();
        let Err(error) = watch_and_work(config).await;
        if began.elapsed() > RECOVERED {
            failures = 0;
            logged_code = None;
        }
        // The reconciler reports outages.
        if !error.suggests_outage() && logged_code != error.code() {
            logged_code = error.code();
            tracing::warn!("the token invalidator cannot watch: {error}");
        }
        sleep(doubling(RECONNECT_FIRST, RECONNECT_LONGEST, failures)).await;
        failures += 1;
    }
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: ObjectMeta,
}

impl MetadataOnly {
    fn id(&self, kind: &str) -> ObjectId {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        ObjectId::new(
            GroupKind::new("", kind),
            self.metadata.namespace.as_deref(),
            name,
        )
    }
}

/// A Secret as it is watched. It holds the `resourceVersion`, so that every update counts as a change.
#[derive(Deserialize, PartialEq)]
#[serde(from = "MetadataOnly")]
struct WatchedSecret {
    id: ObjectId,
    version: Option<String>,
    /// The token's account, found by annotation, not by an account's `secrets` list, which current servers leave empty.
    account: Option<ObjectId>,
}

impl From<MetadataOnly> for WatchedSecret {
    fn from(secret: MetadataOnly) -> Self {
        let id = secret.id("Secret");
        let account = account_of(&secret.metadata).map(|name| id.neighbour("ServiceAccount", name));
        Self {
            id,
            version: secret.metadata.resource_version,
            account,
        }
    }
}

impl Mirrored for WatchedSecret {
    fn id(&self) -> ObjectId {
        self.id.clone()
    }
}

/// An account as it is watched. It holds the `resourceVersion`, since metadata does not show
/// `automountServiceAccountToken`.
#[derive(Deserialize, PartialEq)]
#[serde(from = "MetadataOnly")]
struct WatchedAccount {
    id: ObjectId,
    version: Option<String>,
}

impl From<MetadataOnly> for WatchedAccount {
    fn from(account: MetadataOnly) -> Self {
        Self {
            id: account.id("ServiceAccount"),
            version: account.metadata.resource_version,
        }
    }
}

impl Mirrored for WatchedAccount {
    fn id(&self) -> ObjectId {
        self.id.clone()
    }
}

/// Runs until a watch fails.
async fn watch_and_work(config: &Config) -> Result<Infallible, ApiError> {
    let connection = Connection::open(&config.cluster_kubeconfig(), &config.name).await?;
    let query = Query::metadata("/api/v1/secrets").with_fields(format!("type={TOKEN_TYPE}"));
    let mut secrets = Mirror::<WatchedSecret>::new(connection.clone(), query);
    let query = Query::metadata("/api/v1/serviceaccounts");
    let mut accounts = Mirror::<WatchedAccount>::new(connection.clone(), query);
    let mut queue = SecretQueue::default();
    loop {
        tokio::select! {
            changed = secrets.changed() => {
                for id in changed? {
                    if secrets.objects().get(&id).is_some_and(|secret| secret.account.is_some()) {
                        queue.add(id);
                    }
                }
            }
            changed = accounts.changed() => {
                let mut changed = changed?;
                changed.retain(|id| accounts.objects().contains_key(id));
                for secret in secrets.objects().values() {
                    if secret.account.as_ref().is_some_and(|account| changed.contains(account)) {
                        queue.add(secret.id());
                    }
                }
            }
            secret = queue.due() => work_on(&connection, &mut queue, &secret).await,
        }
    }
}

async fn work_on(connection: &Connection, queue: &mut SecretQueue, secret: &ObjectId) {
    let outcome = timeout(RECONCILE_LIMIT, worker::reconcile(connection, secret))
        .await
        .unwrap_or_else(|late| Err(ApiError::Unreachable(late.to_string())));
    let obstacle = match outcome {
        Ok(TokenOutcome::Settled) => return queue.forget(secret),
        // Using a token has the server label its Secret, so conflicts are common.
        Err(error) if error.code() == Some(409) => return queue.retry_later(secret),
        Ok(TokenOutcome::InUse { pod }) => format!("the pod {pod} uses it"),
        Err(error) => error.to_string(),
    };
    if queue.obstacle(secret) != Some(&obstacle) {
        tracing::warn!(object = %secret, "the static token is left as it is for now: {obstacle}");
        queue.set_obstacle(secret, obstacle);
    }
    queue.retry_later(secret);
}
