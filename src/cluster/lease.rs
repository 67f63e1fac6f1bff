//! Leader election through a Lease. It compares no clocks between nodes: a Lease has run out when this
//! node has seen it unchanged for its whole duration.

use std::time::{Duration, Instant, SystemTime};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::sync::mpsc::Sender;

use super::event::ClusterEvent;
use super::owner::{HOME, Owner};
use crate::client::{ApiError, Call, Connection, Fence};
use crate::status::Role;

const DURATION_SECONDS: i32 = 15;
const DURATION: Duration = Duration::from_secs(DURATION_SECONDS as u64);
/// How long after sending a renewal the leader may start writes. The rest of the Lease is for them to land.
const WRITABLE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_secs(1);

/// Keeps `fence` open while this process holds the Lease.
#[derive(Clone)]
pub struct Candidate {
    /// Not fenced, or a Lease that had run out could never be taken again.
    pub connection: Connection,
    pub owner: Owner,
    /// Unique to this process.
    pub identity: String,
    pub fence: Fence,
}

impl Candidate {
    /// Reports the first result of the election, and each change.
    pub async fn run(self, events: Sender<ClusterEvent>) {
        let mut observer = LeaseObserver::new(&self.identity);
        let mut reported = None;
        loop {
            let error = self.acquire_or_renew(&mut observer).await.err();
            if error.as_ref().is_some_and(ApiError::suggests_outage) {
                let _ = events.send(ClusterEvent::PossibleOutage).await;
            }
            let lasting = error.filter(|error| matches!(error.code(), Some(403 | 404 | 422)));
            let error = lasting.as_ref().map(ApiError::to_string);
            let role = if self.fence.is_open() {
                Role::Leader
            } else {
                Role::Standby
            };
            let result = Some((role, error.clone()));
            if result != reported {
                reported = result;
                let _ = events.send(ClusterEvent::Election { role, error }).await;
            }
            tokio::time::sleep(if self.fence.is_open() { RENEWAL } else { POLL }).await;
        }
    }

    /// Gives the Lease up, so that a standby need not wait for it to run out.
    pub async fn resign(&self) -> Result<(), ApiError> {
        self.fence.close();
        if let Some(mut lease) = self.read().await?
            && let Some(spec) = &mut lease.spec
            && spec.holder_identity.as_ref() == Some(&self.identity)
        {
            spec.holder_identity = None;
            self.connection
                .send(Call::put(self.path(), &json!(lease)).within(RENEWAL))
                .await?;
        }
        Ok(())
    }

    async fn acquire_or_renew(&self, observer: &mut LeaseObserver) -> Result<(), ApiError> {
        let found = self.read().await?;
        let exists = found.is_some();
        let mut lease = found.unwrap_or_default();
        lease.metadata.name = Some(self.owner.object_name());
        let spec = lease.spec.take().unwrap_or_default();
        if exists {
            observer.saw(&spec, Instant::now());
        }
        let bid = observer.bid(Instant::now());
        if bid != Bid::Renew {
            self.fence.close();
        }
        if bid == Bid::Wait {
            return Ok(());
        }
        let spec = held_by(&self.identity, spec, bid, SystemTime::now());
        lease.spec = Some(spec.clone());
        let call = if exists {
            Call::put(self.path(), &json!(lease))
        } else {
            Call::post(Self::collection(), &json!(lease))
        };
        let sent = Instant::now();
        self.connection.send(call.within(RENEWAL)).await?;
        self.fence.open_until(sent + WRITABLE);
        observer.saw(&spec, sent);
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        self.connection
            .find(Call::get(self.path()).within(RENEWAL))
            .await
    }

    fn collection() -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases")
    }

    fn path(&self) -> String {
        format!("{}/{}", Self::collection(), self.owner.object_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bid {
    Renew,
    /// Nobody holds the Lease, or its holder has stopped renewing it.
    Acquire,
    Wait,
}

/// The Lease as last seen, and since when it has been so. A deletion changes neither: the last holder may
/// still be writing.
struct LeaseObserver {
    identity: String,
    last: Option<(LeaseSpec, Instant)>,
}

impl LeaseObserver {
    fn new(identity: &str) -> Self {
        Self {
            identity: identity.into(),
            last: None,
        }
    }

    fn saw(&mut self, spec: &LeaseSpec, now: Instant) {
        if self.last.as_ref().is_none_or(|(last, _)| last != spec) {
            self.last = Some((spec.clone(), now));
        }
    }

    fn bid(&self, now: Instant) -> Bid {
        let Some((spec, since)) = &self.last else {
            return Bid::Acquire;
        };
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder == self.identity {
            Bid::Renew
        } else if holder.is_empty() || now >= *since + DURATION {
            Bid::Acquire
        } else {
            Bid::Wait
        }
    }
}

fn held_by(identity: &str, mut spec: LeaseSpec, bid: Bid, now: SystemTime) -> LeaseSpec {
    let now = MicroTime(now.try_into().unwrap_or_default());
    if bid == Bid::Acquire {
        spec.acquire_time = Some(now.clone());
        spec.lease_transitions = Some(
            spec.lease_transitions
                .map_or(0, |count| count.saturating_add(1)),
        );
    }
    spec.holder_identity = Some(identity.into());
    spec.lease_duration_seconds = Some(DURATION_SECONDS);
    spec.renew_time = Some(now);
    spec
}

#[cfg(test)]
mod tests {
    use super::Bid::{Acquire, Renew, Wait};
    use super::*;

    fn wall(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    #[test]
    fn a_lease_is_taken_only_when_it_is_free_or_was_unchanged_for_its_duration() {
        // Each read: our second, then the holder and its `renewTime` if the Lease exists, then our bid.
        type Read = (u64, Option<(&'static str, u64)>, Bid);
        let stories: [(&str, &[Read]); 7] = [
            ("no Lease", &[(0, None, Acquire)]),
            (
                "ours, however old",
                &[(0, Some(("me", 0)), Renew), (99, Some(("me", 0)), Renew)],
            ),
            (
                "given up",
                &[(0, Some(("b", 0)), Wait), (1, Some(("", 0)), Acquire)],
            ),
            (
                "its holder died",
                &[
                    (0, Some(("b", 0)), Wait),
                    (14, Some(("b", 0)), Wait),
                    (15, Some(("b", 0)), Acquire),
                ],
            ),
            (
                "renewed by a clock that runs backwards",
                &[
                    (0, Some(("b", 900)), Wait),
                    (14, Some(("b", 5)), Wait),
                    (28, Some(("b", 5)), Wait),
                    (29, Some(("b", 5)), Acquire),
                ],
            ),
            (
                "deleted under its holder",
                &[
                    (0, Some(("b", 0)), Wait),
                    (1, None, Wait),
                    (15, None, Acquire),
                ],
            ),
            (
                "taken from us",
                &[(0, Some(("me", 0)), Renew), (20, Some(("b", 20)), Wait)],
            ),
        ];
        let start = Instant::now();
        for (story, reads) in stories {
            let mut observer = LeaseObserver::new("me");
            for &(second, lease, bid) in reads {
                let now = start + Duration::from_secs(second);
                if let Some((holder, renewed)) = lease {
                    observer.saw(
                        &held_by(holder, LeaseSpec::default(), Renew, wall(renewed)),
                        now,
                    );
                }
                assert_eq!(observer.bid(now), bid, "{story}, at {second} s");
            }
        }
    }

    #[test]
    fn only_a_new_holder_counts_as_a_transition() {
        let first = held_by("a", LeaseSpec::default(), Acquire, wall(1));
        let second = held_by("b", first, Acquire, wall(2));
        assert_eq!(
            json!(held_by("b", second, Renew, wall(3))),
            json!({
                "holderIdentity": "b",
                "leaseDurationSeconds": 15,
                "leaseTransitions": 1,
                "acquireTime": "1970-01-01T00:00:02.000000Z",
                "renewTime": "1970-01-01T00:00:03.000000Z",
            })
        );
    }
}
