//! Running a program with a time limit.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::object::text::MAX_FILE_BYTES;

const TIME_LIMIT: Duration = Duration::from_secs(120);
const MAX_COMPLAINT: u64 = 1 << 20;

pub struct Ended {
    pub status: ExitStatus,
    pub output: Vec<u8>,
    complaint: Vec<u8>,
}

impl Ended {
    pub fn said(&self) -> String {
        let said = String::from_utf8_lossy(&self.complaint);
        if said.trim().is_empty() {
            format!("it ended with {}", self.status)
        } else {
            said.into_owned()
        }
    }
}

/// The error reads on from the program's name.
pub fn run(command: &mut Command, cancelled: &AtomicBool) -> Result<Ended, String> {
    run_within(TIME_LIMIT, command, cancelled)
}

fn run_within(
    limit: Duration,
    command: &mut Command,
    cancelled: &AtomicBool,
) -> Result<Ended, String> {
    let failed = |error: io::Error| format!("cannot be run: {error}");
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(failed)?;
    let (pid, start, pipes) = (
        Pid::from_child(&child),
        Instant::now(),
        (child.stdout.take(), child.stderr.take()),
    );
    std::thread::scope(|scope| {
        let output = scope.spawn(|| read_up_to(pipes.0, MAX_FILE_BYTES + 1));
        let complaint = scope.spawn(|| read_up_to(pipes.1, MAX_COMPLAINT));
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let running = || matches!(waitid(WaitId::Pid(pid), options), Ok(None));
        while running() && start.elapsed() < limit && !cancelled.load(Ordering::Relaxed) {
            std::thread::sleep(
                (start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            );
        }
        let stopped = running();
        // The whole group, or a helper such as git would keep the pipes open. Unreaped, the id is still its own.
        let _ = kill_process_group(pid, Signal::KILL);
        let status = child.wait().map_err(failed)?;
        let (output, complaint) = (
            output.join().unwrap_or_default(),
            complaint.join().unwrap_or_default(),
        );
        if stopped {
            Err(format!(
                "did not finish within {}, and was stopped",
                humantime::format_duration(limit)
            ))
        } else if output.len() as u64 > MAX_FILE_BYTES {
            Err(format!(
                "printed more than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            ))
        } else {
            Ok(Ended {
                status,
                output,
                complaint,
            })
        }
    })
}

/// Closing the pipe at the limit ends a program that would print for ever.
fn read_up_to(pipe: Option<impl Read>, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = pipe.map(|pipe| pipe.take(limit).read_to_end(&mut bytes));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_is_stopped_with_its_children() {
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 1000 & wait"]);
        let ended = run_within(
            Duration::from_millis(100),
            &mut command,
            &AtomicBool::new(false),
        );
        assert_eq!(
            ended.err().unwrap(),
            "did not finish within 100ms, and was stopped"
        );
    }
}
