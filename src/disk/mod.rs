//! Files that survive a power cut: written atomically, versioned, checked when read.

mod atomic;
mod cipher;
mod format;
mod lock;

pub use atomic::{create_private_dir, set_aside, write_atomic};
pub use cipher::{Cipher, random};
pub use format::{Format, ReadError};
pub use lock::{LockError, StateLock};
