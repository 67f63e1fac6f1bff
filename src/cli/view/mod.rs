//! Results as people read them. Each view is a pure function from data to text.

mod detail;
mod diff;
mod page;
mod problems;
mod status;
#[cfg(test)]
mod tests;

pub use detail::{history, object, pruned};
pub use diff::diff;
pub use page::{Extent, Page, count};
pub use status::{Freshness, node, stack};
