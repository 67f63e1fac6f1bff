//! Keeps a process running, as a unit with `Restart=always` does.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The packaged units wait five seconds.
const RESTART_DELAY: Duration = Duration::from_secs(1);

pub struct Unit {
    is_wanted: Arc<AtomicBool>,
    restarter: JoinHandle<()>,
}

impl Unit {
    /// The command must run on a test host, so that it ends when the host does.
    pub fn start(mut command: Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null());
        command.stdout(log.try_clone().unwrap());
        command.stderr(log);
        let is_wanted = Arc::new(AtomicBool::new(true));
        let is_still_wanted = is_wanted.clone();
        let restarter = thread::spawn(move || {
            while is_still_wanted.load(Ordering::SeqCst) {
                command.status().unwrap();
                thread::park_timeout(RESTART_DELAY);
            }
        });
        Self {
            is_wanted,
            restarter,
        }
    }

    /// The process runs on, but is not started again.
    pub fn stop_restarting(&self) {
        self.is_wanted.store(false, Ordering::SeqCst);
        self.restarter.thread().unpark();
    }

    pub fn has_ended(&self) -> bool {
        self.restarter.is_finished()
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        self.stop_restarting();
    }
}
