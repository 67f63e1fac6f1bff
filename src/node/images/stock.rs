//! What the keeper and the pulls share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::ctr::Images;

#[derive(Default)]
pub struct Stock {
    /// The images that are ready for a pod. `None` until the keeper has begun.
    pub images: watch::Sender<Option<Arc<Images>>>,
    /// Cancelled when the service ends. Its work on other threads may go on for a while.
    pub ended: CancellationToken,
    lacks_room: AtomicBool,
}

/// Whoever imports, removes or lists images holds this, since containerd lists an image before it is unpacked. It is
/// one for all rounds, so that no step of the last round meets the files of the next. Blocks.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Stock {
    /// As [`take_turn`], but `None` once the service has ended: by an old listing, a keeper would discard the salvage.
    pub fn turn(&self) -> Option<MutexGuard<'static, ()>> {
        Some(take_turn()).filter(|_| !self.ended.is_cancelled())
    }

    pub fn publish(&self, images: &Images) {
        if self.images.borrow().as_deref() != Some(images) {
            self.images.send_replace(Some(Arc::new(images.clone())));
        }
    }

    pub fn current(&self) -> Option<Arc<Images>> {
        self.images.borrow().clone()
    }

    /// Whether a pull waits for room.
    pub fn lacks_room(&self) -> bool {
        self.lacks_room.load(Ordering::Relaxed)
    }

    pub fn set_lacks_room(&self, lacks_room: bool) {
        self.lacks_room.store(lacks_room, Ordering::Relaxed);
    }
}
