//! Results as people read them. Each view is a pure function from data to text.

mod detail;
mod diff;
mod page;
mod status;
#[cfg(test)]
mod tests;
mod trouble;

pub use detail::{history, object, pruned};
pub use diff::diff;
pub use page::{Page, count};
pub use status::{node, stack};
