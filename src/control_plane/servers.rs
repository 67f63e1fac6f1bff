//! Chooses the server programs, going by the versions that wrote this node's data.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::config::Config;
use crate::disk::{Format, Layout, ReadError, create_private_dir};
use crate::programs::{Found, Need, Search, Tool, Version};

/// By program name.
pub type Versions = BTreeMap<String, Version>;
pub const WRITERS: Format = Format {
    name: "versions",
    version: 1,
};
/// Asking a server for its version takes a tenth of a second, so the answers are kept.
const ANSWERS: Format = Format {
    name: "program-versions",
    version: 1,
};

/// For each file: its size and change time, and its version.
type Answers = BTreeMap<PathBuf, ((u64, i64, i64), Version)>;

pub struct Servers {
    writers_file: PathBuf,
    answers_file: PathBuf,
    writers: Mutex<Versions>,
    answers: Mutex<Answers>,
}

impl Servers {
    pub fn open(layout: &Layout) -> anyhow::Result<Self> {
        let (writers_file, answers_file) = (
            layout.etcd_data().join(Layout::VERSIONS),
            layout.root().join("program-versions"),
        );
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
        })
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
        let plane = &config.control_plane;
        let wanted = [
            (Tool::Etcd, plane.etcd.servers.is_empty()),
            (Tool::Apiserver, true),
            (Tool::ControllerManager, plane.controller_manager.enabled),
            (Tool::Scheduler, plane.scheduler.enabled),
        ];
        let tools = wanted
            .into_iter()
            .filter_map(|(tool, wanted)| wanted.then_some(tool));
        // Ask the likely ones all at once.
        std::thread::scope(|scope| {
            for path in tools
                .clone()
                .filter_map(|tool| Search::of(config).candidates(tool.name()).next())
            {
                scope.spawn(move || self.version_of(&path));
            }
        });
        tools
            .map(|tool| Ok((tool, self.find(config, tool)?.path)))
            .collect()
    }

    pub fn find(&self, config: &Config, tool: Tool) -> anyhow::Result<Found> {
        let need = match tool {
            Tool::ControllerManager | Tool::Scheduler => {
                Need::Apiserver(self.find(config, Tool::Apiserver)?.version)
            }
            _ => locked(&self.writers)
                .get(tool.name())
                .copied()
                .map_or(Need::Any, Need::DataOf),
        };
        Search::of(config).fitting(tool, need, |path| self.version_of(path))
    }

    pub fn record(&self, tool: Tool, version: Version) -> anyhow::Result<()> {
        let mut writers = locked(&self.writers);
        if writers.insert(tool.name().into(), version) != Some(version)
            || !self.writers_file.exists()
        {
            self.writers_file
                .parent()
                .map_or(Ok(()), create_private_dir)?;
            WRITERS.write_json(&self.writers_file, &*writers)?;
        }
        Ok(())
    }

    fn version_of(&self, program: &Path) -> anyhow::Result<Version> {
        let file = program.metadata()?;
        let stamp = (file.len(), file.ctime(), file.ctime_nsec());
        if let Some(&(_, version)) = locked(&self.answers)
            .get(program)
            .filter(|known| known.0 == stamp)
        {
            return Ok(version);
        }
        let version = Version::of(program)?;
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
