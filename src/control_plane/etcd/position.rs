//! Tells the node's process whether etcd has gone on from where it was.
//!
//! A kubelet resumes its watches from the last revision that it saw. If etcd was repaired, restored or swapped for an
//! older copy meanwhile, that revision lies in the future or in another past, and the watches stay silent.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::disk::{Format, Layout};

const FORMAT: Format = Format {
    name: "etcd-position",
    version: 1,
};

/// Which files etcd runs on, and how far it has come in them. It is published before an apiserver starts on them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EtcdPosition {
    /// The inode of etcd's folder `member`. Unlike anything in a file, these two do not travel with a copy.
    inode: u64,
    /// The folder's time of creation in nanoseconds, where the file system keeps it. A folder that is made anew often
    /// gets its old inode.
    created: Option<u128>,
    revision: u64,
}

impl EtcdPosition {
    pub fn file(state_dir: &Path) -> PathBuf {
        state_dir.join(FORMAT.name)
    }

    /// Reads a position from a file. Blocks.
    pub fn read(file: impl Read) -> Option<Self> {
        FORMAT.read_json_from(file)
    }

    /// Leaves the disk alone if there is nothing new. Blocks.
    pub(super) fn publish(layout: &Layout, revision: u64) -> io::Result<()> {
        // It is elsewhere if `extraArgs` has a `--data-dir`.
        let member = layout.etcd_data().join("member").metadata().ok();
        let created = member.as_ref().and_then(|folder| folder.created().ok());
        let position = Self {
            inode: member.map_or(0, |folder| folder.ino()),
            created: created
                .and_then(|time| Some(time.duration_since(UNIX_EPOCH).ok()?.as_nanos())),
            revision,
        };
        let file = Self::file(layout.root());
        if FORMAT.read_json(&file).ok().flatten() == Some(position) {
            return Ok(());
        }
        FORMAT.write_json(&file, &position)
    }

    pub fn follows(self, earlier: Self) -> bool {
        (self.inode, self.created) == (earlier.inode, earlier.created)
            && self.revision >= earlier.revision
    }
}
