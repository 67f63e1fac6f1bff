//! The process that runs as root: `trueup node run`, and `trueup run --node`, which has the daemon as its child.

mod child;
mod process;

pub use process::{read_config, run, run_with_daemon};
