//! From a config to a machine that is ready for the node's services.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::Mode;

use super::machine::{Machine, NodeLock};
use super::paths::{create_public_dir, data_dir_in_use};
use super::programs::Programs;
use super::trust::Trust;
use super::{kubelet, preflight};
use crate::config::Config;

/// Runs the preflight, and only then creates the node's folders and installs its programs. Blocks.
pub fn prepare(config: &Config, trust: Trust, lock: Option<NodeLock>) -> anyhow::Result<Machine> {
    let programs = Programs::new(config, trust);
    preflight::run(config, &programs, trust)?;

    // containerd inherits it. Under a strict one, only root could enter a container's file system.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let lock = lock.map_or_else(NodeLock::create, Ok)?;
    kubelet::lift_hold()?;
    let data_dir = &config.node.data_dir;
    create_public_dir(data_dir)?;
    trust.check(data_dir)?;
    let_others_enter(data_dir)?;
    if !data_dir_in_use().is_symlink() {
        symlink(data_dir, data_dir_in_use())?;
    }
    config.node.note_default_pod_cidr()?;
    preflight::remember_ranges(config)?;
    programs.install_missing()?;
    Ok(Machine::new(programs, trust, lock))
}

/// The daemon looks into one folder there. Each of the others is closed by itself.
fn let_others_enter(folder: &Path) -> std::io::Result<()> {
    let mode = folder.metadata()?.permissions().mode();
    fs::set_permissions(folder, Permissions::from_mode(mode | 0o011))
}
