//! The planner's state as the status that commands print. Read-only.

mod hooks;
mod notices;
mod objects;
mod paused;
mod problems;
mod stacks;

pub use notices::notices;
pub use objects::{hand_edits, object_statuses, pending_deletions};
pub use stacks::{first_problem, stack_statuses};
