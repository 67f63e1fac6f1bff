//! The process that runs as root: `trueup node run`, and `trueup run --node`, which has the daemon as its child.

mod child;
mod config;
mod fitness;
mod process;

pub use config::RootConfig;
pub use process::{run, run_with_daemon};
