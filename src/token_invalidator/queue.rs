//! Secrets that wait for the one worker, each at most once.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::object::ObjectId;

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Pods are not watched, so this is how long a token can outlast its last pod.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Queue(BTreeMap<ObjectId, Entry>);

struct Entry {
    due: Instant,
    backoff: Duration,
    obstacle: Option<String>,
}

impl Queue {
    pub fn add(&mut self, secret: ObjectId) {
        let obstacle = self.0.remove(&secret).and_then(|entry| entry.obstacle);
        self.0.insert(
            secret,
            Entry {
                due: Instant::now(),
                backoff: FIRST_RETRY,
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

    /// Puts the next try off, and tells whether the obstacle is news.
    pub fn retry(&mut self, secret: ObjectId, obstacle: Option<&str>) -> bool {
        let Some(entry) = self.0.get_mut(&secret) else {
            return false;
        };
        entry.due = Instant::now() + entry.backoff;
        entry.backoff = LONGEST_RETRY.min(entry.backoff * 2);
        obstacle.is_some_and(|new| entry.obstacle.replace(new.into()).as_deref() != Some(new))
    }

    pub fn forget(&mut self, secret: &ObjectId) {
        self.0.remove(secret);
    }
}
