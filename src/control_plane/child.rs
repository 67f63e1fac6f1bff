//! One server process, from its start to its end.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::transcript::Transcript;
use crate::disk::create_private_dir;
use crate::manager::Exit;
use crate::programs;

const PROBE_INTERVAL: Duration = Duration::from_millis(50);
const START_LIMIT: Duration = Duration::from_secs(300);
const STOP_LIMIT: Duration = Duration::from_secs(10);
/// Go collects when the heap has grown by this percentage; its own default is 100. The apiserver
/// keeps that, since even 80 costs it a sixth of its speed.
const GOGC: &str = "50";

/// Killed when dropped, and when the daemon dies.
pub struct Child {
    process: tokio::process::Child,
    transcript: watch::Sender<Transcript>,
    reader: JoinSet<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("it ended with {status}{}{cause}", if cause.is_empty() { "" } else { ": " })]
pub struct Ended {
    status: ExitStatus,
    pub cause: String,
}

impl Ended {
    /// The cause, if the child ended by its own decision and not by a signal.
    pub fn gave_up(error: &anyhow::Error) -> Option<&str> {
        let ended = error.downcast_ref::<Self>()?;
        ended.status.code().is_some_and(|code| code != 0).then_some(&ended.cause)
    }
}

impl Child {
    /// Call it on the runtime's own thread, with whose end the child dies.
    pub fn spawn(name: &'static str, program: &Path, args: &[String], folder: &Path) -> anyhow::Result<Self> {
        create_private_dir(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let (output, input) = std::io::pipe()?;
        let mut command = programs::command(program);
        // In a group of its own, Ctrl-C does not stop it out of turn.
        command.args(args).current_dir(folder).process_group(0).stdout(input.try_clone()?).stderr(input);
        // etcd refuses to start if a variable stands for a flag that it was given.
        for (variable, _) in
            std::env::vars_os().filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"ETCD_"))
        {
            command.env_remove(variable);
        }
        if name != programs::Tool::Apiserver.name() && std::env::var_os("GOGC").is_none() {
            command.env("GOGC", GOGC);
        }
        let spawned = tokio::process::Command::from(command).kill_on_drop(true).spawn();
        let process = spawned.with_context(|| format!("cannot run {}", program.display()))?;

        let transcript = watch::Sender::new(Transcript::default());
        let (mut lines, heard) =
            (BufReader::new(pipe::Receiver::from_owned_fd(output.into())?).split(b'\n'), transcript.clone());
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            while let Ok(Some(line)) = lines.next_segment().await {
                heard.send_if_modified(|transcript| transcript.hear(name, &String::from_utf8_lossy(&line)));
            }
        });
        Ok(Self { process, transcript, reader })
    }

    /// Changes with each of etcd's space alarms.
    pub fn alarms(&self) -> watch::Receiver<Transcript> {
        self.transcript.subscribe()
    }

    /// Asks `probe` until it succeeds. Fails if the child ends first, or takes too long.
    pub async fn until_ready<F>(&mut self, probe: impl Fn() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let mut last = anyhow!("no answer");
        let probing = async {
            while let Err(error) = probe().await {
                last = error;
                sleep(PROBE_INTERVAL).await;
            }
        };
        if self.alongside(timeout(START_LIMIT, probing)).await?.is_err() {
            let limit = humantime::format_duration(START_LIMIT);
            anyhow::bail!("it was not ready after {limit} ({last:#}): {}", self.transcript.borrow().cause());
        }
        self.set_serving(true);
        Ok(())
    }

    /// Runs `work`, unless the child ends first.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let status = tokio::select! {
            done = work => return Ok(done),
            status = self.process.wait() => status?,
        };
        let _ = timeout(Duration::from_secs(1), self.reader.join_next()).await;
        let cause =
            if status.code().is_some() { self.transcript.borrow().cause().into() } else { String::new() };
        Err(Ended { status, cause }.into())
    }

    /// Keeps the child until it ends, the service is stopped, or `outdated` gives a reason to restart.
    pub async fn serve(
        mut self,
        stop: &CancellationToken,
        outdated: impl Future<Output = &'static str>,
    ) -> anyhow::Result<()> {
        let reason = self.alongside(stop.run_until_cancelled(outdated)).await?;
        self.stop().await;
        reason.map_or(Ok(()), |reason| Err(Exit::Restart(reason.into()).into()))
    }

    pub async fn stop(mut self) {
        self.set_serving(false);
        if let Some(pid) = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        if timeout(STOP_LIMIT, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
    }

    fn set_serving(&self, serving: bool) {
        self.transcript.send_if_modified(|transcript| {
            transcript.serving = serving;
            false
        });
    }
}
