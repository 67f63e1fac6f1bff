//! The view over many boxes, from what they have pushed to a Pushgateway.
//!
//! - A *box* is one group on the Pushgateway that has trueup's metrics.
//! - Its *state* is what a pipeline needs to know of it, and its *cause* is the worst problem that it reported.

mod boxes;
mod gateway;
mod groups;

pub use boxes::{BoxState, BoxStatus, Selector};
pub use gateway::Gateway;
