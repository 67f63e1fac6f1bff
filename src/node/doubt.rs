//! The wish to throw containerd's scratch away. It is noted on the disk, so that it outlasts a power cut.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

use super::paths::DataDir;
use crate::disk::sync;

#[derive(Default)]
pub struct Doubt {
    wish: Notify,
    was_raised: AtomicBool,
}

impl Doubt {
    /// Ends the round, since only the start of one can throw the scratch away. Blocks.
    pub fn raise(&self, data_dir: &DataDir, why: &str) -> io::Result<()> {
        note(data_dir, why)?;
        self.was_raised.store(true, Ordering::Relaxed);
        self.wish.notify_one();
        Ok(())
    }

    pub async fn raised(&self) {
        self.wish.notified().await;
    }

    /// Whether a doubt was raised since this process started.
    pub fn was_raised(&self) -> bool {
        self.was_raised.load(Ordering::Relaxed)
    }
}

/// Blocks.
pub fn note(data_dir: &DataDir, why: &str) -> io::Result<()> {
    tracing::warn!(
        "{why}; containerd's index and layers are made again, and all containers restart"
    );
    // It is empty, so that it fits on a full disk.
    File::create(note_file(data_dir))?;
    sync(data_dir.root())
}

pub fn note_file(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join("containerd.doubted")
}
