//! Keeps the long-running parts of the daemon running. It knows none of them by name.
//!
//! - A *service* is one such part, and an *attempt* is one run of it. [`Service`] gives the contract.
//! - The *manager* runs a list of services, with one *supervisor* for each.
//! - A *server* is an upstream program that runs as a service's child: see [`ServerSpec`] and [`run_server`].
//! - Any other program is run to its end, with a time limit: see [`run_to_end`]. No child outlives the daemon.
//!
//! A service starts only while those that it comes after are ready, and is stopped before them. Its failure
//! restarts it alone.

mod acting;
mod child;
mod command;
mod confinement;
mod flags;
mod manager;
mod order;
mod run;
mod server;
mod service;
mod supervisor;
mod table;
#[cfg(test)]
mod tests;
mod transcript;

pub use acting::act_as;
pub use child::{Child, StartError};
pub use command::{SYSTEMD_VARIABLES, command, limit_file_size, run_as};
pub use confinement::Confinement;
pub use flags::{Flags, flag_value};
pub use manager::Manager;
pub use run::{Ended, RunError, RunLimits, Unfinished, output, run_to_end};
pub use server::{Probe, ServerSpec, Serving, run_server};
pub use service::{Exit, Ready, Service};
pub use transcript::LogRules;
