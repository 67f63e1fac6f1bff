//! Talks to servers other than the apiserver, over links that are slow, metered and often down.
//!
//! - A *transfer* is one request of the [`Client`], or one run of `git` under a [`StallGuard`]. It has no time limit:
//!   it is stopped when it *stalls*, or brings in more than its *budget*, which is its limit or the room on the disk.
//! - A *download* is a file that outlives its transfers, so that the next one resumes it.
//! - A [`Failure`] gets its [`FailureKind`] where its cause is first seen. Nothing is decided by its message.
//! - The *pace* says when to try again, and spreads a fleet over the interval.
//!
//! Credentials reach a program through a file or its standard input, never its arguments. Everything here blocks.

mod budget;
mod client;
mod credentials;
mod download;
mod failure;
mod head;
mod pace;
mod progress;
mod remote_file;
mod stall_guard;
#[cfg(test)]
pub mod tests;
mod tls;

pub use budget::Budget;
pub use client::{Client, Request, Response, call_pod};
pub use credentials::{Credentials, read_text};
pub use download::{Download, Slice};
pub use failure::{Failure, FailureKind, OrFail};
pub use pace::Pace;
pub use progress::STALL;
pub use remote_file::RemoteFile;
pub use stall_guard::{Cancellation, StallGuard, network_command};
pub use tls::{read_authorities, system_authorities};
