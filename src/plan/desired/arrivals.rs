//! Stacks whose folders are still changing.
//!
//! Until its `trueup.yaml` arrives, a folder's objects land in the namespace `default`. Creating one there
//! does no harm, but adopting someone else's does.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::stack::StackName;

const QUIET: Duration = Duration::from_secs(2);
/// A folder that never rests still gets its objects in the end.
const LIMIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Arrivals(HashMap<StackName, Burst>);

struct Burst {
    first: Instant,
    latest: Instant,
}

impl Arrivals {
    pub fn note(&mut self, stack: &StackName, now: Instant) {
        self.0
            .entry(stack.clone())
            .or_insert(Burst {
                first: now,
                latest: now,
            })
            .latest = now;
    }

    /// Call before noting a batch.
    pub fn forget_quiet(&mut self, now: Instant) {
        self.0.retain(|_, burst| now < burst.latest + QUIET);
        self.0.shrink_to_fit();
    }

    /// When the folder will count as quiet, if it does not now.
    pub fn quiet_at(&self, stack: &str, now: Instant) -> Option<Instant> {
        let burst = self.0.get(stack)?;
        Some((burst.latest + QUIET).min(burst.first + LIMIT)).filter(|quiet| *quiet > now)
    }
}
