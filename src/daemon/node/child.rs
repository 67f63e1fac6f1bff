//! The daemon as a child of the root part, where no systemd keeps the two running.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::node::{self, Owner, Programs, Trust};
use crate::supervise;
use crate::upgrade::launcher::{self, launched};

const RESTART_DELAY: Duration = Duration::from_millis(500);

pub struct DaemonChild {
    config: Config,
    program: PathBuf,
    args: Vec<OsString>,
    /// `None` leaves it root.
    user: Option<Owner>,
}

impl DaemonChild {
    pub fn new(config: &Config, user: Option<Owner>, args: Vec<OsString>) -> Self {
        Self {
            config: config.clone(),
            program: launched().package.clone(),
            args,
            user,
        }
    }

    /// A daemon that is killed or crashes is started again. One that gives up, as a first start may, has said why, and
    /// ends the run.
    pub async fn keep_running(
        &self,
        stop: &CancellationToken,
        node_stopped: &CancellationToken,
    ) -> anyhow::Result<()> {
        loop {
            let status = self.run_once(node_stopped).await?;
            if matches!(status.code(), Some(1 | 2)) {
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
                let programs = Programs::new(&self.config, Trust::RootOnly);
                let mut command = node::command_as(&programs, user)?;
                command
                    .arg(&self.program)
                    .env("HOME", &self.config.state_dir);
                command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
                command
            }
        };
        // Another user has other defaults. In a group of its own, Ctrl-C does not stop it out of turn.
        command
            .args(&self.args)
            .env_remove(launcher::VARIABLE)
            .env("TRUEUP_CONFIG", &self.config.file)
            .env("TRUEUP_STATE_DIR", &self.config.state_dir)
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
