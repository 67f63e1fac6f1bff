//! The checks that keep a reading from the planner when it would be wrong to act on it.
//!
//! - An **audit** compares what is read from a source's snapshot with its inventory. A snapshot that differs is
//!   **in doubt**: its stacks wait, and its layers are unreadable.
//! - A directory is **displaced** when the config names a missing one in its place. What it supplied is then held.
//! - An input has **lost its content** when it is blank now and was not before, as after a power cut.

pub mod audit;
pub mod config_lag;
pub mod confinement;
pub mod displaced;
pub mod had_content;
pub mod lost_content;
