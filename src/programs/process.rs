//! Starting other programs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process_group, set_parent_process_death_signal,
};

use super::catalog::go_architecture;

/// The child is killed when the thread that spawns it ends, so a killed daemon leaves none behind.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    for systemd_variable in [
        "NOTIFY_SOCKET",
        "WATCHDOG_USEC",
        "WATCHDOG_PID",
        "JOURNAL_STREAM",
    ] {
        command.env_remove(systemd_variable);
    }
    let parent = getpid();
    let die_with_parent = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died just before that.
        if getppid() == Some(parent) {
            Ok(())
        } else {
            Err(rustix::io::Errno::SRCH.into())
        }
    };
    // SAFETY: between fork and exec the hook makes two system calls, and neither allocates nor locks.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(die_with_parent);
    }
    command
}

/// A [`command`] for etcd or a Kubernetes server.
pub fn server(program: &Path) -> Command {
    let mut command = command(program);
    // etcd refuses to start if a variable stands for a flag that it was given.
    for (variable, _) in std::env::vars_os() {
        if variable.as_encoded_bytes().starts_with(b"ETCD_") {
            command.env_remove(variable);
        }
    }
    // Without this, etcd 3.4 on arm64 does not even print its version. Where it is not needed it is ignored.
    command.env("ETCD_UNSUPPORTED_ARCH", go_architecture());
    command
}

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
    #[error("{program} did not finish within {}, and was stopped", humantime::format_duration(*limit))]
    TimedOut { program: String, limit: Duration },
}

/// Runs to the end, or for `limit`, and gives what it printed.
pub fn output(command: &mut Command, limit: Duration) -> Result<String, RunError> {
    let program = command.get_program().display().to_string();
    let (status, stdout, stderr) = match capture(command, limit) {
        Ok(Some(ended)) => ended,
        Ok(None) => return Err(RunError::TimedOut { program, limit }),
        Err(cause) => return Err(RunError::Spawn { program, cause }),
    };
    match status.code() {
        Some(0) => Ok(stdout),
        Some(code) => {
            let said = last_words(if stderr.is_empty() { &stdout } else { &stderr });
            Err(RunError::Exited {
                program,
                code,
                said,
            })
        }
        None => Err(RunError::Signalled {
            program,
            signal: status.signal().unwrap_or_default(),
        }),
    }
}

/// Into files in memory and not pipes, which a grandchild could keep open.
fn capture(
    command: &mut Command,
    limit: Duration,
) -> io::Result<Option<(ExitStatus, String, String)>> {
    let stdout = File::from(memfd_create("stdout", MemfdFlags::CLOEXEC)?);
    let stderr = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
    let mut child = command
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .process_group(0)
        .spawn()?;
    let Some(status) = wait_within(&mut child, limit)? else {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        return Ok(None);
    };
    Ok(Some((status, text_of(stdout)?, text_of(stderr)?)))
}

fn wait_within(child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || start.elapsed() >= limit {
            return Ok(status);
        }
        std::thread::sleep(
            (start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The line before a Go stack trace, or else the last few.
fn last_words(said: &str) -> String {
    let lines: Vec<_> = said
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    match lines
        .iter()
        .find(|line| line.starts_with("panic:") || line.starts_with("fatal error:"))
    {
        Some(line) => (*line).into(),
        None => lines[lines.len().saturating_sub(4)..].join(" "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, limit: Duration) -> Result<String, RunError> {
        output(command("sh").args(["-c", script]), limit)
    }

    #[test]
    fn each_way_to_end_has_its_own_error() {
        let long = Duration::from_secs(60);
        assert_eq!(shell("echo done", long).unwrap(), "done\n");
        let panicked = shell(
            "printf 'log\\npanic: bad page\\na\\nb\\nc\\nd\\n' >&2; exit 2",
            long,
        );
        assert!(
            matches!(panicked, Err(RunError::Exited { code: 2, said, .. }) if said == "panic: bad page")
        );
        assert!(matches!(
            shell("kill -9 $$", long),
            Err(RunError::Signalled { signal: 9, .. })
        ));
        assert!(matches!(
            output(&mut command("/dev/null"), long),
            Err(RunError::Spawn { .. })
        ));
        let hung = shell("sleep 1000 & wait", Duration::from_millis(100));
        assert!(matches!(hung, Err(RunError::TimedOut { .. })));
    }
}
