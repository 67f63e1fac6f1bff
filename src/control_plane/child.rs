//! One server process, from its start to its end.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::blocking;
use super::transcript::Transcript;
use crate::disk::create_private_dir;
use crate::programs;
use crate::supervise::Exit;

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

/// Why a child is not serving. A `cause` is the child's own words.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// It ended by its own decision.
    #[error("it ended with exit status: {code}{}{cause}", if cause.is_empty() { "" } else { ": " })]
    Exited { code: i32, cause: String },
    /// Something else ended it, such as the kernel when memory ran out.
    #[error("it ended with signal: {0}")]
    Signalled(i32),
    #[error(
        "it was not ready after {} ({probe}): {cause}",
        humantime::format_duration(START_LIMIT)
    )]
    NotReady { probe: String, cause: String },
    /// It could not be run, or waited for.
    #[error("{0:#}")]
    Spawn(anyhow::Error),
}

impl Child {
    /// Await it on the runtime's own thread, with whose end the child dies. `listener` gets each line that
    /// the child prints, which may quote a Secret.
    pub async fn spawn(
        name: &'static str,
        program: &Path,
        args: &[String],
        folder: &Path,
        listener: impl Fn(&str) + Send + 'static,
    ) -> Result<Self, StartError> {
        let path = folder.to_owned();
        let create = move || {
            create_private_dir(&path).with_context(|| format!("cannot create {}", path.display()))
        };
        blocking(create).await.map_err(StartError::Spawn)?;
        Self::spawn_in(name, program, args, folder, listener).map_err(StartError::Spawn)
    }

    fn spawn_in(
        name: &'static str,
        program: &Path,
        args: &[String],
        folder: &Path,
        listener: impl Fn(&str) + Send + 'static,
    ) -> anyhow::Result<Self> {
        let (output, input) = std::io::pipe()?;
        let mut command = programs::server(program);
        // In a group of its own, Ctrl-C does not stop it out of turn.
        command
            .args(args)
            .current_dir(folder)
            .process_group(0)
            .stdout(input.try_clone()?)
            .stderr(input);
        if name != programs::Tool::Apiserver.name() && std::env::var_os("GOGC").is_none() {
            command.env("GOGC", GOGC);
        }
        let spawned = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .spawn();
        let process = spawned.with_context(|| format!("cannot run {}", program.display()))?;

        let transcript = watch::Sender::new(Transcript::default());
        let (mut lines, heard) = (
            BufReader::new(pipe::Receiver::from_owned_fd(output.into())?).split(b'\n'),
            transcript.clone(),
        );
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            while let Ok(Some(line)) = lines.next_segment().await {
                let line = String::from_utf8_lossy(&line);
                listener(&line);
                heard.send_modify(|transcript| transcript.hear(name, &line));
            }
        });
        Ok(Self {
            process,
            transcript,
            reader,
        })
    }

    /// Asks `probe` until it succeeds. Fails if the child ends first, or takes too long.
    pub async fn until_ready<F>(&mut self, probe: impl Fn() -> F) -> Result<(), StartError>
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
        if self
            .alongside(timeout(START_LIMIT, probing))
            .await?
            .is_err()
        {
            return Err(StartError::NotReady {
                probe: format!("{last:#}"),
                cause: self.cause(),
            });
        }
        self.set_serving(true);
        Ok(())
    }

    /// Runs `work`, unless the child ends first.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = T>) -> Result<T, StartError> {
        let status = tokio::select! {
            done = work => return Ok(done),
            status = self.process.wait() => status.map_err(|error| StartError::Spawn(error.into()))?,
        };
        let _ = timeout(Duration::from_secs(1), self.reader.join_next()).await;
        Err(match status.code() {
            Some(code) => StartError::Exited {
                code,
                cause: self.cause(),
            },
            None => StartError::Signalled(status.signal().unwrap_or_default()),
        })
    }

    fn cause(&self) -> String {
        self.transcript.borrow().cause().into()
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
        if let Some(pid) = self
            .process
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            let _ = kill_process(pid, Signal::TERM);
        }
        if timeout(STOP_LIMIT, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
    }

    fn set_serving(&self, serving: bool) {
        self.transcript
            .send_modify(|transcript| transcript.serving = serving);
    }
}
