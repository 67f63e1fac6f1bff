//! Freezes pods for a moment, in either version of cgroups. Everything here blocks.
//!
//! A pod is never left frozen. The *freezer* is this program under another name, in a process of its own. It thaws as
//! soon as its parent lets go, dies or falls silent. The parent thaws if the freezer dies. If both are killed, a note in
//! the run directory is left, and the node's process goes by that.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::disk::Format;
use crate::node::paths::in_run_dir;

const PROGRAM: &str = "trueup-freezer";
const NOTE: Format = Format {
    name: "frozen",
    version: 1,
};
const HEARTBEAT: Duration = Duration::from_millis(500);
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_FREEZE: Duration = Duration::from_secs(60);
const CUT_SHORT: &str = "the pods were thawed before the copy of their volume was whole, since a freeze ends after a minute, or after ten seconds with no progress";

/// Pods that are frozen until this is dropped.
pub struct Frozen {
    switches: Vec<PathBuf>,
    freezer: Child,
    last_beat: Instant,
}

impl Frozen {
    /// Each switch is a cgroup's `cgroup.freeze` or `freezer.state`.
    pub fn new(switches: Vec<PathBuf>) -> anyhow::Result<Self> {
        NOTE.write_json(&in_run_dir(NOTE.name), &switches)?;
        let mut command = Command::new("/proc/self/exe");
        // In a group of its own, it outlives Ctrl-C and runs on after Ctrl-Z.
        command.arg0(PROGRAM).args(&switches).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut frozen = Self {
            freezer: command.spawn().context("cannot start the freezer")?,
            switches,
            last_beat: Instant::now(),
        };
        let mut answer = frozen.freezer.stdout.take().context("it has no output")?;
        let is_frozen = is_readable(&answer, LONGEST_FREEZE) && answer.read_exact(&mut [0]).is_ok();
        ensure!(
            is_frozen,
            "the pods cannot be frozen: one waits for a device, or the kernel lacks the cgroup freezer"
        );
        Ok(frozen)
    }

    /// Call it often.
    pub fn hold(&mut self) -> anyhow::Result<()> {
        if let Some(input) = &mut self.freezer.stdin
            && self.last_beat.elapsed() >= HEARTBEAT
        {
            ensure!(input.write_all(b".").is_ok(), CUT_SHORT);
            self.last_beat = Instant::now();
        }
        Ok(())
    }

    /// Fails unless the pods have been frozen all along.
    pub fn thaw(self) -> anyhow::Result<()> {
        ensure!(self.switches.iter().all(|it| is_frozen(it)), CUT_SHORT);
        Ok(())
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = self.freezer.kill();
        let _ = self.freezer.wait();
        thaw_leftovers();
    }
}

/// The caller makes sure that no backup runs but its own.
pub fn thaw_leftovers() {
    let note = in_run_dir(NOTE.name);
    if let Ok(Some(switches)) = NOTE.read_json::<Vec<PathBuf>>(&note) {
        set_all(&switches, false);
        let _ = fs::remove_file(note);
    }
}

/// `None` unless this process was started as the freezer.
pub fn run_as_freezer() -> Option<ExitCode> {
    let mut args = env::args_os();
    args.next().filter(|name| name == PROGRAM)?;
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        // SAFETY: no handler is installed. It ends by itself within a minute, and must not end before it has thawed.
        #[expect(unsafe_code)]
        unsafe {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
    let switches: Vec<PathBuf> = args.map(Into::into).collect();
    let outcome = freeze_while_held(&switches);
    set_all(&switches, false);
    Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn freeze_while_held(switches: &[PathBuf]) -> io::Result<()> {
    let began = Instant::now();
    // Version 1 can stop halfway, and then has to be told again.
    while !switches.iter().all(|it| is_frozen(it)) {
        if began.elapsed() > LONGEST_SILENCE {
            return Err(io::ErrorKind::TimedOut.into());
        }
        set_all(switches, true);
        std::thread::sleep(Duration::from_millis(2));
    }
    io::stdout().write_all(b"frozen\n")?;
    loop {
        let left = LONGEST_FREEZE.saturating_sub(began.elapsed());
        if left.is_zero() || !is_readable(io::stdin(), left.min(LONGEST_SILENCE)) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        if rustix::io::read(io::stdin(), &mut [0_u8; 64])? == 0 {
            return Ok(());
        }
    }
}

/// The end of a pipe counts too.
fn is_readable(pipe: impl std::os::fd::AsFd, limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).unwrap_or_default();
    poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&limit)) == Ok(1)
}

fn is_version_2(switch: &Path) -> bool {
    switch.ends_with("cgroup.freeze")
}

fn set_all(switches: &[PathBuf], frozen: bool) {
    for switch in switches {
        let word = match (is_version_2(switch), frozen) {
            (true, true) => "1",
            (true, false) => "0",
            (false, true) => "FROZEN",
            (false, false) => "THAWED",
        };
        // Its pod may have ended. `is_frozen` tells whether it worked.
        let _ = fs::write(switch, word);
    }
}

/// A cgroup that is gone has no process that could write.
fn is_frozen(switch: &Path) -> bool {
    let (file, line) = match is_version_2(switch) {
        true => (switch.with_file_name("cgroup.events"), "frozen 1"),
        false => (switch.into(), "FROZEN"),
    };
    match fs::read_to_string(file) {
        Ok(state) => state.lines().any(|it| it == line),
        Err(_) => !switch.exists(),
    }
}
