//! Leader election through a Lease. It compares no clocks between nodes: a lease has run out when this
//! node has seen it unchanged for its whole duration.

use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use super::owner::{HOME, Owner};
use super::{ApiError, Call, Connection, Fence, News};

const DURATION: Duration = Duration::from_secs(15);
/// How long after sending a renewal the leader may start writes. The rest of the lease is for them to land.
const WRITABLE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Candidate {
    /// Not fenced, or a lease that had run out could never be taken again.
    pub connection: Connection,
    pub owner: Owner,
    /// Unique to this process.
    pub identity: String,
    pub fence: Fence,
}

impl Candidate {
    pub async fn run(self, news: Sender<News>) {
        let (mut seen, mut told) = (None, None);
        loop {
            let attempt = self.attempt(&mut seen).await;
            if attempt.as_ref().is_err_and(ApiError::suggests_outage) {
                let _ = news.send(News::Suspect).await;
            }
            let trouble = attempt
                .err()
                .filter(|error| matches!(error.code(), Some(403 | 404 | 422)));
            let standing = (self.fence.is_open(), trouble.map(|error| error.to_string()));
            if told.replace(standing.clone()).as_ref() != Some(&standing) {
                let _ = news
                    .send(News::Leading {
                        leading: standing.0,
                        trouble: standing.1,
                    })
                    .await;
            }
            tokio::time::sleep(if self.fence.is_open() { RENEWAL } else { POLL }).await;
        }
    }

    /// Gives the lease up, so that a standby need not wait for it to run out.
    pub async fn resign(&self) -> Result<(), ApiError> {
        self.fence.open_until(None);
        if let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) {
            lease["spec"]["holderIdentity"] = Value::Null;
            self.connection
                .send(Call::put(self.path(), &lease).within(RENEWAL))
                .await?;
        }
        Ok(())
    }

    async fn attempt(&self, seen: &mut Option<(Value, Instant)>) -> Result<(), ApiError> {
        let found = self.read().await?;
        let fresh = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.owner.object_name()}});
        let mut lease = found.clone().unwrap_or(fresh);
        let was_held = seen
            .as_ref()
            .is_some_and(|(spec, _)| spec["holderIdentity"].is_string());
        if found.is_some() && seen.as_ref().is_none_or(|(spec, _)| *spec != lease["spec"]) {
            *seen = Some((lease["spec"].clone(), Instant::now()));
        }
        // If the Lease was deleted, its last holder may still be writing.
        let taken = if found.is_some() {
            lease["spec"]["holderIdentity"]
                .as_str()
                .is_some_and(|holder| !holder.is_empty())
        } else {
            was_held
        };
        let ours = seen
            .as_ref()
            .is_some_and(|(spec, _)| spec["holderIdentity"] == self.identity);
        if taken && !ours {
            self.fence.open_until(None);
            if seen
                .as_ref()
                .is_some_and(|(_, since)| since.elapsed() < DURATION)
            {
                return Ok(());
            }
        }
        let now = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH))
            .to_string();
        let spec = &mut lease["spec"];
        if !ours {
            spec["acquireTime"] = now.as_str().into();
            spec["leaseTransitions"] = spec["leaseTransitions"]
                .as_u64()
                .map_or(0, |count| count + 1)
                .into();
        }
        spec["holderIdentity"] = self.identity.as_str().into();
        spec["leaseDurationSeconds"] = DURATION.as_secs().into();
        spec["renewTime"] = now.into();
        let call = if found.is_some() {
            Call::put(self.path(), &lease)
        } else {
            Call::post(Self::collection(), &lease)
        };
        let sent = Instant::now();
        self.connection.send(call.within(RENEWAL)).await?;
        self.fence.open_until(Some(sent + WRITABLE));
        *seen = Some((lease["spec"].take(), sent));
        Ok(())
    }

    async fn read(&self) -> Result<Option<Value>, ApiError> {
        self.connection
            .find(Call::get(self.path()).within(RENEWAL))
            .await
    }

    fn holds(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == self.identity
    }

    fn collection() -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases")
    }

    fn path(&self) -> String {
        format!("{}/{}", Self::collection(), self.owner.object_name())
    }
}
