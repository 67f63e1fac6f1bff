//! Ends the pods, and leaves the machine as a reboot would. Images stay, since an offline node may not get them again.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

use super::machine::{NodeLock, require_root, runs_systemd};
use super::paths::{CONTAINERD_SOCKET, DataDir, RUN_DIR, data_dir_in_use};
use super::programs::Programs;
use super::trust::Trust;
use super::{containerd, network};
use crate::config::Config;

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(10);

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
        ended = end_containers(&programs)?;
        end_shims()?;
        let data_dir = DataDir::new(&data_dir_in_use());
        for folder in [RUN_DIR.into(), data_dir.kubelet(), data_dir.containerd()] {
            unmount_below(&programs, &folder)?;
        }
        network::tear_down(&programs)?;
        remove_cgroups(&programs);
        remove(Path::new(RUN_DIR))?;
    }
    if volumes == Volumes::Delete {
        let folder = DataDir::new(&config.node.data_dir).volumes();
        Trust::RootOnly.check(&folder)?;
        remove(&folder)?;
    }
    Ok(ended)
}

#[derive(Deserialize)]
struct Container {
    id: String,
    status: String,
    #[serde(default)]
    annotations: serde_json::Value,
}

impl Container {
    fn is_running_workload(&self) -> bool {
        self.status == "running"
            && self.annotations["io.kubernetes.cri.container-type"] != "sandbox"
    }
}

/// Through runc, since containerd is not running.
fn end_containers(programs: &Programs) -> anyhow::Result<usize> {
    let root = containerd::runc_root().join(containerd::NAMESPACE);
    if !root.exists() {
        return Ok(0);
    }
    let root = root.to_string_lossy();
    let runc = |args: &[&str]| programs.output("runc", &[&["--root", &root], args].concat());
    let list = || {
        let listed: Option<Vec<Container>> =
            serde_json::from_str(&runc(&["list", "--format", "json"])?)?;
        anyhow::Ok(listed.unwrap_or_default())
    };
    let mut running = list()?;
    running.retain(Container::is_running_workload);
    for container in &running {
        // It may have ended by itself since.
        let _ = runc(&["kill", &container.id, "TERM"]);
    }
    let deadline = Instant::now() + GRACE;
    while Instant::now() < deadline && list()?.iter().any(Container::is_running_workload) {
        std::thread::sleep(Duration::from_millis(200));
    }
    for container in list()? {
        runc(&["delete", "--force", &container.id])?;
    }
    Ok(running.len())
}

/// Ours are told from Docker's by the socket on their command line.
fn end_shims() -> anyhow::Result<()> {
    for process in fs::read_dir("/proc")?.flatten() {
        let pid = process
            .file_name()
            .to_str()
            .and_then(|name| Pid::from_raw(name.parse().ok()?));
        let line = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        let words: Vec<_> = line.split('\0').collect();
        let is_our_shim =
            words[0].ends_with("containerd-shim-runc-v2") && words.contains(&CONTAINERD_SOCKET);
        if let Some(pid) = pid.filter(|_| is_our_shim) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
    Ok(())
}

fn unmount_below(programs: &Programs, folder: &Path) -> anyhow::Result<()> {
    for mount in mounts_below(folder)?.iter().rev() {
        // One may have gone with another, so only what is left in the end counts.
        let _ = programs.output("umount", &["--lazy", &mount.to_string_lossy()]);
    }
    require_no_mounts(folder)
}

/// In the order in which they were mounted.
fn mounts_below(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let Ok(folder) = folder.canonicalize() else {
        return Ok(Vec::new());
    };
    let table = fs::read("/proc/self/mounts").context("cannot read /proc/self/mounts")?;
    let lines = table.split(|byte| *byte == b'\n');
    let points = lines
        .filter_map(|line| line.split(|byte| *byte == b' ').nth(1))
        .map(unescape);
    Ok(points
        .filter(|point| point.starts_with(&folder) && *point != folder)
        .collect())
}

/// The kernel writes a space, a tab, a line break and a backslash as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

fn require_no_mounts(folder: &Path) -> anyhow::Result<()> {
    let mounts = mounts_below(folder)?;
    ensure!(
        mounts.is_empty(),
        "{} is still mounted; unmount it, and run this again",
        mounts[0].display()
    );
    Ok(())
}

/// Never through a mount, which could lead to a volume or to any folder of the machine.
fn remove(folder: &Path) -> anyhow::Result<()> {
    require_no_mounts(folder)?;
    if folder.exists() {
        fs::remove_dir_all(folder)
            .with_context(|| format!("cannot delete {}", folder.display()))?;
    }
    Ok(())
}

/// Only those that hold no process, so another kubelet's pods are safe. What stays does no harm.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_read_as_the_kernel_writes_it() {
        assert_eq!(
            unescape(br"/my\040disk/a\134b\0401"),
            Path::new(r"/my disk/a\b 1")
        );
    }
}
