//! The files that layers name, where programs can read them. Decrypted text may not reach a disk, so that is a tmpfs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::layer::{Layers, NamedFile};
use crate::disk::{children, in_memory, instance_id, write_atomic};

/// A folder for this user alone.
#[derive(Clone)]
pub struct Unpacked(PathBuf);

impl Unpacked {
    /// Makes the folder, if the layers have any file. With no place for it, [`Self::fill`] fails.
    pub(in crate::config) fn of(state_dir: &Path, layers: &Layers) -> Self {
        let user = rustix::process::geteuid();
        let name = format!("trueup-files-{}-{}", user.as_raw(), instance_id(state_dir));
        // Root's must not depend on its environment, or lie where others can write.
        let of_root = user.is_root().then(|| PathBuf::from("/run"));
        let is_ours = |folder: &PathBuf| {
            let _ = DirBuilder::new().mode(0o700).create(folder);
            let found = folder.symlink_metadata();
            found.is_ok_and(|it| it.is_dir() && it.uid() == user.as_raw() && it.mode() & 0o77 == 0)
        };
        let mut places: Vec<_> = in_memory().collect();
        places.sort_by_key(|place| Some(place) != of_root.as_ref());
        places.retain(|_| layers.iter().any(|layer| !layer.files.is_empty()));
        let found = places.iter().map(|it| it.join(&name)).find(is_ours);
        Self(found.unwrap_or_else(|| Path::new("/dev/null").join(name)))
    }

    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// A file that changes gets another path, so that whatever uses it notices.
    pub(super) fn path_of(&self, label: &str, file: &NamedFile) -> PathBuf {
        let name = label.rsplit('/').next().unwrap_or_default();
        self.0.join(format!("{}-{name}", &file.digest.hex()[..16]))
    }

    pub(in crate::config) fn fill(&self, layers: &Layers) -> io::Result<()> {
        for (label, file) in layers.iter().flat_map(|layer| &layer.files) {
            let path = self.path_of(label, file);
            if !fs::read(&path).is_ok_and(|found| found == file.bytes) {
                write_atomic(&path, &file.bytes)?;
            }
        }
        Ok(())
    }

    /// Removes the files of other layers, such as a key that was replaced.
    pub fn sweep(state_dir: &Path, layers: &Layers) {
        let own = Self::of(state_dir, layers);
        let files = layers.iter().flat_map(|layer| &layer.files);
        let used: Vec<_> = files.map(|(label, it)| own.path_of(label, it)).collect();
        let name = own.0.file_name().unwrap_or_default();
        let is_ours =
            |it: &fs::Metadata| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw();
        let folders = in_memory().map(|place| place.join(name));
        let folders =
            folders.filter(|folder| folder.symlink_metadata().is_ok_and(|it| is_ours(&it)));
        let names: Vec<_> = used.iter().map(|path| path.file_name()).collect();
        for file in folders.flat_map(children) {
            if !names.contains(&file.file_name()) {
                // One that stays goes with the next boot.
                let _ = fs::remove_file(file);
            }
        }
    }
}
