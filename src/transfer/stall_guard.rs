//! Runs a program for as long as it makes progress, which shows as growth of the folder that it writes to.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::failure::Failure;
use super::progress::{LOOK_EVERY, Progress};
use crate::disk::size_of;
use crate::supervise::{self, Ended, RunLimits};

const MOST_PRINTED: u64 = 16 << 20;

/// Stops the transfers that have a clone of it.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.is_cancelled() {
            return Err(Failure::transient("it was stopped"));
        }
        Ok(())
    }
}

/// A command with no environment but the search path, the proxies and the trusted certificates.
pub fn network_command(program: &str) -> Command {
    let is_passed = |name: &str| {
        name == "PATH" || name.starts_with("SSL_CERT_") || name.to_uppercase().ends_with("_PROXY")
    };
    let passed = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed));
    let mut command = supervise::command(program);
    command.env_clear().env("LC_ALL", "C");
    // git reads this one in lower case only.
    if let Some(proxy) = std::env::var_os("HTTP_PROXY") {
        command.env("http_proxy", proxy);
    }
    command.envs(passed);
    command
}

pub struct StallGuard<'a> {
    pub folder: &'a Path,
    /// How much the folder may grow.
    pub budget: Budget<'a>,
    pub cancellation: &'a Cancellation,
}

impl StallGuard<'_> {
    /// A program that ends by itself, well or not, is no failure.
    pub fn run(&self, command: &mut Command) -> Result<Ended, Failure> {
        let stop = AtomicBool::new(false);
        let limits = RunLimits {
            time: Duration::MAX,
            stdout_bytes: MOST_PRINTED,
            cancelled: &stop,
        };
        let size_before = size_of(self.folder);
        let most = self.budget.most(0)?;
        // A fast link fills a disk between two looks, so the kernel stops the write that goes too far.
        supervise::limit_file_size(command, most + 1);
        let (running, ended) = mpsc::channel::<()>();
        let outcome = std::thread::scope(|scope| {
            let stop = &stop;
            let guard = scope.spawn(move || {
                let verdict = self.guard(size_before, &ended);
                stop.store(true, Ordering::Relaxed);
                verdict
            });
            let outcome = supervise::run_to_end(command, &limits);
            drop(running);
            guard.join().unwrap_or_else(|_| crate::panics::pass_on())?;
            outcome.map_err(|cause| not_run(command.get_program(), cause))
        });
        match size_of(self.folder).saturating_sub(size_before) {
            grown if grown > most => Err(self.budget.refusal(grown)),
            _ => outcome,
        }
    }

    /// Returns once the program has ended, or must be stopped.
    fn guard(&self, size_before: u64, ended: &mpsc::Receiver<()>) -> Result<(), Failure> {
        let mut progress = Progress::new(size_before, Instant::now());
        while ended.recv_timeout(LOOK_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
            self.cancellation.check()?;
            let size = size_of(self.folder);
            let grown = size.saturating_sub(size_before);
            if grown > self.budget.most(grown)? {
                return Err(self.budget.refusal(grown));
            }
            progress.observe(size, Instant::now())?;
        }
        Ok(())
    }
}

fn not_run(program: &OsStr, cause: supervise::Unfinished) -> Failure {
    let remedy = match &cause {
        supervise::Unfinished::Spawn(error) if error.kind() == std::io::ErrorKind::NotFound => {
            "; install it"
        }
        _ => "",
    };
    Failure::transient(format!("{} {cause}{remedy}", program.display()))
}
