//! The single files of the state directory.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::pack;
use crate::disk::{Cipher, Format, NamedImages, ReadError};

/// The loop's files. Each can be rebuilt, from the cluster or by running on, except the overrides, which are therefore
/// kept twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    Applied,
    NamedImages,
    Overrides,
    OverridesCopy,
    Probation,
    Record,
    Rejected,
    Releases,
    Removals,
    Status,
    Uninstalled,
}

impl File {
    const ALL: [Self; 11] = [
        Self::Applied,
        Self::NamedImages,
        Self::Overrides,
        Self::OverridesCopy,
        Self::Probation,
        Self::Record,
        Self::Rejected,
        Self::Releases,
        Self::Removals,
        Self::Status,
        Self::Uninstalled,
    ];

    fn path(self, state_dir: &Path) -> PathBuf {
        state_dir.join(self.format().name)
    }

    fn format(self) -> Format {
        let name = match self {
            Self::Applied => "applied",
            Self::NamedImages => return NamedImages::FORMAT,
            Self::Overrides => "holds",
            Self::OverridesCopy => "overrides",
            Self::Probation => "probation",
            Self::Record => "record",
            Self::Rejected => "rejected",
            Self::Releases => "releases",
            Self::Removals => "removals",
            Self::Status => "status",
            Self::Uninstalled => "uninstalled",
        };
        Format { name, version: 1 }
    }

    pub fn read(self, state_dir: &Path) -> Result<Option<Vec<u8>>, ReadError> {
        self.format().read(&self.path(state_dir))
    }

    pub fn read_json<T: DeserializeOwned>(self, state_dir: &Path) -> Result<Option<T>, ReadError> {
        self.format().read_json(&self.path(state_dir))
    }

    pub(super) fn write(self, state_dir: &Path, payload: &[u8]) -> io::Result<()> {
        self.format().write(&self.path(state_dir), payload)
    }
}

pub fn refuse_newer_formats(state_dir: &Path) -> Result<(), ReadError> {
    Cipher::refuse_newer(state_dir)?;
    for file in File::ALL {
        file.format().refuse_newer(&file.path(state_dir))?;
    }
    // A folder that cannot be listed is for the loop to report.
    for number in pack::list(state_dir).unwrap_or_default() {
        pack::FORMAT.refuse_newer(&pack::path(state_dir, number))?;
    }
    Ok(())
}
