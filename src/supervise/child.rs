//! One server process, from its spawn to its end.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::transcript::Transcript;

/// How long a dead child's last lines may take to arrive. A grandchild may keep the pipe open.
const LAST_LINES_LIMIT: Duration = Duration::from_secs(1);

/// A function that gets each line that a child prints, which may quote a Secret.
pub type LineHandler = Box<dyn Fn(&str) + Send + Sync>;

/// A child process, which is killed when dropped, and when the daemon dies.
pub struct Child {
    process: tokio::process::Child,
    transcript: watch::Sender<Transcript>,
    /// The task that reads its output, or `None` once it has been waited for.
    reader: Option<AbortOnDropHandle<()>>,
    stop_limit: Duration,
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
    #[error("it was not ready after {} ({probe}): {cause}", humantime::format_duration(*limit))]
    NotReady {
        limit: Duration,
        probe: String,
        cause: String,
    },
    /// It could not be run, or waited for.
    #[error("{0:#}")]
    Spawn(anyhow::Error),
}

impl Child {
    pub(super) fn spawn(
        mut command: Command,
        transcript: Transcript,
        on_line: Option<LineHandler>,
        stop_limit: Duration,
    ) -> anyhow::Result<Self> {
        let program = command.get_program().display().to_string();
        let (output, input) = std::io::pipe()?;
        // In a group of its own, Ctrl-C does not stop it out of turn.
        command
            .process_group(0)
            .stdout(input.try_clone()?)
            .stderr(input);
        let process = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let transcript = watch::Sender::new(transcript);
        let reader = tokio::spawn(read_lines(output, transcript.clone(), on_line));
        Ok(Self {
            process,
            transcript,
            reader: Some(AbortOnDropHandle::new(reader)),
            stop_limit,
        })
    }

    /// Runs `work`, unless the child ends first.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = T>) -> Result<T, StartError> {
        let status = tokio::select! {
            done = work => return Ok(done),
            status = self.process.wait() => status.map_err(|error| StartError::Spawn(error.into()))?,
        };
        if let Some(reader) = self.reader.take() {
            let _ = timeout(LAST_LINES_LIMIT, reader).await;
        }
        Err(match status.code() {
            Some(code) => StartError::Exited {
                code,
                cause: self.cause(),
            },
            None => StartError::Signalled(status.signal().unwrap_or_default()),
        })
    }

    /// Sends SIGTERM, and SIGKILL once the stop limit has passed.
    pub async fn stop(mut self) {
        self.transcript.send_modify(Transcript::hide_errors);
        if let Some(pid) = self.pid() {
            let _ = kill_process(pid, Signal::TERM);
        }
        let ended = timeout(self.stop_limit, self.process.wait()).await;
        if ended.is_err() {
            let _ = self.process.kill().await;
        }
    }

    pub(super) fn show_errors(&self) {
        self.transcript.send_modify(Transcript::show_errors);
    }

    pub(super) fn cause(&self) -> String {
        self.transcript.borrow().cause().into()
    }

    /// The process id, or `None` once it has been reaped.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id()?.try_into().ok()?)
    }
}

async fn read_lines(
    output: pipe::Receiver,
    transcript: watch::Sender<Transcript>,
    on_line: Option<LineHandler>,
) {
    let mut lines = BufReader::new(output).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        if let Some(on_line) = &on_line {
            on_line(&line);
        }
        transcript.send_modify(|transcript| transcript.add(&line));
    }
}
