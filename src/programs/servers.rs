//! Chooses the server programs, going by the versions that wrote this node's data.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context;

use super::catalog::Tool;
use super::search::{FoundProgram, Search, VersionNeed};
use super::version::Version;
use crate::config::Config;
use crate::disk::{Format, Layout, ReadError, create_private_dir};

/// Versions by program name.
pub type Versions = BTreeMap<String, Version>;
pub const WRITERS: Format = Format {
    name: "versions",
    version: 1,
};
/// The file with the servers' versions. Asking a server for its version takes a tenth of a second, so the answers are
/// kept.
const ANSWERS: Format = Format {
    name: "program-versions",
    version: 1,
};

/// A file's size and change time, in seconds and nanoseconds.
type FileStamp = (u64, i64, i64);
type Answers = BTreeMap<PathBuf, (FileStamp, Version)>;

/// Installs whichever of the servers that `config` needs are missing, or have a weakness.
pub fn install_servers(config: &Config) -> anyhow::Result<Vec<(Tool, PathBuf)>> {
    let programs = ServerPrograms::open(&Layout::new(&config.state_dir))?;
    if config.control_plane.etcd.servers.is_empty() {
        let sound = programs.find_sound(config, Tool::Etcd);
        sound.context("there is no etcd that keeps every write through a power cut")?;
    }
    programs.require(config)
}

/// The servers' programs. Its methods block. A *writer* is the version of a server that last ran on this node's data.
pub struct ServerPrograms {
    writers_file: PathBuf,
    answers_file: PathBuf,
    writers: Mutex<Versions>,
    answers: Mutex<Answers>,
    /// The version that the Kubernetes servers are to behave as, if it is not their own.
    emulated: Option<Version>,
}

impl ServerPrograms {
    pub fn open(layout: &Layout) -> anyhow::Result<Self> {
        let writers_file = layout.etcd_data().join(Layout::VERSIONS);
        let answers_file = layout.root().join(ANSWERS.name);
        let writers = WRITERS
            .read_json(&writers_file)
            .or_else(ReadError::or_rebuild)?
            .unwrap_or_default();
        let answers = ANSWERS
            .read_json(&answers_file)
            .or_else(ReadError::or_rebuild)?
            .unwrap_or_default();
        Ok(Self {
            writers_file,
            answers_file,
            writers: Mutex::new(writers),
            answers: Mutex::new(answers),
            emulated: None,
        })
    }

    pub fn emulating(self, emulated: Option<Version>) -> Self {
        Self { emulated, ..self }
    }

    pub fn emulated(&self) -> Option<Version> {
        self.emulated
    }

    pub fn writers(&self) -> Versions {
        locked(&self.writers).clone()
    }

    /// An apiserver that emulates a version stores nothing that this version could not read.
    pub fn as_writer(&self, tool: Tool, version: Version) -> Version {
        let emulated = self.emulated.filter(|_| tool == Tool::Apiserver);
        emulated.unwrap_or(version)
    }

    /// The same, for data that other versions wrote.
    pub fn for_data_of(self, writers: Versions) -> Self {
        Self {
            writers: Mutex::new(writers),
            ..self
        }
    }

    /// Every server that `config` turns on.
    pub fn require(&self, config: &Config) -> anyhow::Result<Vec<(Tool, PathBuf)>> {
        let is_server = |tool: &Tool| tool.serves(config) && !tool.is_for_root();
        let tools: Vec<Tool> = Tool::all().filter(is_server).collect();
        // Ask the likely copies for their versions all at once; `find` then has the answers.
        let search = Search::of(config);
        std::thread::scope(|scope| {
            for &tool in &tools {
                if let Some(path) = search.candidates(tool.name()).next() {
                    scope.spawn(move || self.version_of(tool, &path));
                }
            }
        });
        tools
            .into_iter()
            .map(|tool| Ok((tool, self.find(config, tool)?.path)))
            .collect()
    }

    pub fn find(&self, config: &Config, tool: Tool) -> anyhow::Result<FoundProgram> {
        let need = self.need(config, tool)?;
        Search::of(config).fitting(tool, need, |path| self.version_of(tool, path))
    }

    /// Installs a copy rather than take one with a weakness. From then on [`Self::find`] gives that copy too.
    pub fn find_sound(&self, config: &Config, tool: Tool) -> anyhow::Result<FoundProgram> {
        let need = self.need(config, tool)?;
        Search::of(config).sound(tool, need, |path| self.version_of(tool, path))
    }

    fn need(&self, config: &Config, tool: Tool) -> anyhow::Result<VersionNeed> {
        Ok(match tool {
            Tool::ControllerManager | Tool::Scheduler => {
                VersionNeed::Apiserver(self.find(config, Tool::Apiserver)?.version)
            }
            _ => match locked(&self.writers).get(tool.name()) {
                Some(&writer) => VersionNeed::DataOf(writer),
                None => VersionNeed::Any,
            },
        })
    }

    /// Makes `version` the writer.
    pub fn record(&self, tool: Tool, version: Version) -> anyhow::Result<()> {
        let mut next = self.writers();
        next.insert(tool.name().into(), self.as_writer(tool, version));
        self.record_all(&next)
    }

    pub fn record_all(&self, next: &Versions) -> anyhow::Result<()> {
        let mut writers = locked(&self.writers);
        let earlier = std::mem::replace(&mut *writers, next.clone());
        if earlier == *next && self.writers_file.exists() {
            return Ok(());
        }
        if let Some(folder) = self.writers_file.parent() {
            create_private_dir(folder)?;
        }
        Ok(WRITERS.write_json(&self.writers_file, &*writers)?)
    }

    fn version_of(&self, tool: Tool, program: &Path) -> anyhow::Result<Version> {
        let file = program.metadata()?;
        let stamp = (file.len(), file.ctime(), file.ctime_nsec());
        let known = locked(&self.answers).get(program).copied();
        if let Some((known_stamp, version)) = known
            && known_stamp == stamp
        {
            return Ok(version);
        }
        let version = tool.ask_version(program)?;
        let mut answers = locked(&self.answers);
        answers.insert(program.into(), (stamp, version));
        if let Err(error) = ANSWERS.write_json(&self.answers_file, &*answers) {
            tracing::debug!("cannot write {}: {error}", self.answers_file.display());
        }
        Ok(version)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
