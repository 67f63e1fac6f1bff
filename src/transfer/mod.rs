//! Talks to servers other than the apiserver, over links that are slow, metered and often down.
//!
//! - A *transfer* is one run of `curl` or `git`. It has no time limit: it is stopped when it *stalls*, or brings in
//!   more than its *budget*, which is its limit or the room on the disk. The programs bring TLS, proxies and redirects,
//!   and cost no memory between runs.
//! - A *download* is a file that outlives its transfers, so that the next one resumes it.
//! - The *pace* says when to try again, and spreads a fleet over the interval.
//!
//! Credentials reach a program through a file or its standard input, never its arguments. Everything here blocks.

mod budget;
mod credentials;
mod curl;
mod download;
mod failure;
mod head;
mod pace;
mod progress;
mod watch;

pub use budget::Budget;
pub use credentials::{Credentials, read_text};
pub use curl::{Client, Method, Request, Response};
pub use download::Download;
pub use failure::{Failure, OrFail, without_timing};
#[cfg(test)]
pub use head::Head;
pub use pace::Pace;
pub use progress::STALL;
pub use watch::{Cancellation, Watch, network_command};
