//! Values of which thousands of objects share a few.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// A set of shared values, which never forgets one.
pub struct Interned<T>(Mutex<BTreeSet<T>>);

impl<T: Clone + Ord> Interned<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeSet::new()))
    }

    /// The first value that was equal to this one.
    pub fn share(&self, fresh: T) -> T {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(&fresh).cloned().unwrap_or_else(|| {
            known.insert(fresh.clone());
            fresh
        })
    }
}
