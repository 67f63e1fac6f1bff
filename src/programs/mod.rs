//! Finds the upstream programs, and installs pinned releases of those that are missing.

mod catalog;
mod download;
mod install;
mod search;
mod version;

use std::path::PathBuf;

pub use catalog::Tool;
pub use search::{Found, Need, Search};
pub use version::Version;

use crate::config::Config;
use crate::supervise::{command, output};

/// A [`command`] for etcd or a Kubernetes server.
pub fn server(program: &std::path::Path) -> std::process::Command {
    let mut command = command(program);
    // etcd refuses to start if a variable stands for a flag that it was given.
    for (variable, _) in std::env::vars_os() {
        if variable.as_encoded_bytes().starts_with(b"ETCD_") {
            command.env_remove(variable);
        }
    }
    // Without this, etcd 3.4 on arm64 does not even print its version. Where it is not needed it is ignored.
    command.env("ETCD_UNSUPPORTED_ARCH", crate::host::go_arch());
    command
}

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
            installed: crate::disk::Layout::new(&config.state_dir).installed_programs(),
            may_install: config.programs.install,
        }
    }
}
