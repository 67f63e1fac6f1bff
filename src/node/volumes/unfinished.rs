//! The note of a restore that has begun. A box that boots in the middle of one must not start its databases empty.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostic;
use crate::disk::{Format, ReadError, sync};
use crate::node::paths::DataDir;

const NOTE: Format = Format {
    name: "unfinished-restore",
    version: 1,
};

/// Its field names are stored.
#[derive(Serialize, Deserialize)]
pub(super) struct UnfinishedRestore {
    pub snapshot: String,
    /// Those that it brings back.
    pub folders: BTreeSet<String>,
}

impl UnfinishedRestore {
    pub fn read(data_dir: &DataDir) -> Result<Option<Self>, ReadError> {
        match NOTE.read_json(&file(data_dir)) {
            Err(ReadError::Damaged { .. }) => Ok(None),
            read => read,
        }
    }

    pub fn write(&self, data_dir: &DataDir) -> io::Result<()> {
        NOTE.write_json(&file(data_dir), self)
    }

    pub fn remove(data_dir: &DataDir) -> io::Result<()> {
        match fs::remove_file(file(data_dir)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| sync(data_dir.root())),
        }
    }

    pub fn obstacle(data_dir: &DataDir) -> Option<Diagnostic> {
        file(data_dir).exists().then(|| {
            Diagnostic::new("a restore did not finish, so no claim gets a new volume and no backup is made")
                .in_file(file(data_dir))
                .with_remedy("stop both units, and run `trueup restore --repository` again; to give it up, delete this file")
        })
    }
}

fn file(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join(NOTE.name)
}
