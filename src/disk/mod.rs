//! Files that survive a power cut.
//!
//! - The *state directory* holds all that trueup keeps. [`StateLock`] gives it one writer, and [`Layout`]
//!   names the paths in it that several rooms share.
//! - A *draft* is a file that is still being written. It takes its real name only once it is on the disk,
//!   so a reader finds the old bytes or the new ones.
//! - A [`Format`] gives a stored file a version and a checksum. A newer version is refused untouched, and a
//!   damaged file is *set aside*: renamed, and kept for inspection.
//! - A *copy* can be fetched or made again. Its writer asks an [`Allowance`] first.
//!
//! Everything here blocks.

mod allowance;
mod aside;
mod atomic;
mod children;
mod cipher;
mod format;
mod images;
mod layout;
mod lock;
mod memory;
mod owner;
mod socket;
mod space;
mod sums;
mod way;

pub use allowance::{Allowance, size_of};
pub use aside::numbered_aside;
pub use atomic::{
    commit_draft, create_private_dir, create_private_file, hand_over, sync, write_atomic,
    write_if_changed,
};
pub use children::children;
pub use cipher::{Cipher, random};
pub use format::{Format, ReadError};
pub use images::{ImportNote, NamedImages, ROOM_WANTED, Stamp};
pub use layout::{Layout, instance_id};
pub use lock::{LockError, StateLock};
pub use memory::in_memory;
pub use owner::Owner;
pub use socket::SocketPath;
pub use space::{RESERVE, Space};
pub use sums::{SumLine, checksum_of};
pub use way::Way;
