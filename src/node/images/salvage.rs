//! Brings images back from the blobs of a containerd whose index is gone. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::ctr::{Images, Target};
use super::layers::is_whole_blob;
use super::loose::LooseImage;
use crate::disk::create_private_dir;
use crate::node::mounts;
use crate::node::paths::DataDir;
use crate::node::programs::Programs;
use crate::object::Checksum;

pub struct Salvage {
    folder: PathBuf,
    data_dir: DataDir,
}

/// An image's manifest, or an index of those for several processors.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    config: Option<Target>,
    layers: Vec<Target>,
    manifests: Vec<Target>,
}

impl Salvage {
    pub fn new(data_dir: &DataDir) -> Self {
        Self {
            // Inside containerd's root, which may be a disk of its own.
            folder: data_dir.containerd().join("trueup-salvage"),
            data_dir: data_dir.clone(),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_pending(&self) -> bool {
        self.folder.exists()
    }

    /// Moves the whole blobs out of containerd's reach, or it would delete them as belonging to no image.
    pub fn collect(&self) -> io::Result<()> {
        create_private_dir(&self.folder)?;
        for entry in fs::read_dir(self.data_dir.blobs()).into_iter().flatten() {
            let entry = entry?;
            if is_whole_blob(&entry.path()).unwrap_or(false) {
                fs::rename(entry.path(), self.folder.join(entry.file_name()))?;
            }
        }
        Ok(())
    }

    /// Imports those of `wanted` that are not `present`, if their blobs are all here. After a failure it can run again.
    pub(super) fn restore(
        &self,
        programs: &Programs,
        wanted: &Images,
        present: &Images,
    ) -> anyhow::Result<()> {
        let mut images = BTreeMap::<&Target, Vec<&str>>::new();
        for (name, target) in wanted
            .iter()
            .filter(|(name, _)| !present.contains_key(*name))
        {
            images.entry(target).or_default().push(name);
        }
        // One that fails must not keep the others away.
        let mut outcome = Ok(());
        for (target, names) in images {
            match self.parts_of(target.digest) {
                Some(parts) => {
                    let image = LooseImage {
                        target,
                        names: &names,
                        blobs: parts.into_iter().map(|it| (it, self.path(it))).collect(),
                    };
                    outcome = image.import(programs, &self.data_dir).and(outcome);
                }
                None => {
                    tracing::warn!("{} is damaged, so it is imported or pulled again", names[0])
                }
            }
        }
        outcome
    }

    pub(super) fn discard(&self) -> anyhow::Result<()> {
        mounts::remove_folder(&self.folder)
    }

    fn path(&self, digest: Checksum) -> PathBuf {
        self.folder.join(digest.hex())
    }

    /// `None` unless the image is complete. Of an index, the images for other processors were never fetched.
    fn parts_of(&self, digest: Checksum) -> Option<BTreeSet<Checksum>> {
        let bytes = fs::read(self.path(digest)).ok()?;
        // With its digest right, no manifest can lead back to itself.
        let is_whole = Checksum::of(&bytes) == digest;
        let manifest: Manifest = serde_json::from_slice(&bytes).ok().filter(|_| is_whole)?;
        let own = manifest.config.iter().chain(&manifest.layers);
        let mut parts: BTreeSet<_> = own.map(|part| part.digest).collect();
        if !parts.iter().all(|part| self.path(*part).exists()) {
            return None;
        }
        let children = manifest.manifests.iter();
        parts.extend(children.filter_map(|it| self.parts_of(it.digest)).flatten());
        (!parts.is_empty()).then(|| parts.into_iter().chain([digest]).collect())
    }
}
