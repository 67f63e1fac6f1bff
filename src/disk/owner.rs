//! Whose the state directory is.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The user who owns the state directory, which is the daemon's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    /// `None` while there is no state directory.
    pub fn of(state_dir: &Path) -> Option<Self> {
        let found = state_dir.metadata().ok()?;
        Some(Self {
            uid: found.uid(),
            gid: found.gid(),
        })
    }

    /// The owner, if this process is root and that is another user.
    pub fn other_than_root(state_dir: &Path) -> Option<Self> {
        Self::of(state_dir).filter(|owner| owner.uid != 0 && rustix::process::geteuid().is_root())
    }
}
