//! Runs restic on the site's repository.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use super::credentials::Credentials;
use super::gate::Gate;
use super::site::Site;
use crate::disk::{sync, write_atomic};
use crate::node::Programs;
use crate::programs::{self, Tool, Version};
use crate::supervise;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// restic itself would try for a quarter of an hour to reach a server.
const LONGEST_COMPLAINT: Duration = Duration::from_secs(30);
/// A prune says nothing while it rewrites data over a thin link.
const LONGEST_STALL: Duration = Duration::from_secs(6 * 3600);
/// This file is there while restic may hold a lock in the repository.
const RUNNING: &str = "running";

pub struct Restic<'a> {
    site: &'a Site,
    program: PathBuf,
    version: Option<Version>,
    /// Where root looks for programs. `None` with no node.
    programs: Option<Programs>,
    credentials: Credentials,
}

/// It is told the bytes that are done and all of them, if restic has said so, and can end the run.
pub type Watch<'a> = &'a mut dyn FnMut(Option<(u64, u64)>) -> anyhow::Result<()>;

/// restic ended by itself, and not well.
#[derive(Debug, thiserror::Error)]
#[error("restic: {said}")]
pub struct Failure {
    code: Option<i32>,
    said: String,
    pub printed: String,
}

/// Before 0.17 both of these have the exit code 1.
impl Failure {
    pub fn lacks_repository(&self) -> bool {
        let says = |words| self.said.contains(words);
        let is_absent = says("no such file") || says("not exist");
        self.code == Some(10) || (says("unable to open config file") && is_absent)
    }

    fn is_locked_out(&self) -> bool {
        self.code == Some(11) || self.said.contains("is already locked")
    }
}

/// One line of `--json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    message_type: String,
    #[serde(alias = "bytes_restored")]
    bytes_done: u64,
    total_bytes: u64,
    message: Option<String>,
}

impl<'a> Restic<'a> {
    /// Installs it if need be.
    pub fn open(site: &'a Site) -> anyhow::Result<Self> {
        let repository = Path::new(site.repository()?);
        if repository.is_absolute() {
            site.trust.check(repository)?;
        }
        let credentials = Credentials::read(site)?;
        let programs = (site.volumes.as_ref()).map(|_| Programs::new(&site.config, site.trust));
        let program = match &programs {
            Some(programs) => programs.tool(Tool::Restic)?,
            None => programs::find(&site.config, Tool::Restic)?,
        };
        Ok(Self {
            site,
            version: programs::version_of(Tool::Restic, &program)?,
            program,
            programs,
            credentials,
        })
    }

    /// Whether a restore keeps holes, and goes on with the files that an earlier one has left.
    pub fn resumes_restores(&self) -> bool {
        self.version >= Some(Version(0, 17, 0))
    }

    /// Takes no lock, so it works on a repository that is read-only, or that a dead box has left locked.
    pub fn read(&self, args: &[String], watch: Watch) -> anyhow::Result<String> {
        let mut command = supervise::command(&self.program);
        self.run(command.arg("--no-lock").args(args), watch)
    }

    pub fn write(&self, args: &[String], watch: Watch) -> anyhow::Result<String> {
        let run = |mut command: Command, watch: Watch| {
            self.run(command.args(args).current_dir(self.site.folder()), watch)
        };
        self.with_lock(run, watch)
    }

    /// Saves files of `folder`. restic starts while `prepare` runs, and reads none until that has returned. Each try
    /// calls it.
    pub fn back_up(
        &self,
        folder: &Path,
        args: &[String],
        prepare: &dyn Fn() -> anyhow::Result<()>,
        watch: Watch,
    ) -> anyhow::Result<String> {
        let run = |mut command: Command, watch: Watch| {
            let (gate, input) = Gate::new()?;
            let mut gate = Some(gate);
            command.args(["backup", Gate::OPTION]).args(args);
            self.run(command.stdin(input).current_dir(folder), &mut |bytes| {
                if let Some(gate) = gate.take() {
                    prepare()?;
                    gate.open();
                }
                watch(bytes)
            })
        };
        self.with_lock(run, watch)
    }

    /// Clears a stale lock that is in the way.
    fn with_lock(
        &self,
        run: impl Fn(Command, Watch) -> anyhow::Result<String>,
        watch: Watch,
    ) -> anyhow::Result<String> {
        let running = self.site.folder().join(RUNNING);
        let is_clear = !running.exists() || self.run(&mut self.unlock_after_kill()?, watch).is_ok();
        write_atomic(&running, b"")?;
        let restic = || supervise::command(&self.program);
        let mut outcome = run(restic(), watch);
        if failure(&outcome).is_some_and(Failure::is_locked_out) {
            self.run(restic().arg("unlock"), watch)?;
            outcome = run(restic(), watch);
        }
        let has_unlocked = outcome.is_ok() || failure(&outcome).is_some_and(|it| it.code.is_some());
        if is_clear && has_unlocked {
            fs::remove_file(running)?;
            sync(self.site.folder())?;
        }
        outcome
    }

    /// To see whether a lock's holder lives, restic sends it SIGHUP. After a reboot that id may be a database's, so root
    /// asks from where no other process can be seen.
    fn unlock_after_kill(&self) -> anyhow::Result<Command> {
        let mut command = supervise::command(&self.program);
        if let Some(programs) = &self.programs {
            command = programs.command("unshare")?;
            command.args(["--pid", "--kill-child"]).arg(&self.program);
        }
        command.arg("unlock");
        Ok(command)
    }

    /// Gives what it printed, without its reports of progress.
    fn run(&self, command: &mut Command, watch: Watch) -> anyhow::Result<String> {
        self.set_environment(command)?;
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).spawn();
        let mut child =
            Group(child.with_context(|| format!("cannot run {}", self.program.display()))?);
        // It would inherit the shield of the control plane or the node, and it can take much memory.
        let _ = fs::write(format!("/proc/{}/oom_score_adj", child.0.id()), "1000");
        let (sender, lines) = mpsc::channel();
        forward(child.0.stdout.take(), Line::Printed, sender.clone());
        forward(child.0.stderr.take(), Line::Said, sender);
        watch(None)?;
        let mut output = Output::new();
        loop {
            match lines.recv_timeout(LOOK_INTERVAL) {
                Ok(line) => output.take(line),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
            watch(output.bytes)?;
            if output.is_stuck() {
                let said = output.said.pop().unwrap_or_default();
                let said = self.credentials.secrets.masked(&said);
                bail!("restic gets no further: {said}");
            }
        }
        let status = child.0.wait()?;
        if status.success() {
            return Ok(output.printed);
        }
        let said = Some(self.last_words(&output)).filter(|said| !said.is_empty());
        Err(anyhow::Error::new(Failure {
            code: status.code(),
            said: said.unwrap_or(format!("it ended with {status}")),
            printed: output.printed,
        }))
    }

    /// A command in a shell does what the timer does, whatever that shell has set for restic.
    fn set_environment(&self, command: &mut Command) -> anyhow::Result<()> {
        let is_restics = |name: &OsString| name.as_encoded_bytes().starts_with(b"RESTIC_");
        for name in std::env::vars_os().map(|(name, _)| name).filter(is_restics) {
            command.env_remove(name);
        }
        if let Some(programs) = &self.programs {
            command.env("PATH", programs.path_variable());
        }
        let folder = self.site.folder();
        command.env("RESTIC_CACHE_DIR", folder.join("cache"));
        command.env("TMPDIR", folder);
        command.envs(self.credentials.variables.iter().cloned());
        command.env("RESTIC_REPOSITORY", self.site.repository()?);
        command.env_remove("RESTIC_REPOSITORY_FILE");
        command.env("RESTIC_PROGRESS_FPS", "4").env("TZ", "UTC");
        Ok(())
    }

    fn last_words(&self, output: &Output) -> String {
        self.credentials.secrets.masked(&output.said.join(" "))
    }
}

pub fn failure<T>(outcome: &anyhow::Result<T>) -> Option<&Failure> {
    outcome.as_ref().err()?.downcast_ref()
}

/// restic with its helpers, such as ssh. They are killed if this is dropped while it runs.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

enum Line {
    Printed(String),
    Said(String),
}

fn forward(
    pipe: Option<impl Read + Send + 'static>,
    kind: fn(String) -> Line,
    sender: mpsc::Sender<Line>,
) {
    std::thread::spawn(move || {
        let lines = pipe
            .into_iter()
            .flat_map(|it| BufReader::new(it).split(b'\n'));
        for line in lines.map_while(Result::ok) {
            let _ = sender.send(kind(String::from_utf8_lossy(&line).into()));
        }
    });
}

struct Output {
    printed: String,
    /// The last few lines of its standard error.
    said: Vec<String>,
    bytes: Option<(u64, u64)>,
    first_complaint: Option<Instant>,
    last_progress: Instant,
}

impl Output {
    fn new() -> Self {
        Self {
            printed: String::new(),
            said: Vec::new(),
            bytes: None,
            first_complaint: None,
            last_progress: Instant::now(),
        }
    }

    fn take(&mut self, line: Line) {
        let (Line::Printed(text) | Line::Said(text)) = &line;
        let message: Message = serde_json::from_str(text).unwrap_or_default();
        match line {
            Line::Printed(_) if message.message_type == "status" => {
                let bytes = Some((message.bytes_done, message.total_bytes));
                if std::mem::replace(&mut self.bytes, bytes) != bytes {
                    self.last_progress = Instant::now();
                }
            }
            Line::Printed(text) => self.printed.extend([&text, "\n"]),
            Line::Said(text) => {
                self.first_complaint.get_or_insert_with(Instant::now);
                let text = message.message.unwrap_or(text);
                let words: Vec<_> = text.split_whitespace().collect();
                self.said
                    .extend(Some(words.join(" ")).filter(|it| !it.is_empty()));
                self.said.drain(..self.said.len().saturating_sub(4));
            }
        }
    }

    fn is_stuck(&self) -> bool {
        let has_begun = self.bytes.is_some() || !self.printed.is_empty();
        let complaint = self.first_complaint.filter(|_| !has_begun);
        complaint.is_some_and(|since| since.elapsed() > LONGEST_COMPLAINT)
            || self.last_progress.elapsed() > LONGEST_STALL
    }
}
