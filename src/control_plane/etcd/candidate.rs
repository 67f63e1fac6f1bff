//! A data directory in the making. etcd's own is only ever replaced whole, by one that has been seen to
//! work, and the old one is kept.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tokio::time::error::Elapsed;

use super::files::{self, DATABASE, LOG};
use super::room;
use super::server::{self, EtcdStartError, MEMBER, PEER_URL, RunningEtcd, blames_the_machine};
use crate::config::Config;
use crate::disk::{Layout, create_private_dir, hand_over, sync};
use crate::panics::blocking;
use crate::programs::{FoundProgram, Search, Tool, Version};
use crate::supervise::StartError;
use crate::supervise::{self, RunError};

/// The time for a restore, which is long enough to copy a full database on a slow card.
const RESTORE_LIMIT: Duration = Duration::from_secs(600);

/// Why a candidate could not be made or run.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// etcd or its restorer read the data, and gave up.
    #[error("{0:#}")]
    Refused(anyhow::Error),
    /// The machine was slow, or short of disk or memory, or lacks a program. The data may be good.
    #[error("{0:#}")]
    Undecided(anyhow::Error),
}

impl From<anyhow::Error> for Rejection {
    fn from(error: anyhow::Error) -> Self {
        Self::Undecided(error)
    }
}

impl From<EtcdStartError> for Rejection {
    fn from(failure: EtcdStartError) -> Self {
        match failure {
            EtcdStartError::Process(StartError::Exited { .. }) if failure.may_be_damage() => {
                Self::Refused(failure.into())
            }
            _ => Self::Undecided(failure.into()),
        }
    }
}

impl From<RunError> for Rejection {
    fn from(error: RunError) -> Self {
        match &error {
            RunError::Exited { said, .. } if !blames_the_machine(said) => {
                Self::Refused(error.into())
            }
            _ => Self::Undecided(error.into()),
        }
    }
}

/// The folder of a candidate for etcd's data. There is one at a time. It stays on the disk until it is adopted or
/// [cleared](Self::clear).
pub struct CandidateDir {
    layout: Layout,
    path: PathBuf,
}

impl CandidateDir {
    /// An empty one, in place of the last.
    pub async fn new(layout: &Layout) -> Self {
        Self::clear(layout).await;
        Self {
            layout: layout.clone(),
            path: candidate_folder(layout),
        }
    }

    pub async fn clear(layout: &Layout) {
        for folder in [candidate_folder(layout), trial_folder(layout)] {
            let _ = blocking(move || fs::remove_dir_all(folder)).await;
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fills it from a snapshot or a database. Call it first: the restorer wants to create the directory.
    pub async fn load(
        &self,
        config: &Config,
        etcd: &FoundProgram,
        database: &Path,
    ) -> Result<(), Rejection> {
        let mut restore = supervise::command(restorer(config, etcd).await?);
        restore.env("ETCDCTL_API", "3");
        restore
            .args(["snapshot", "restore"])
            .arg(database)
            .arg("--data-dir")
            .arg(&self.path);
        restore.args(["--name", MEMBER, "--initial-advertise-peer-urls", PEER_URL]);
        restore
            .arg("--initial-cluster")
            .arg(format!("{MEMBER}={PEER_URL}"));
        // A snapshot ends in a checksum, and a live database does not.
        if database.ends_with(DATABASE) {
            restore.arg("--skip-hash-check");
        }
        blocking(move || supervise::output(&mut restore, RESTORE_LIMIT)).await?;
        Ok(())
    }

    /// Fills it with the present log alone, which etcd replays into a new database.
    pub async fn copy_log(&self) -> anyhow::Result<()> {
        let data = self.layout.etcd_data();
        let log = self.path.join(LOG);
        let copy = move || -> io::Result<()> {
            create_private_dir(&log)?;
            for file in files::log_files(&data)? {
                fs::copy(&file, log.join(file.file_name().unwrap_or_default()))?;
            }
            Ok(())
        };
        blocking(copy).await.context("cannot copy etcd's log")
    }

    /// Fills it with all of etcd's present files.
    pub async fn copy_all(&self) -> anyhow::Result<()> {
        let [from, to] = [&self.layout.etcd_data(), &self.path].map(|data| data.join("member"));
        blocking(move || room::copy_without_zeros(&from, &to))
            .await
            .context("cannot copy etcd's data")
    }

    /// Runs etcd on it, with sockets that no apiserver finds.
    pub async fn start(
        &self,
        config: &Config,
        etcd: &FoundProgram,
    ) -> Result<RunningEtcd, Rejection> {
        let path = self.path.clone();
        blocking(move || create_private_dir(&path))
            .await
            .map_err(anyhow::Error::from)?;
        Ok(server::start(config, etcd, &self.path, &trial_folder(&self.layout)).await?)
    }

    /// Runs etcd on it, has that read every page, and gives its revision.
    pub async fn prove(&self, config: &Config, etcd: &FoundProgram) -> Result<u64, Rejection> {
        let RunningEtcd {
            mut child,
            client,
            revision,
        } = self.start(config, etcd).await?;
        let read = server::outcome_of(&mut child, client.defragment()).await;
        child.stop().await;
        match read.map_err(EtcdStartError::from)? {
            Ok(()) => Ok(revision),
            Err(error) if error.is::<Elapsed>() || blames_the_machine(&error.to_string()) => {
                Err(Rejection::Undecided(error))
            }
            Err(error) => Err(Rejection::Refused(error)),
        }
    }

    /// Puts it in place in one step, and moves the old directory, if there is one, to `kept`. Blocks.
    pub fn adopt(self, kept: &Path) -> anyhow::Result<()> {
        let data = self.layout.etcd_data();
        self.swap_with(&data, kept)
            .with_context(|| format!("cannot replace {}", data.display()))
    }

    fn swap_with(&self, data: &Path, kept: &Path) -> io::Result<()> {
        let root = self.layout.root();
        hand_over(&self.path, &root.metadata()?)?;
        if data.exists() {
            room::release_unused_log(data);
            fs::rename(&self.path, kept)?;
            let exchanged = renameat_with(CWD, kept, CWD, data, RenameFlags::EXCHANGE);
            // Not every file system can exchange.
            if exchanged.is_err() {
                fs::rename(kept, &self.path)?;
                fs::rename(data, kept)?;
                fs::rename(&self.path, data)?;
            }
        } else {
            fs::rename(&self.path, data)?;
        }
        sync(root)
    }
}

/// The program that makes a data directory out of a database file.
async fn restorer(config: &Config, etcd: &FoundProgram) -> anyhow::Result<PathBuf> {
    let search = Search::of(config);
    let etcd = etcd.clone();
    blocking(move || {
        let name = if etcd.version < Version(3, 6, 0) {
            "etcdctl"
        } else {
            "etcdutl"
        };
        let beside = Some(etcd.path.with_file_name(name)).filter(|path| path.is_file());
        match beside.or_else(|| search.candidates(name).next()) {
            Some(found) => Ok(found),
            None if name == Tool::Etcdctl.name() => search.any(Tool::Etcdctl),
            None => anyhow::bail!(
                "{name} was not found; put it beside {}",
                etcd.path.display()
            ),
        }
    })
    .await
}

fn candidate_folder(layout: &Layout) -> PathBuf {
    layout.root().join(".etcd.candidate")
}

/// The working directory of an etcd that runs on the candidate.
fn trial_folder(layout: &Layout) -> PathBuf {
    layout.run().join("trial")
}
