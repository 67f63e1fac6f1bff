//! Where files are coming and going, including those that no reading shows, such as rsync's temporary ones.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::interests::Descriptor;

/// A copy can write a block every millisecond, and the planner need not hear of each.
const SPACING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct FolderActivity {
    folders: BTreeSet<Descriptor>,
    last_taken: Option<Instant>,
}

impl FolderActivity {
    pub fn note(&mut self, folder: Descriptor, name: &str) {
        // An open editor or a running program writes these for hours, and no copy depends on them.
        const NO_PART_OF_A_COPY: [&str; 7] = ["swp", "swo", "swx", "log", "pid", "sock", "lock"];
        let (_, extension) = name.rsplit_once('.').unwrap_or_default();
        if !NO_PART_OF_A_COPY.contains(&extension) {
            self.folders.insert(folder);
        }
    }

    /// When [`Self::take`] will have something to give.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        (!self.folders.is_empty()).then(|| self.last_taken.map_or(now, |taken| taken + SPACING))
    }

    pub fn take(&mut self, now: Instant) -> BTreeSet<Descriptor> {
        if self.due(now).is_none_or(|due| due > now) {
            return BTreeSet::new();
        }
        self.last_taken = Some(now);
        std::mem::take(&mut self.folders)
    }
}
