//! Which images came from which archive. Without it, every archive is imported once more.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::archives::Archive;
use super::ctr::Images;
use crate::disk::{Format, ReadError, Stamp};
use crate::object::ImageName;

const LEDGER: Format = Format {
    name: "imports",
    version: 1,
};

/// Its field names are stored.
#[derive(Serialize, Deserialize)]
struct Import {
    stamp: Stamp,
    images: BTreeSet<String>,
    /// The names of its images that another archive has taken since, each with that archive.
    #[serde(default)]
    replaced: BTreeMap<String, PathBuf>,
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

    /// Whether this very file was imported, and the names that it still has are among `present`.
    pub fn is_imported(&self, archive: &Archive, present: &Images) -> bool {
        // An earlier release left a short name as it was, where no pod could ask for it.
        let is_present = |name: &String| {
            let is_full = ImageName::parse(name).is_none_or(|it| it.to_string() == *name);
            is_full && present.contains_key(name)
        };
        let import = self.imports.get(&archive.path);
        import.is_some_and(|import| import.stamp == archive.stamp)
            && self.names(archive).all(is_present)
    }

    /// The names under which its images stand.
    pub fn names(&self, archive: &Archive) -> impl Iterator<Item = &String> {
        let import = self.imports.get(&archive.path).into_iter();
        import.flat_map(|it| {
            it.images
                .iter()
                .filter(|name| !it.replaced.contains_key(*name))
        })
    }

    /// The archives that have taken one of its names.
    pub fn replacers(&self, archive: &Archive) -> impl Iterator<Item = &PathBuf> {
        let import = self.imports.get(&archive.path).into_iter();
        import.flat_map(|import| import.replaced.values())
    }

    /// Notes an import, and forgets the archives that are gone. A failure to save costs only an import at the next start.
    pub fn record(&mut self, archive: &Archive, images: BTreeSet<String>, all: &[Archive]) {
        self.imports
            .retain(|path, _| all.iter().any(|archive| archive.path == *path));
        for other in self.imports.values_mut() {
            let taken = other.images.intersection(&images);
            let taken = taken.map(|name| (name.clone(), archive.path.clone()));
            other.replaced.extend(taken);
        }
        let import = Import {
            stamp: archive.stamp,
            images,
            replaced: BTreeMap::new(),
        };
        self.imports.insert(archive.path.clone(), import);
        if let Err(error) = LEDGER.write_json(&self.file, &self.imports) {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }

    /// A ledger may be from before it noted replacements. Then the later of two archives has their shared names.
    pub fn assume_order(&mut self, all: &[Archive]) {
        let mut holders = BTreeMap::<String, &PathBuf>::new();
        for archive in all.iter().rev() {
            let names: Vec<_> = self.names(archive).cloned().collect();
            for name in names {
                let holder = *holders.entry(name.clone()).or_insert(&archive.path);
                if *holder != archive.path
                    && let Some(import) = self.imports.get_mut(&archive.path)
                {
                    import.replaced.insert(name, holder.clone());
                }
            }
        }
    }
}
