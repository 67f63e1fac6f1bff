//! Two notes on a data directory's past. They lie inside it, so they never speak of other data.
//! Every function here blocks.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostic;
use crate::disk::{Format, Layout, ReadError};
use crate::status::{Notice, Timestamp};

pub fn refuse_newer(layout: &Layout) -> Result<(), ReadError> {
    Reached::FORMAT.refuse_newer(&layout.etcd_data().join(Reached::FILE))?;
    Repaired::FORMAT.refuse_newer(&layout.etcd_data().join(Repaired::FILE))
}

/// A revision that etcd is known to have reached. Coming back with a lower one is a loss.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub revision: u64,
    pub time: Timestamp,
}

impl Reached {
    const FORMAT: Format = Format {
        name: "etcd-revision",
        version: 1,
    };
    const FILE: &str = "revision";

    pub fn read(data: &Path) -> Result<Option<Self>, ReadError> {
        Self::FORMAT
            .read_json(&data.join(Self::FILE))
            .or_else(ReadError::or_rebuild)
    }

    /// Leaves the disk alone if there is nothing new.
    pub fn note(data: &Path, revision: u64) -> anyhow::Result<()> {
        if Self::read(data)?.is_none_or(|known| known.revision < revision) {
            Self::FORMAT.write_json(
                &data.join(Self::FILE),
                &Self {
                    revision,
                    time: Timestamp::now(),
                },
            )?;
        }
        Ok(())
    }
}

/// The last repair, or return to the data before an upgrade. It is kept, since a node may restart many times before anybody looks at it.
#[derive(Serialize, Deserialize)]
pub struct Repaired {
    pub time: Timestamp,
    pub message: String,
    /// The name of the old directory, in the state directory.
    pub kept: PathBuf,
}

impl Repaired {
    const FORMAT: Format = Format {
        name: "etcd-repair",
        version: 1,
    };
    const FILE: &str = "repair";

    pub fn write(&self, data: &Path) -> io::Result<()> {
        Self::FORMAT.write_json(&data.join(Self::FILE), self)
    }

    /// The notice of a past repair. It stands for as long as the old directory is kept.
    pub fn notice(layout: &Layout) -> Result<Option<Notice>, ReadError> {
        let read = Self::FORMAT.read_json::<Self>(&layout.etcd_data().join(Self::FILE));
        let Some(repaired) = read.or_else(ReadError::or_rebuild)? else {
            return Ok(None);
        };
        let kept = layout.root().join(repaired.kept);
        let remedy = format!(
            "the files that it replaced are kept in {}; remove that to end this notice",
            kept.display()
        );
        let diagnostic = Diagnostic::new(repaired.message).with_remedy(remedy);
        Ok(kept.exists().then(|| Notice {
            since: repaired.time,
            ..Notice::warning(diagnostic)
        }))
    }
}
