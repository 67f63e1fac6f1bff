//! Keeps the long-running parts of the daemon running. It knows none of them by name.
//!
//! - A *service* is one such part, and an *attempt* is one run of it. [`Service`] gives the contract.
//! - The *manager* runs a list of services, with one *supervisor* for each.
//!
//! A service starts only while those that it comes after are ready, and is stopped before them. Its failure
//! restarts it alone.

mod command;
mod manager;
mod order;
mod run;
mod service;
mod supervisor;
mod table;
#[cfg(test)]
mod tests;

pub use command::command;
pub use manager::Manager;
pub use run::{Ended, RunError, RunLimits, output, run_to_end};
pub use service::{Exit, Ready, Service};
