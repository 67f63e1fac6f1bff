//! The loop that joins files, planner, cluster and store.

mod command;

pub use command::{Handle, Reply, Request};
