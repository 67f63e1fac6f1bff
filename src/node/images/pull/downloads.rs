//! The blobs on their way into containerd. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::disk::{self, children};
use crate::node::paths::DataDir;
use crate::object::Checksum;
use crate::oci::{Descriptor, Registry, is_gzip};
use crate::transfer::{Download, Failure, OrFail};

pub struct Downloads {
    folder: PathBuf,
    containerds: PathBuf,
}

impl Downloads {
    pub fn new(data_dir: &DataDir) -> Self {
        Self {
            folder: data_dir.downloads(),
            containerds: data_dir.blobs(),
        }
    }

    fn folder_of(&self, digest: Checksum) -> PathBuf {
        self.folder.join(digest.hex())
    }

    pub fn is_in_containerd(&self, digest: Checksum) -> bool {
        self.containerds.join(digest.hex()).exists()
    }

    /// Where a blob is once it has arrived.
    pub fn path(&self, digest: Checksum) -> PathBuf {
        let ours = Download::whole_in(&self.folder_of(digest));
        match ours.exists() {
            true => ours,
            false => self.containerds.join(digest.hex()),
        }
    }

    pub fn arrived(&self, blob: &Descriptor) -> u64 {
        match self.is_in_containerd(blob.digest) {
            true => blob.size,
            false => Download::arrived_in(&self.folder_of(blob.digest)).min(blob.size),
        }
    }

    /// It is asked for only once, since Docker Hub counts each request for a manifest as a pull.
    pub fn manifest(&self, registry: &mut Registry, digest: Checksum) -> Result<Vec<u8>, Failure> {
        let kept = fs::read(self.path(digest)).ok();
        if let Some(text) = kept.filter(|text| Checksum::of(text) == digest) {
            return Ok(text);
        }
        let text = registry.manifest_text(digest)?;
        let (folder, _turn) = self.lock(digest)?;
        disk::write_atomic(&Download::whole_in(&folder), &text).at(&folder)?;
        Ok(text)
    }

    pub fn fetch(&self, registry: &mut Registry, blob: &Descriptor) -> Result<(), Failure> {
        let (folder, _turn) = self.lock(blob.digest)?;
        if !self.is_in_containerd(blob.digest) {
            registry.download(blob, &folder, blob.size)?;
        }
        Ok(())
    }

    /// Waits for any other pull that fetches the same blob.
    fn lock(&self, digest: Checksum) -> Result<(PathBuf, File), Failure> {
        let folder = self.folder_of(digest);
        let lock = disk::create_private_dir(&folder).and_then(|()| File::open(&folder));
        let lock = lock.at(&folder)?;
        lock.lock().at(&folder)?;
        Ok((folder, lock))
    }

    /// The least room that a blob takes once it is unpacked.
    pub fn unpacked_size(&self, blob: &Descriptor) -> u64 {
        let stated = stated_size(&self.path(blob.digest));
        stated.unwrap_or_default().max(blob.size)
    }

    pub fn is_empty(&self) -> bool {
        children(&self.folder).next().is_none()
    }

    pub fn remove(&self, digest: Checksum) {
        remove_unless_busy(&self.folder_of(digest));
    }

    pub fn keep_only(&self, digests: &BTreeSet<Checksum>) {
        let kept: Vec<_> = digests.iter().map(|it| self.folder_of(*it)).collect();
        for folder in children(&self.folder).filter(|it| !kept.contains(it)) {
            remove_unless_busy(&folder);
        }
    }
}

/// What stays goes with a later sweep.
fn remove_unless_busy(folder: &Path) {
    if let Some(_turn) = File::open(folder).ok().filter(|it| it.try_lock().is_ok()) {
        let _ = fs::remove_dir_all(folder);
    }
}

/// gzip ends with the size of its content, less any multiple of 4 GiB.
fn stated_size(blob: &Path) -> io::Result<u64> {
    let (file, mut end) = (File::open(blob)?, [0; 4]);
    if is_gzip(&file)? {
        file.read_exact_at(&mut end, file.metadata()?.len().saturating_sub(4))?;
    }
    Ok(u32::from_le_bytes(end).into())
}
