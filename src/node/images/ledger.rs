//! Which images came from which archive. Without it, every archive is imported once more.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::archives::{Archive, Stamp};
use crate::disk::{Format, ReadError};

const LEDGER: Format = Format {
    name: "imports",
    version: 1,
};

#[derive(Serialize, Deserialize)]
struct Import {
    stamp: Stamp,
    images: BTreeSet<String>,
}

pub struct Ledger {
    file: PathBuf,
    imports: BTreeMap<PathBuf, Import>,
}

impl Ledger {
    pub fn open(data_dir: &Path) -> Result<Self, ReadError> {
        let file = data_dir.join(LEDGER.name);
        let imports = LEDGER.read_json(&file).or_else(ReadError::or_rebuild)?;
        Ok(Self {
            imports: imports.unwrap_or_default(),
            file,
        })
    }

    /// Whether this very file was imported, and all its images are among `present`.
    pub fn is_imported(&self, archive: &Archive, present: &BTreeSet<String>) -> bool {
        let import = self.imports.get(&archive.path);
        import
            .is_some_and(|import| import.stamp == archive.stamp && import.images.is_subset(present))
    }

    /// Whether `archive` brought an image under one of these names.
    pub fn shares_name(&self, archive: &Archive, names: &BTreeSet<String>) -> bool {
        let import = self.imports.get(&archive.path);
        import.is_some_and(|import| !import.images.is_disjoint(names))
    }

    /// Also forgets the archives that are gone. A failure to save costs only an import at the next start.
    pub fn record(&mut self, archive: &Archive, images: BTreeSet<String>, all: &[Archive]) {
        self.imports
            .retain(|path, _| all.iter().any(|archive| archive.path == *path));
        let stamp = archive.stamp;
        self.imports
            .insert(archive.path.clone(), Import { stamp, images });
        if let Err(error) = LEDGER.write_json(&self.file, &self.imports) {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }
}
