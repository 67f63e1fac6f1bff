//! Stops a leader's writes when its Lease has run out, even if it has not yet learnt that it lost.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// The time until which this daemon may start writes. Closed at first; clones share the state.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        *self.deadline() = Some(deadline);
    }

    pub fn close(&self) {
        *self.deadline() = None;
    }

    pub fn is_open(&self) -> bool {
        self.deadline().is_some_and(|end| Instant::now() < end)
    }

    fn deadline(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
