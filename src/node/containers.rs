//! The containers, as runc knows them. That needs neither containerd nor the kubelet. Everything here blocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde::Deserialize;

use super::paths::CONTAINERD_SOCKET;
use super::programs::Programs;
use super::runtime;

const LIST_ATTEMPTS: u32 = 5;

#[derive(Deserialize)]
pub struct Container {
    id: String,
    pid: i32,
    status: String,
    #[serde(default)]
    rootfs: PathBuf,
    #[serde(default)]
    bundle: PathBuf,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

/// The part of a container's OCI runtime spec that says what it mounts.
#[derive(Default, Deserialize)]
struct RuntimeSpec {
    mounts: Vec<SpecMount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpecMount {
    source: PathBuf,
    options: Vec<String>,
}

impl Container {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether its first process is still there.
    pub fn is_alive(&self) -> bool {
        Pid::from_raw(self.pid).is_some_and(|pid| test_kill_process(pid).is_ok())
    }

    /// A command that runs the arguments which the caller adds inside the container.
    pub fn exec(&self, programs: &Programs) -> anyhow::Result<Command> {
        let mut command = programs.command("runc")?;
        command.arg("--root").arg(runc_state());
        command.args(["exec", &self.id]);
        Ok(command)
    }

    /// A pod's sandbox only holds its namespaces open, and is no workload. One that a backup has frozen counts.
    pub fn is_running_workload(&self) -> bool {
        matches!(&*self.status, "running" | "paused")
            && self.annotation("container-type") != "sandbox"
    }

    pub fn pod_uid(&self) -> &str {
        self.annotation("sandbox-uid")
    }

    /// `NAMESPACE/NAME`.
    pub fn pod_name(&self) -> String {
        ["sandbox-namespace", "sandbox-name"]
            .map(|it| self.annotation(it))
            .join("/")
    }

    /// Where its root is mounted.
    pub fn rootfs(&self) -> &Path {
        &self.rootfs
    }

    /// The paths of the machine that it can write to. There are none if it has ended since it was listed.
    pub fn writable_binds(&self) -> impl Iterator<Item = PathBuf> {
        let text = fs::read(self.bundle.join("config.json")).unwrap_or_default();
        let spec: RuntimeSpec = serde_json::from_slice(&text).unwrap_or_default();
        let is_writable_bind = |mount: &SpecMount| {
            let has = |option| mount.options.iter().any(|it| it == option);
            has("rbind") && has("rw")
        };
        let binds = spec.mounts.into_iter().filter(is_writable_bind);
        binds.map(|mount| mount.source)
    }

    /// The bytes that its processes, and the children that they have waited for, have written to any disk.
    pub fn bytes_written(&self, programs: &Programs) -> u64 {
        let listed = runc(programs, &["ps", "--format", "json", &self.id]).unwrap_or_default();
        let pids: Vec<u32> = serde_json::from_str(&listed).unwrap_or_default();
        let written = |pid| -> Option<u64> {
            let counters = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
            let mut lines = counters.lines();
            lines.find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok())
        };
        pids.into_iter().filter_map(written).sum()
    }

    /// It may have ended by itself since it was listed, so a failure does not count.
    pub fn signal(&self, programs: &Programs, signal: &str) {
        let _ = runc(programs, &["kill", &self.id, signal]);
    }

    fn annotation(&self, name: &str) -> &str {
        let found = self.annotations.get(&format!("io.kubernetes.cri.{name}"));
        found.map_or("", String::as_str)
    }
}

fn runc_state() -> PathBuf {
    runtime::runc_root().join(runtime::NAMESPACE)
}

fn runc(programs: &Programs, args: &[&str]) -> anyhow::Result<String> {
    let state = runc_state();
    programs.output(
        "runc",
        &[&["--root", &state.to_string_lossy()], args].concat(),
    )
}

/// Whether any container has been started since the boot, or since a reset.
pub fn any_was_started() -> bool {
    runc_state().exists()
}

pub fn list(programs: &Programs) -> anyhow::Result<Vec<Container>> {
    if !any_was_started() {
        return Ok(Vec::new());
    }
    let ask = || runc(programs, &["list", "--format", "json"]);
    // runc fails if a container is deleted while it lists them.
    let printed = (1..LIST_ATTEMPTS).fold(ask(), |outcome, _| outcome.or_else(|_| ask()))?;
    let listed: Option<_> = serde_json::from_str(&printed)?;
    Ok(listed.unwrap_or_default())
}

/// Kills every container that is left, and its shim.
pub fn delete_all(programs: &Programs) -> anyhow::Result<()> {
    for container in list(programs)? {
        runc(programs, &["delete", "--force", &container.id])?;
    }
    // Ours are told from Docker's by the socket on their command line.
    kill_processes("containerd-shim-runc-v2", CONTAINERD_SOCKET)
}

/// Kills the processes of this program that have this argument.
pub fn kill_processes(program: &str, argument: &str) -> anyhow::Result<()> {
    for process in fs::read_dir("/proc")?.flatten() {
        let pid = process
            .file_name()
            .to_str()
            .and_then(|name| Pid::from_raw(name.parse().ok()?));
        let line = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        let words: Vec<_> = line.split('\0').collect();
        let is_meant = words[0].ends_with(program) && words.contains(&argument);
        if let Some(pid) = pid.filter(|_| is_meant) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
    Ok(())
}

/// The kubelet then stops the pod's containers, and starts them in a new sandbox. One that has ended is left as it is.
pub fn end_sandbox(programs: &Programs, id: &str) {
    let _ = runc(programs, &["kill", id, "KILL"]);
}
