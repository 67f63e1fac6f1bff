//! A process in the background, which ends with its owner and never outlives the tests.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::{io, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, set_parent_process_death_signal};

use super::eventually;

pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts any program without waiting for it. Both its streams are appended to `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        Self {
            child: spawn_tied(command).expect("the program starts"),
            log: log.into(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn wait(mut self) -> ExitStatus {
        eventually("the process ends", || self.child.try_wait().unwrap())
    }

    /// Sends SIGTERM and asserts a clean stop.
    #[track_caller]
    pub fn stop(self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "the daemon stopped with {status}");
    }

    /// `kill -9`, as dropping it does.
    pub fn kill(self) {}

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The process of a program that the daemon supervises, such as `etcd` or `kube-apiserver`.
    pub fn child_pid(&self, program: &str) -> Option<u32> {
        let is_it = |pid: &u32| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            let parent = stat
                .rsplit(") ")
                .next()
                .and_then(|fields| fields.split(' ').nth(1));
            let line = || fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            parent == Some(&self.pid().to_string())
                && line()
                    .split('\0')
                    .next()
                    .is_some_and(|path| Path::new(path).ends_with(program))
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .find(is_it)
    }

    /// Signals a supervised program once it runs, and returns its process id.
    #[track_caller]
    pub fn signal_child(&self, program: &str, signal: Signal) -> u32 {
        eventually(&format!("{program} runs"), || {
            let pid = self.child_pid(program)?;
            kill_process(Pid::from_raw(pid as i32)?, signal)
                .ok()
                .map(|()| pid)
        })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The parent-death signal fires when the spawning thread ends, so one thread that never does spawns all.
#[allow(unsafe_code)]
fn spawn_tied(mut command: Command) -> io::Result<Child> {
    type Order = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        thread::spawn(|| {
            for (mut command, reply) in orders {
                reply.send(command.spawn()).ok();
            }
        });
        sender
    });
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let (reply, spawned) = mpsc::channel();
    SPAWNER.send((command, reply)).unwrap();
    spawned.recv().unwrap()
}
