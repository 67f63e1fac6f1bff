//! Checksums of unpacked layers and of blobs. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::{checksum_of, children};
use crate::node::paths::DataDir;
use crate::object::Checksum;

/// One layer that is known to be on the disk. Its field names are stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// Below containerd's root, so that the data directory can be moved.
    folder: PathBuf,
    checksum: Checksum,
}

impl Layer {
    pub fn measure(data_dir: &DataDir, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            checksum: tree_checksum(folder)?,
            folder: folder.strip_prefix(data_dir.containerd())?.into(),
        })
    }

    pub fn folder(&self, data_dir: &DataDir) -> PathBuf {
        data_dir.containerd().join(&self.folder)
    }

    pub fn is_whole(&self, data_dir: &DataDir) -> bool {
        tree_checksum(&self.folder(data_dir)).is_ok_and(|found| found == self.checksum)
    }
}

/// The keys of the layers that are not as they were, or are gone.
pub fn damaged_layers(data_dir: &DataDir, layers: &BTreeMap<String, Layer>) -> Vec<String> {
    let damaged = layers.iter().filter(|(_, it)| !it.is_whole(data_dir));
    damaged.map(|(key, _)| key.clone()).collect()
}

pub fn damaged_blob(data_dir: &DataDir) -> Option<PathBuf> {
    let mut blobs = children(data_dir.blobs());
    // containerd may have removed one since it was listed.
    blobs.find(|blob| !is_whole_blob(blob).unwrap_or_else(|it| it.kind() == ErrorKind::NotFound))
}

/// Whether it has the digest that its name states.
pub fn is_whole_blob(blob: &Path) -> io::Result<bool> {
    let found = checksum_of(File::open(blob)?)?;
    Ok(blob.file_name() == Some(found.hex().as_ref()))
}

/// Covers each name, type, mode, owner, link and byte.
fn tree_checksum(root: &Path) -> io::Result<Checksum> {
    let (mut sum, mut folders) = (Checksum::default(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let (name, found) = (folder.join(entry.file_name()), entry.metadata()?);
            let content = if found.is_file() {
                checksum_of(File::open(entry.path())?)?
            } else if found.is_symlink() {
                Checksum::of(fs::read_link(entry.path())?.as_os_str().as_bytes())
            } else {
                Checksum::default()
            };
            let facts = [found.mode(), found.uid(), found.gid()].map(u32::to_le_bytes);
            let parts = [
                name.as_os_str().as_bytes(),
                facts.as_flattened(),
                &content.0,
            ];
            sum.include(&Checksum::of_parts(parts));
            if found.is_dir() {
                folders.push(name);
            }
        }
    }
    Ok(sum)
}
