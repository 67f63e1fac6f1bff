//! The places from which etcd's data can be had again.

use std::path::PathBuf;
use std::{fmt, io};

use super::candidate::{CandidateDir, Rejection};
use super::files::{self, DATABASE, LogStart};
use super::room;
use crate::config::Config;
use crate::disk::Layout;
use crate::panics::blocking;
use crate::programs::FoundProgram;

/// Where etcd's data can come from. At equal revisions the later one is the better: the log has checksums, and the
/// database has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataSource {
    PreviousSnapshot,
    Snapshot,
    Database,
    Log,
}

impl DataSource {
    /// The file that the restorer is given. The log needs no restorer.
    pub fn file(self, layout: &Layout) -> Option<PathBuf> {
        match self {
            Self::PreviousSnapshot => Some(layout.previous_snapshot()),
            Self::Snapshot => Some(layout.snapshot()),
            Self::Database => Some(layout.etcd_data().join(DATABASE)),
            Self::Log => None,
        }
    }

    pub async fn looks_whole(self, layout: &Layout) -> io::Result<bool> {
        let file = self.file(layout);
        let data = layout.etcd_data();
        blocking(move || match file {
            None => Ok(files::log_start(&data)? == LogStart::FirstWrite),
            Some(file) if self == Self::Database => files::database_looks_whole(&file),
            Some(file) => files::snapshot_is_whole(&file),
        })
        .await
    }

    /// Makes a candidate of it, if the disk has room to prove one.
    pub async fn candidate(
        self,
        config: &Config,
        layout: &Layout,
        etcd: &FoundProgram,
    ) -> Result<CandidateDir, Rejection> {
        let candidate = CandidateDir::new(layout).await;
        let measured = layout.clone();
        blocking(move || room::require(measured.root(), self.room_needed(&measured))).await?;
        match self.file(layout) {
            Some(file) => candidate.load(config, etcd, &file).await?,
            None => candidate.copy_log().await?,
        }
        Ok(candidate)
    }

    fn room_needed(self, layout: &Layout) -> u64 {
        match self.file(layout).map(|file| files::size_of(&file)) {
            Some(size) => size + room::for_rewriting(size) + 2 * room::LOG_FILE,
            None => {
                let log: u64 = files::log_files(&layout.etcd_data())
                    .unwrap_or_default()
                    .iter()
                    .map(|file| files::size_of(file))
                    .sum();
                log + room::for_rewriting(0) + room::LOG_FILE
            }
        }
    }
}

impl fmt::Display for DataSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PreviousSnapshot => "its previous daily snapshot",
            Self::Snapshot => "its daily snapshot",
            Self::Database => "its database",
            Self::Log => "its log",
        })
    }
}
