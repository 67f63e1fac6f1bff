//! How every child process is set up.

use std::ffi::OsStr;
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::process::{
    Resource, Rlimit, Signal, getpid, getppid, getrlimit, set_parent_process_death_signal,
    setrlimit,
};
use rustix::thread::set_current_timer_slack;

/// The variables with which a child would speak to systemd in the daemon's name.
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
    if crate::host::gave_up_root() {
        // Root's folders are closed to the child, and one that it starts in would be open.
        command.current_dir("/").env_remove("HOME");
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

/// The child becomes this user for good, and has no terminal into which it could type for root.
pub fn run_as(command: &mut Command, uid: u32, gid: u32) {
    let detach = || {
        rustix::thread::set_no_new_privs(true)?;
        leave_terminal();
        Ok(())
    };
    command.uid(uid).gid(gid);
    // SAFETY: between fork and exec the hook makes four system calls, and neither allocates nor locks.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(detach);
    }
}

/// Neither this process nor its children can type into the terminal any more. It starts no new session, which the
/// leader of a process group cannot do.
pub(super) fn leave_terminal() {
    if let Ok(terminal) = rustix::fs::open(c"/dev/tty", OFlags::RDWR, Mode::empty()) {
        // SAFETY: the descriptor is open, and this request takes no argument.
        #[expect(unsafe_code)]
        unsafe {
            libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY);
        }
    }
}

/// The kernel ends the child, or a child of its own, that would make a file larger than this.
pub fn limit_file_size(command: &mut Command, bytes: u64) {
    let set = |resource, most: u64| {
        let most = getrlimit(resource)
            .current
            .map_or(most, |inherited| inherited.min(most));
        let limit = Rlimit {
            current: Some(most),
            maximum: Some(most),
        };
        setrlimit(resource, limit)
    };
    let limit = move || {
        set(Resource::Fsize, bytes)?;
        // That end would dump core, on the disk that is to be spared.
        Ok(set(Resource::Core, 0)?)
    };
    // SAFETY: between fork and exec the hook makes four system calls, and neither allocates nor locks.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(limit);
    }
}

/// Lets the kernel end the child's timers up to 20 ms late, and so several with one wake-up. Its children inherit that.
pub(super) fn slacken_timers(command: &mut Command) {
    let nanoseconds = NonZeroU64::new(20_000_000);
    // SAFETY: between fork and exec the hook makes one system call, and neither allocates nor locks.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(move || Ok(set_current_timer_slack(nanoseconds)?));
    }
}
