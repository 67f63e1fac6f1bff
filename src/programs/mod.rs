//! Finds the upstream programs, and installs pinned releases of those that are missing.

mod catalog;
mod download;
mod install;
mod process;
mod search;
mod version;

use std::path::PathBuf;

pub use catalog::Tool;
pub use process::{RunError, command, output, server};
pub use search::{Found, Need, Search};
pub use version::Version;

use crate::config::Config;

/// Blocks, for as long as an install takes on first need.
pub fn find(config: &Config, tool: Tool) -> anyhow::Result<PathBuf> {
    Search::of(config).any(tool)
}

impl Search {
    pub fn of(config: &Config) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        Self {
            bin_dir: config.programs.bin_dir.clone(),
            path: std::env::split_paths(&path)
                .filter(|folder| folder.is_absolute())
                .collect(),
            installed: config.state_dir.join("bin"),
            may_install: config.programs.install,
        }
    }
}
