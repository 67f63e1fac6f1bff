//! Running a program to its end. Everything here blocks.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// The most bytes to keep of what is only ever quoted in a message.
const MESSAGE_BYTES: u64 = 1 << 20;

pub struct RunLimits<'a> {
    pub time: Duration,
    pub stdout_bytes: u64,
    /// A flag that stops the program as if its time were up.
    pub cancelled: &'a AtomicBool,
}

/// A program that ended by itself, well or not.
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Ended {
    /// The program's standard error, or else how it ended.
    pub fn said(&self) -> String {
        let said = String::from_utf8_lossy(&self.stderr);
        if said.trim().is_empty() {
            format!("it ended with {}", self.status)
        } else {
            said.into_owned()
        }
    }
}

/// The text has no subject: put the program's name before it.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error("cannot be run: {0}")]
    Spawn(io::Error),
    #[error("did not finish within {}, and was stopped", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("printed more than the limit of {} MiB", *.0 >> 20)]
    TooMuchOutput(u64),
}

/// Runs a program to its end. However it ends, its process group is killed, so that no helper such as git outlives it.
pub fn run_to_end(command: &mut Command, limits: &RunLimits) -> Result<Ended, Unfinished> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command
        .process_group(0)
        .spawn()
        .map_err(Unfinished::Spawn)?;
    let printed = read_until_exit(&mut child, limits);
    // Until the child is reaped, no other group can have its id.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let status = child.wait().map_err(Unfinished::Spawn)?;
    let (stdout, stderr) = printed?;
    Ok(Ended {
        status,
        stdout,
        stderr,
    })
}

/// Reads the output until the program exits. It does not wait for the pipes to close, since a grandchild may keep them
/// open.
fn read_until_exit(
    child: &mut Child,
    limits: &RunLimits,
) -> Result<(Vec<u8>, Vec<u8>), Unfinished> {
    let start = Instant::now();
    let mut stdout = Capture::new(child.stdout.take(), limits.stdout_bytes + 1)?;
    let mut stderr = Capture::new(child.stderr.take(), MESSAGE_BYTES)?;
    let leave_unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    loop {
        let exit = waitid(WaitId::Pid(Pid::from_child(child)), leave_unreaped);
        stdout.read_available();
        stderr.read_available();
        if stdout.bytes.len() as u64 > limits.stdout_bytes {
            return Err(Unfinished::TooMuchOutput(limits.stdout_bytes));
        }
        if !matches!(exit, Ok(None)) {
            return Ok((stdout.bytes, stderr.bytes));
        }
        if start.elapsed() >= limits.time || limits.cancelled.load(Ordering::Relaxed) {
            return Err(Unfinished::TimedOut(limits.time));
        }
        let pause =
            (start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50));
        wait_for_output([&stdout, &stderr], pause);
    }
}

fn wait_for_output(captures: [&Capture; 2], limit: Duration) {
    let mut open: Vec<_> = captures
        .iter()
        .filter_map(|capture| capture.pipe.as_ref())
        .map(|pipe| PollFd::new(pipe, PollFlags::IN))
        .collect();
    let limit = Timespec::try_from(limit).unwrap_or_default();
    // After a signal the caller merely looks again sooner.
    let _ = poll(&mut open, Some(&limit));
}

/// What has come through one pipe.
struct Capture {
    /// The pipe. It is closed at the limit, which ends a program that would print for ever.
    pipe: Option<File>,
    bytes: Vec<u8>,
    limit: u64,
}

impl Capture {
    fn new(pipe: Option<impl Into<OwnedFd>>, limit: u64) -> Result<Self, Unfinished> {
        let pipe = pipe.map(|pipe| File::from(pipe.into()));
        if let Some(pipe) = &pipe {
            rustix::io::ioctl_fionbio(pipe, true)
                .map_err(|error| Unfinished::Spawn(error.into()))?;
        }
        Ok(Self {
            pipe,
            bytes: Vec::new(),
            limit,
        })
    }

    fn read_available(&mut self) {
        let Some(pipe) = &self.pipe else {
            return;
        };
        let room = self.limit - self.bytes.len() as u64;
        let read = pipe.take(room).read_to_end(&mut self.bytes);
        if !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.pipe = None;
        }
    }
}

/// Why [`output`] has none to give.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot run {program}: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error("{program} ended with exit status: {code}: {said}")]
    Exited {
        program: String,
        code: i32,
        said: String,
    },
    #[error("{program} ended with signal: {signal}")]
    Signalled { program: String, signal: i32 },
    #[error("{program} {cause}")]
    Stopped { program: String, cause: Unfinished },
}

/// Calls [`run_to_end`] for a program that has to succeed, and prints little and no secret.
pub fn output(command: &mut Command, time: Duration) -> Result<String, RunError> {
    let program = command.get_program().display().to_string();
    let limits = RunLimits {
        time,
        stdout_bytes: MESSAGE_BYTES,
        cancelled: &AtomicBool::new(false),
    };
    let ended = match run_to_end(command, &limits) {
        Ok(ended) => ended,
        Err(Unfinished::Spawn(cause)) => return Err(RunError::Spawn { program, cause }),
        Err(cause) => return Err(RunError::Stopped { program, cause }),
    };
    let stdout = String::from_utf8_lossy(&ended.stdout);
    let stderr = String::from_utf8_lossy(&ended.stderr);
    match ended.status.code() {
        Some(0) => Ok(stdout.into_owned()),
        Some(code) => Err(RunError::Exited {
            program,
            code,
            said: last_words(if stderr.is_empty() { &stdout } else { &stderr }),
        }),
        None => Err(RunError::Signalled {
            program,
            signal: ended.status.signal().unwrap_or_default(),
        }),
    }
}

/// The line before a Go stack trace, or else the last few.
fn last_words(said: &str) -> String {
    let lines: Vec<_> = said
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    let crash = lines
        .iter()
        .find(|line| line.starts_with("panic:") || line.starts_with("fatal error:"));
    match crash {
        Some(line) => (*line).into(),
        None => lines[lines.len().saturating_sub(4)..].join(" "),
    }
}

#[cfg(test)]
mod tests {
    use super::super::command::command;
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn shell(script: &str, limit: Duration) -> Result<String, RunError> {
        output(command("sh").args(["-c", script]), limit)
    }

    #[test]
    fn each_way_to_end_has_its_own_error() {
        assert_eq!(shell("echo done", LONG).unwrap(), "done\n");
        let panicked = shell(
            "printf 'log\\npanic: bad page\\na\\nb\\nc\\nd\\n' >&2; exit 2",
            LONG,
        );
        assert!(
            matches!(panicked, Err(RunError::Exited { code: 2, said, .. }) if said == "panic: bad page")
        );
        assert!(matches!(
            shell("kill -9 $$", LONG),
            Err(RunError::Signalled { signal: 9, .. })
        ));
        assert!(matches!(
            output(&mut command("/dev/null"), LONG),
            Err(RunError::Spawn { .. })
        ));
    }

    #[test]
    fn a_program_that_hangs_or_prints_for_ever_is_stopped() {
        let hung = shell("sleep 1000 & wait", Duration::from_millis(100));
        assert_eq!(
            hung.unwrap_err().to_string(),
            "sh did not finish within 100ms, and was stopped"
        );
        assert_eq!(
            shell("yes", LONG).unwrap_err().to_string(),
            "sh printed more than the limit of 1 MiB"
        );
    }

    #[test]
    fn output_is_whole_though_it_fills_the_pipe_and_a_grandchild_keeps_that_open() {
        let printed = shell("sleep 1000 & head -c 300000 /dev/zero", LONG);
        assert_eq!(printed.unwrap().len(), 300_000);
    }
}
