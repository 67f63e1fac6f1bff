//! How far a backup or a restore has come, and the way to end it.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Copy)]
pub struct Step {
    /// Such as "copying the volumes".
    pub what: &'static str,
    /// Those that are done, and all.
    pub bytes: Option<(u64, u64)>,
}

pub struct Progress<'a> {
    pub show: &'a dyn Fn(Step),
    pub cancelled: &'a AtomicBool,
}

impl Progress<'_> {
    /// Fails once the work is cancelled.
    pub(super) fn tell(&self, what: &'static str, bytes: Option<(u64, u64)>) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_cancelled(), "it was interrupted");
        (self.show)(Step { what, bytes });
        Ok(())
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }
}
