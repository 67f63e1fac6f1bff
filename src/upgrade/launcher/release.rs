//! The file that tells the launcher what to start.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Launched;
use crate::disk::{Format, checksum_of};
use crate::object::Checksum;
use crate::programs::{Shelf, Version};

const FORMAT: Format = Format {
    name: "launch",
    version: 1,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub in_force: Option<Release>,
    pub on_trial: Option<Release>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub path: PathBuf,
    pub digest: Checksum,
    pub version: Version,
    /// The packaged program, and how it was when this release took its place.
    pub package: PathBuf,
    pub package_mark: Option<FileMark>,
}

/// A file's size and time, which a package upgrade changes and a reboot into the same image does not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileMark(u64, i64);

impl FileMark {
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self(file.len(), file.mtime()))
    }
}

impl Release {
    /// A package that has come since, and is not older, takes over again.
    pub fn replaces(&self, launched: &Launched) -> bool {
        let is_unchanged = FileMark::of(&self.package) == self.package_mark;
        self.package == launched.package
            && (is_unchanged || launched.package_version < self.version)
    }

    pub(super) fn is_whole(&self) -> bool {
        let found = File::open(&self.path).and_then(checksum_of);
        found.is_ok_and(|found| found == self.digest)
    }
}

impl Launch {
    pub(super) fn file(folder: &Path) -> PathBuf {
        folder.join(FORMAT.name)
    }

    /// With one that cannot be read, the package runs and writes it again.
    pub fn read(folder: &Path) -> Self {
        let read = FORMAT.read_json(&Self::file(folder));
        read.ok().flatten().unwrap_or_default()
    }

    /// Gives whether that has changed it. `folder` is that of a shelf.
    pub fn write(&self, folder: &Path) -> io::Result<bool> {
        let is_news = Self::read(folder) != *self;
        if is_news {
            Shelf::in_home(folder.parent().unwrap_or(folder)).create()?;
            FORMAT.write_json(&Self::file(folder), self)?;
        }
        Ok(is_news)
    }

    pub(super) fn keeping(self, is_fit: impl Fn(&Release) -> bool) -> Self {
        Self {
            in_force: self.in_force.filter(&is_fit),
            on_trial: self.on_trial.filter(&is_fit),
        }
    }
}
