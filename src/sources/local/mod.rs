//! The layers that are directories on this machine.
//!
//! - `watch` tells which files have changed, `read` turns them into stacks, and `guard` holds back what is unsafe.
//! - The **catalog** holds every stack as last read, and what the planner has yet to hear.
//! - The **follower** is the thread that drives all this for the daemon; `once` does it for a command.
//!
//! Links are followed and watched at every step, so a directory may be one link that is swapped from snapshot to
//! snapshot. Paths keep their links unresolved, so such a swap changes no object's origin.

mod catalog;
mod follower;
mod guard;
mod once;
mod private_inputs;
mod read;
mod sound_objects;
#[cfg(test)]
mod tests;
mod watch;

pub use follower::LocalLayers;
pub use guard::had_content::refuse_newer_formats;
pub use once::{OrderOf, read_once, stack_names};
pub use private_inputs::{private_inputs, skipped_variables, variable_names};
pub use sound_objects::objects_beside_errors;
