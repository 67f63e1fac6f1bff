//! The copies that only save a download, or that nothing reads any more. They go first when the disk is short.

use std::fs::{self, File};
use std::path::Path;

use super::snapshots::Snapshots;
use crate::config::Config;
use crate::disk;
use crate::transfer::{Download, Failure};

/// An empty file of this name is in the folder of a chart that no stack uses.
pub const UNUSED_CHART: &str = "unused";

/// Runs `attempt` again if it lacked room, and some could be made. It must hold no folder's lock once it has ended.
pub fn giving_way(
    config: &Config,
    mut attempt: impl FnMut() -> Result<(), Failure>,
) -> Result<(), Failure> {
    match attempt() {
        Err(failure) if failure.lacks_room() && remove_unused_copies(config) > 0 => attempt(),
        outcome => outcome,
    }
}

/// Returns how many bytes that has freed. A source or a chart that is being fetched is left alone. Blocks.
pub fn remove_unused_copies(config: &Config) -> u64 {
    let mut freed = 0;
    for snapshots in Snapshots::all(&config.state_dir) {
        let folder = snapshots.work_dir();
        let mut followed = config.followed_sources().iter();
        let is_followed = followed.any(|source| folder.ends_with(&source.name));
        freed += unless_busy(folder, || clear_source(&snapshots, is_followed));
    }
    let charts = fs::read_dir(config.state_dir.join("charts"));
    for folder in charts
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        freed += unless_busy(&folder, || clear_chart(&folder));
    }
    if freed > 0 {
        tracing::info!("the disk is short of room, so {freed} bytes of unused copies were removed");
    }
    freed
}

/// Returns by how much the folder has shrunk.
fn unless_busy(folder: &Path, clear: impl FnOnce()) -> u64 {
    let lock = File::open(folder).ok();
    let Some(_lock) = lock.filter(|lock| lock.try_lock().is_ok()) else {
        return 0;
    };
    let before = disk::size_of(folder);
    clear();
    before.saturating_sub(disk::size_of(folder))
}

/// Whatever stays is tried again the next time.
fn clear_source(snapshots: &Snapshots, is_followed: bool) {
    Download::clear(&snapshots.work_dir().join("download"));
    let mut unused = snapshots.earlier_trees();
    unused.extend(
        ["blobs", "layers", "scratch", "git/scratch"].map(|name| snapshots.work_dir().join(name)),
    );
    // Without its repository, a verified source needs the whole history to show that a commit goes forwards.
    if !is_followed {
        unused.push(snapshots.work_dir().join("git"));
    }
    for folder in unused {
        let _ = fs::remove_dir_all(folder);
    }
}

fn clear_chart(folder: &Path) {
    Download::clear(&folder.join("download"));
    if folder.join(UNUSED_CHART).exists() {
        let _ = fs::remove_dir_all(folder);
    }
}
