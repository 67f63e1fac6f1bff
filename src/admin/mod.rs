//! How the daemon is seen and steered from outside.
//!
//! - The *control socket* lies in the state directory, and carries the commands' requests. Only the daemon's user
//!   and root may use it.
//! - The *metrics port* is open to whoever can reach it, so it can change nothing.
//! - The *report* is the status, sent to a server that gathers a fleet's.
//! - *systemd* is told of the start, of reloads and of the stop, and gets a status line.
//!
//! Nothing here keeps state about the cluster: each answer comes from the loop, through its `Handle`.

mod accept;
mod address;
mod client;
mod http;
mod metrics;
pub mod report;
mod service;
mod socket;
pub mod systemd;

pub use client::{AskError, ask};
pub use service::service;
pub use socket::Reload;
