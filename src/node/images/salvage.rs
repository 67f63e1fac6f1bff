//! Brings images back from the blobs of a containerd whose index is gone. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use super::ctr::{self, Images, Target};
use super::layers::is_whole_blob;
use super::own::append_file;
use crate::disk::create_private_dir;
use crate::node::mounts;
use crate::node::paths::DataDir;
use crate::node::programs::Programs;
use crate::object::Checksum;

pub struct Salvage {
    folder: PathBuf,
    blobs: PathBuf,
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
            blobs: data_dir.blobs(),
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
        for entry in fs::read_dir(&self.blobs).into_iter().flatten() {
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
                Some(parts) => outcome = self.import(programs, target, &names, parts).and(outcome),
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

    fn import(
        &self,
        programs: &Programs,
        target: &Target,
        names: &[&str],
        parts: BTreeSet<Checksum>,
    ) -> anyhow::Result<()> {
        // containerd drops its own copy of a blob that it finds in place, so the images take no room twice.
        create_private_dir(&self.blobs)?;
        for part in &parts {
            let _ = fs::hard_link(self.path(*part), self.blobs.join(part.hex()));
        }
        let size = self.path(target.digest).metadata()?.len();
        let entry = |name| {
            let annotations = json!({"io.containerd.image.name": name});
            json!({"mediaType": target.media_type, "digest": target.digest, "size": size, "annotations": annotations})
        };
        let index =
            json!({"schemaVersion": 2, "manifests": Vec::from_iter(names.iter().map(entry))});
        let (reader, writer) = io::pipe()?;
        std::thread::scope(|scope| {
            // If this fails the archive ends early, which `ctr` then reports.
            scope.spawn(|| self.write_archive(writer, &index.to_string(), &parts));
            ctr::import_plain(programs, reader.into()).map(drop)
        })
    }

    fn write_archive(
        &self,
        out: impl Write,
        index: &str,
        parts: &BTreeSet<Checksum>,
    ) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        append_file(
            &mut archive,
            "oci-layout",
            br#"{"imageLayoutVersion":"1.0.0"}"#,
        )?;
        append_file(&mut archive, "index.json", index.as_bytes())?;
        archive.sparse(false);
        for part in parts {
            let name = format!("blobs/sha256/{}", part.hex());
            archive.append_file(name, &mut File::open(self.path(*part))?)?;
        }
        archive.finish()
    }
}
