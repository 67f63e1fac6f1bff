//! Results as people read them. Each view is a pure function from data to text.

mod causes;
mod detail;
mod diff;
mod fleet;
mod page;
mod problems;
mod status;
#[cfg(test)]
mod status_tests;
#[cfg(test)]
mod tests;
mod trouble;

pub use detail::{history, object, pruned};
pub use diff::{Tense, diff, diff_summary};
pub use fleet::fleet;
pub use page::{Extent, Page, count};
pub use status::{node, stack};
pub use trouble::Freshness;
