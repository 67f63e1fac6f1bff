//! The single table of entries, with the running tallies that are sums over it.
//!
//! Claims, live state and retries of an object share one allocation, which is what keeps memory low.
//! `observe` feeds it from watches, and `outcome` from the replies to our own requests.

mod claims;
mod conflicts;
mod entries;
mod entry;
mod launches;
mod observe;
mod outcome;
mod retry;
mod tally;

pub use claims::{Claim, Wanted};
pub use entries::Table;
pub use entry::{Entry, Queue};
pub use observe::Indexer;
pub use outcome::take_outcome;
pub use retry::{Retry, Streak};
pub use tally::{Progress, Share, Tally};
