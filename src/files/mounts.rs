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
        Self(
            File::open("/proc/self/mounts")
                .and_then(|table| register(table.into(), Interest::PRIORITY))
                .ok(),
        )
    }

    /// Ends when anything is mounted or unmounted; at once, with `None`, if that cannot be told.
    pub async fn changed(&self) -> Option<()> {
        self.0
            .as_ref()?
            .ready(Interest::PRIORITY)
            .await
            .ok()
            .map(|mut ready| ready.clear_ready())
    }
}
