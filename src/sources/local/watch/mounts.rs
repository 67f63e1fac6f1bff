//! Mounts, which change what a path leads to without any file event.

use std::fs::File;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::watcher::register;

pub struct Mounts(Option<AsyncFd<OwnedFd>>);

impl Mounts {
    /// Call within a runtime. With no `/proc`, a mount waits for the next full scan.
    pub fn watch() -> Self {
        let table = File::open("/proc/self/mounts");
        Self(
            table
                .and_then(|table| register(table.into(), Interest::PRIORITY))
                .ok(),
        )
    }

    /// Ends when anything is mounted or unmounted, and never if that cannot be told.
    pub async fn changed(&self) {
        if let Some(table) = &self.0
            && let Ok(mut ready) = table.ready(Interest::PRIORITY).await
        {
            ready.clear_ready();
            return;
        }
        std::future::pending().await
    }
}
