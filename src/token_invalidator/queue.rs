//! Secrets that wait for the one worker, each at most once.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::object::ObjectId;
use crate::timing::doubling;

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The longest pause between tries. Pods are not watched, so this is how long a token can outlast its last pod.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct SecretQueue(BTreeMap<ObjectId, QueuedSecret>);

struct QueuedSecret {
    due: Instant,
    retries: u32,
    /// The obstacle, as last logged.
    obstacle: Option<String>,
}

impl SecretQueue {
    pub fn add(&mut self, secret: ObjectId) {
        let obstacle = self.0.remove(&secret).and_then(|entry| entry.obstacle);
        self.0.insert(
            secret,
            QueuedSecret {
                due: Instant::now(),
                retries: 0,
                obstacle,
            },
        );
    }

    /// Waits for a Secret's turn. It stays in the queue until it is forgotten.
    pub async fn due(&self) -> ObjectId {
        let Some((secret, entry)) = self.0.iter().min_by_key(|(_, entry)| entry.due) else {
            return std::future::pending().await;
        };
        sleep_until(entry.due).await;
        secret.clone()
    }

    pub fn retry_later(&mut self, secret: &ObjectId) {
        if let Some(entry) = self.0.get_mut(secret) {
            entry.due = Instant::now() + doubling(FIRST_RETRY, LONGEST_RETRY, entry.retries);
            entry.retries += 1;
        }
    }

    pub fn obstacle(&self, secret: &ObjectId) -> Option<&str> {
        self.0.get(secret)?.obstacle.as_deref()
    }

    pub fn set_obstacle(&mut self, secret: &ObjectId, obstacle: String) {
        if let Some(entry) = self.0.get_mut(secret) {
            entry.obstacle = Some(obstacle);
        }
    }

    pub fn forget(&mut self, secret: &ObjectId) {
        self.0.remove(secret);
    }
}
