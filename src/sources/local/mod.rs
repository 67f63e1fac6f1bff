//! The layers that are directories on this machine.
//!
//! - The **watcher** is the inotify instance. An **interest** says which owner wants to hear of which name, and a
//!   **burst** is a run of events that is read as one change.
//! - An **observer** looks at files on behalf of one owner, and puts a watch in place before each look.
//! - **Directories** know their top-level entries, and which of them each stack name stands for.
//! - A directory is **displaced** when the config names a missing one in its place. What it supplied is then held.
//! - An **audit** compares what is read from a source's snapshot with its inventory. A snapshot that differs is
//!   **in doubt**: its stacks wait, and its layers are unreadable.
//! - A **tree** is the parsed files of a plain stack. Stacks of other formats have a job in `render`'s queue.
//! - The **site's variables** are those that every stack starts from. A stack is read with them, or not at all.
//! - The **catalog** holds every stack as last read, and what the planner has yet to hear.
//! - The **follower** is the thread that drives all this for the daemon; `once` does it for a command.
//!
//! Links are followed and watched at every step, so a directory may be one link that is swapped from snapshot to
//! snapshot. Paths keep their links unresolved, so such a swap changes no object's origin.

mod activity;
mod audit;
mod burst;
mod catalog;
mod config_lag;
mod confined;
mod directories;
mod directory;
mod displaced;
mod emptied;
mod filled;
mod follower;
mod ignores;
mod interests;
mod job_files;
mod lease;
mod mounts;
mod notes;
mod observer;
mod once;
mod private;
mod salvage;
mod site;
mod stack;
mod stamp;
mod sums;
#[cfg(test)]
mod tests;
mod tree;
mod walk;
mod watcher;

pub use filled::refuse_newer_formats;
pub use follower::LocalLayers;
pub use once::{OrderOf, read_once, stack_names};
pub use private::{private_inputs, skipped_variables, variable_names};
pub use salvage::objects_beside_errors;
