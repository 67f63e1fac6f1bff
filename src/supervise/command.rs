//! How every child process is set up.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// With these a child would speak to systemd in the daemon's name.
pub const SYSTEMD_VARIABLES: [&str; 4] = [
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
    "JOURNAL_STREAM",
];

/// The child is killed when the thread that spawns it ends, so a killed daemon leaves none behind.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    for variable in SYSTEMD_VARIABLES {
        command.env_remove(variable);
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
