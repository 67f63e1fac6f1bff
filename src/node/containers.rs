//! The containers, as runc knows them. That needs neither containerd nor the kubelet. Everything here blocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

use super::containerd;
use super::paths::CONTAINERD_SOCKET;
use super::programs::Programs;

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Container {
    id: String,
    status: String,
    #[serde(default)]
    rootfs: PathBuf,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl Container {
    /// A pod's sandbox only holds its namespaces open, and is no workload.
    pub fn is_running_workload(&self) -> bool {
        self.status == "running" && self.annotation("container-type") != "sandbox"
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
    containerd::runc_root().join(containerd::NAMESPACE)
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
    let listed: Option<_> = serde_json::from_str(&runc(programs, &["list", "--format", "json"])?)?;
    Ok(listed.unwrap_or_default())
}

/// Ends every container and its shim, and gives the number of workloads that were running.
pub fn end_all(programs: &Programs) -> anyhow::Result<usize> {
    let mut running = list(programs)?;
    running.retain(Container::is_running_workload);
    for container in &running {
        container.signal(programs, "TERM");
    }
    let deadline = Instant::now() + GRACE;
    while Instant::now() < deadline && list(programs)?.iter().any(Container::is_running_workload) {
        std::thread::sleep(Duration::from_millis(200));
    }
    for container in list(programs)? {
        runc(programs, &["delete", "--force", &container.id])?;
    }
    end_shims()?;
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
