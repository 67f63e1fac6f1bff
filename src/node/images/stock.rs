//! What the keeper and the pulls share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::ctr::Images;

#[derive(Default)]
pub struct Stock {
    /// The images that are ready for a pod. `None` until the keeper has begun.
    pub images: watch::Sender<Option<Arc<Images>>>,
    turn: Mutex<()>,
    lacks_room: AtomicBool,
}

impl Stock {
    /// Whoever imports, removes or lists images holds this, since containerd lists an image before it is unpacked. Blocks.
    pub fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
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
