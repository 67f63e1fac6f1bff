//! The snapshots of one source, in `sources/NAME` in the state directory.
//!
//! Each is a folder with its `tree` of files and an `about`. The link `current` leads to one tree, and is swapped
//! only once all of that folder is on the disk. So the files, their revision and the mark against going backwards
//! change in one step, whenever the power is cut.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::{self, Format, ReadError};
use crate::object::Checksum;

const ABOUT: Format = Format {
    name: "snapshot",
    version: 1,
};
const ALL: &str = "sources";

#[derive(Clone)]
pub struct Snapshots {
    folder: PathBuf,
}

/// Its field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct About {
    /// The full commit or digest, or a bundle's serial.
    pub revision: String,
    /// What the server offered, such as a tag object or a bundle's index. While it offers the same, nothing is new.
    pub offer: String,
    /// Of the source's settings and keys. Under others, the offer is verified again.
    pub settings: Checksum,
    /// Seconds since 1970.
    pub fetched_at: u64,
    /// Set if its signature was checked.
    pub mark: Option<Mark>,
    /// The archives in `images` that came with it.
    pub images: Vec<Checksum>,
}

/// How far a verified source has come. Its field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Mark {
    /// Of the address and the branch, tag or range. To name others in the config is how a person goes back.
    pub line: Checksum,
    /// Of the tag that a range picked.
    pub version: Option<String>,
    pub serial: Option<u64>,
    /// Seconds since 1970, as the artifact states it.
    pub created: Option<i64>,
    /// The latest digests before this one.
    pub superseded: Vec<Checksum>,
}

/// A snapshot that is being made. Nothing reads it.
pub struct Draft {
    name: String,
    folder: PathBuf,
}

impl Draft {
    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }
}

/// Fails if a newer release has written one.
pub fn refuse_newer(state_dir: &Path) -> Result<(), ReadError> {
    for snapshots in Snapshots::all(state_dir) {
        ABOUT.refuse_newer(&snapshots.current_about())?;
    }
    Ok(())
}

impl Snapshots {
    pub fn of(state_dir: &Path, source: &str) -> Self {
        Self {
            folder: state_dir.join(ALL).join(source),
        }
    }

    /// Those of sources that have left the config too.
    pub fn all(state_dir: &Path) -> impl Iterator<Item = Self> {
        children(&state_dir.join(ALL)).map(|folder| Self { folder })
    }

    pub fn link(&self) -> PathBuf {
        self.folder.join("current")
    }

    /// Where a fetch keeps its own files, such as a git repository.
    pub fn workshop(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// `None` if the source was never fetched.
    pub fn current(&self) -> Result<Option<About>, ReadError> {
        ABOUT.read_json(&self.current_about())
    }

    /// The current one, the one before it, and any whose swap was cut short.
    pub fn kept(&self) -> impl Iterator<Item = About> + use<> {
        let folders = children(&self.folder.join("snapshots"));
        folders.filter_map(|folder| ABOUT.read_json(&folder.join("about")).ok()?)
    }

    /// For when the files stay the same.
    pub fn update_current(&self, about: &About) -> io::Result<()> {
        ABOUT.write_json(&self.current_about(), about)
    }

    /// Makes room by removing all but the current snapshot. The one before it was kept for renders that had begun.
    pub fn start_draft(&self) -> io::Result<Draft> {
        let all = self.folder.join("snapshots");
        disk::create_private_dir(&all)?;
        let current = fs::read_link(self.link()).unwrap_or_default();
        for folder in children(&all) {
            if !self.folder.join(&current).starts_with(&folder) {
                fs::remove_dir_all(folder)?;
            }
        }
        let name = hex::encode(disk::random::<8>());
        let draft = Draft {
            folder: all.join(&name),
            name,
        };
        disk::create_private_dir(&draft.tree())?;
        Ok(draft)
    }

    pub fn discard(&self, draft: Draft) {
        // One that stays goes when the next is started.
        let _ = fs::remove_dir_all(draft.folder);
    }

    pub fn swap_in(&self, draft: Draft, about: &About) -> io::Result<()> {
        disk::hand_over(&draft.tree(), &self.folder.metadata()?)?;
        ABOUT.write_json(&draft.folder.join("about"), about)?;
        let next = self.folder.join(".next");
        let _ = fs::remove_file(&next);
        symlink(format!("snapshots/{}/tree", draft.name), &next)?;
        fs::rename(next, self.link())?;
        disk::sync(&self.folder)
    }

    fn current_about(&self) -> PathBuf {
        self.link().join("../about")
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
