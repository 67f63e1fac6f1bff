//! Free space. etcd crashes when its disk fills, so whatever copies its data asks here first.

use std::path::Path;

use anyhow::ensure;

use crate::disk::Room;

/// etcd allocates each file of its log whole, and keeps the next one ready.
pub const LOG_FILE: u64 = 64_000_000;

/// What etcd needs to write `size` bytes into a new database: bbolt leaves a tenth of each page empty,
/// and grows its file 16 MiB at a time.
pub fn for_rewriting(size: u64) -> u64 {
    size + size / 4 + (24 << 20)
}

/// Blocks.
pub fn require(folder: &Path, needed: u64) -> anyhow::Result<()> {
    ensure!(
        Room::of(folder)?.free >= needed,
        "the disk of {} has no room for it; it needs {} MB free",
        folder.display(),
        needed >> 20
    );
    Ok(())
}
