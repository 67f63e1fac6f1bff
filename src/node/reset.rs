//! Ends the pods, and leaves the machine as a reboot would. Images stay, since an offline node may not get them again.

use std::fs;
use std::path::Path;

use super::machine::{NodeLock, require_root, runs_systemd};
use super::mounts::{remove_folder, unmount_below};
use super::paths::{DataDir, RUN_DIR, data_dir_in_use};
use super::programs::Programs;
use super::runtime::TemporaryContainerd;
use super::trust::Trust;
use super::{containers, network, termination};
use crate::config::Config;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Volumes {
    Keep,
    Delete,
}

/// Gives the number of containers that it ended. It can be run again after a failure. Blocks.
pub fn reset(config: &Config, volumes: Volumes) -> anyhow::Result<usize> {
    require_root()?;
    let lock = NodeLock::acquire_if_used()?;
    let programs = Programs::new(config, Trust::RootOnly);
    let mut ended = 0;
    if lock.is_some() {
        let containerd = TemporaryContainerd::start(&programs);
        ended = termination::end_workloads(&programs)?;
        drop(containerd);
        containers::delete_all(&programs)?;
        let data_dir = DataDir::new(&data_dir_in_use());
        for folder in [RUN_DIR.into(), data_dir.kubelet(), data_dir.containerd()] {
            unmount_below(&programs, &folder)?;
        }
        network::tear_down(&programs)?;
        remove_cgroups(&programs);
        remove_folder(Path::new(RUN_DIR))?;
    }
    if volumes == Volumes::Delete {
        let data_dir = DataDir::new(&config.node.data_dir);
        Trust::RootOnly.check(&data_dir.volumes())?;
        super::volumes::delete_all(&data_dir)?;
    }
    Ok(ended)
}

/// Removes only the cgroups that hold no process, so another kubelet's pods are safe. What stays does no harm.
fn remove_cgroups(programs: &Programs) {
    let root = Path::new("/sys/fs/cgroup");
    if runs_systemd() {
        let events =
            fs::read_to_string(root.join("kubepods.slice/cgroup.events")).unwrap_or_default();
        if events.contains("populated 0") {
            let _ = programs.output("systemctl", &["stop", "kubepods.slice"]);
        }
        return;
    }
    let hierarchies = fs::read_dir(root).into_iter().flatten().flatten();
    for hierarchy in hierarchies.map(|entry| entry.path()).chain([root.into()]) {
        remove_empty_cgroup(&hierarchy.join("kubepods"));
    }
}

fn remove_empty_cgroup(group: &Path) {
    for entry in fs::read_dir(group).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_empty_cgroup(&entry.path());
        }
    }
    let _ = fs::remove_dir(group);
}
