//! How the rest of the node reaches containerd and runc.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::paths::{CONTAINERD_SOCKET, in_run_dir};
use super::programs::{HELPER_LIMIT, Programs};
use crate::supervise;

/// The only one of containerd's namespaces that the kubelet sees.
pub const NAMESPACE: &str = "k8s.io";
/// The image that holds each pod's namespaces open.
pub const PAUSE: &str = "localhost/trueup/pause:1";
/// containerd's, in the run directory.
pub const CONFIG: &str = "containerd.toml";

/// Where runc keeps its state, in a folder for each namespace.
pub fn runc_root() -> PathBuf {
    in_run_dir("runc")
}

/// containerd's client, on the kubelet's namespace.
pub fn ctr_command(programs: &Programs, args: &[&str]) -> anyhow::Result<Command> {
    let mut command = programs.command("ctr")?;
    command.args(["--address", CONTAINERD_SOCKET, "--namespace", NAMESPACE]);
    command.args(args);
    Ok(command)
}

/// Runs the client to its end, and gives what it printed. Blocks.
pub fn ctr(programs: &Programs, args: &[&str]) -> anyhow::Result<String> {
    let mut command = ctr_command(programs, args)?;
    Ok(supervise::output(&mut command, HELPER_LIMIT)?)
}

/// `ctr` would wait ten seconds to find out.
pub fn answers() -> bool {
    UnixStream::connect(CONTAINERD_SOCKET).is_ok()
}

/// containerd on a node that is stopped, since only it knows how each container is to be ended. It ends when dropped.
pub struct TemporaryContainerd(Child);

impl TemporaryContainerd {
    const START_LIMIT: Duration = Duration::from_secs(30);

    /// Starts it with the config of its last run. The caller holds the node's lock. `None` if it does not start. Blocks.
    pub fn start(programs: &Programs) -> Option<Self> {
        // With no config it would take the system's folders and socket.
        let config = Some(in_run_dir(CONFIG)).filter(|file| file.exists())?;
        let mut command = programs.command("containerd").ok()?;
        command.arg("--config").arg(config);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (mut started, began) = (Self(command.spawn().ok()?), Instant::now());
        while !answers() {
            if began.elapsed() > Self::START_LIMIT || !matches!(started.0.try_wait(), Ok(None)) {
                return None;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Some(started)
    }
}

impl Drop for TemporaryContainerd {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
