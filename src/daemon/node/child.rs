//! The daemon as a child of the root part, where no systemd keeps the two running.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::node::{Machine, Owner};
use crate::supervise;

const RESTART_DELAY: Duration = Duration::from_millis(500);

pub struct DaemonChild {
    machine: Arc<Machine>,
    program: PathBuf,
    args: Vec<OsString>,
    /// `None` leaves it root.
    user: Option<Owner>,
    config_file: PathBuf,
    state_dir: PathBuf,
}

impl DaemonChild {
    pub fn new(
        machine: Arc<Machine>,
        config: &Config,
        user: Option<Owner>,
        args: Vec<OsString>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            machine,
            program: std::env::current_exe().context("cannot find this program's own file")?,
            args,
            user,
            config_file: config.file.clone(),
            state_dir: config.state_dir.clone(),
        })
    }

    /// A daemon that is killed is started again. One that gives up, as on a port in use, has said why, and ends the run.
    pub async fn keep_running(
        &self,
        stop: &CancellationToken,
        node_stopped: &CancellationToken,
    ) -> anyhow::Result<()> {
        loop {
            let status = self.run_once(node_stopped).await?;
            if status.code().is_some_and(|code| code != 0) {
                bail!("the daemon ended with {status}");
            }
            if stop.is_cancelled() || node_stopped.is_cancelled() {
                return Ok(());
            }
            tracing::warn!("the daemon ended with {status}; starting it again");
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }

    /// It stops after the node, whose programs would otherwise complain of a missing apiserver.
    async fn run_once(&self, node_stopped: &CancellationToken) -> anyhow::Result<ExitStatus> {
        let mut hangup = signal(SignalKind::hangup())?;
        let mut child = self.spawn()?;
        loop {
            tokio::select! {
                status = child.wait() => return Ok(status?),
                _ = hangup.recv() => send(&child, Signal::HUP),
                () = node_stopped.cancelled() => break,
            }
        }
        send(&child, Signal::TERM);
        Ok(child.wait().await?)
    }

    fn spawn(&self) -> anyhow::Result<Child> {
        let mut command = match self.user {
            None => supervise::command(&self.program),
            Some(user) => {
                let mut command = self.machine.command_as(user)?;
                command.arg(&self.program).env("HOME", &self.state_dir);
                command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
                command
            }
        };
        // Another user has other defaults. In a group of its own, Ctrl-C does not stop it out of turn.
        command
            .args(&self.args)
            .env("TRUEUP_CONFIG", &self.config_file)
            .env("TRUEUP_STATE_DIR", &self.state_dir)
            .process_group(0);
        Command::from(command)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the daemon")
    }
}

fn send(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = kill_process(pid, signal);
    }
}
