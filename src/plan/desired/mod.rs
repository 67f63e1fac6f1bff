//! What the files declare, before any gate: the layers, and each stack's latest reading.

mod arrivals;
mod covers;
mod dependencies;
pub mod references;
mod stacks;

pub use stacks::{Declaration, Desired, Unread};
