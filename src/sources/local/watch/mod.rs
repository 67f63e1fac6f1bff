//! Which files have changed, and whether their writers are done.
//!
//! - The **watcher** is the inotify instance. An **interest** says which owner wants to hear of which name.
//! - A file's **stamp** is what its inode says of it, and spares a resync the reading of files that did not change.

pub mod activity;
pub mod file_stamp;
pub mod interests;
pub mod mounts;
pub mod watcher;
pub mod writer;
