//! Scanning and watching directories: which stacks exist, and which of their files changed.

mod activity;
mod burst;
mod directory;
mod filled;
mod ignores;
mod interests;
mod layers;
mod mounts;
pub mod names;
mod observer;
mod read;
mod sums;
mod walk;
mod watcher;

pub use filled::{Filled, emptied, is_blank};
pub use ignores::Ignores;
pub use interests::Owner;
pub use layers::{Directories, Placement, Shape};
pub use mounts::Mounts;
pub use observer::{Kind, Observer};
pub use read::{File, Unread, read_bytes};
pub use sums::Sums;
pub use walk::{Found, Walk};
pub use watcher::Watcher;
