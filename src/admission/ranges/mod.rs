//! Gives each namespace its ranges.
//!
//! - A *block* is 10,000 ids with one SELinux level. A namespace gets one for its users and its groups alike.
//! - The *ledger* is a ConfigMap that lists every block that was ever used. A block enters it before a namespace gets
//!   it, and never leaves, since files with those ids can outlive the namespace.

mod allocator;
mod block;
mod ledger;
mod used;

pub use allocator::allocate;
pub use block::present_or_provisional;
