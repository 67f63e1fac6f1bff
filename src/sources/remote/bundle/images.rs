//! Hands a bundle's images to the node.
//!
//! The daemon is unprivileged, so it only puts each archive in `images` in the state directory, named by its checksum.
//! The node's root part imports it, and says so with an empty file of that checksum in a folder of its own.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::reader::Bundle;
use crate::config::Config;
use crate::disk::{self, Layout};
use crate::object::Checksum;
use crate::sources::remote::oci::Descriptor;
use crate::sources::snapshots::Snapshots;
use crate::transfer::{Cancellation, Failure, OrFail};

/// Then the fetch fails, which shows in the status, and is tried again.
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Where the node notes its imports. `None` if there is no node to wait for.
pub fn imported_images(config: &Config) -> Option<PathBuf> {
    config.node.enabled.then(|| config.node.imported())
}

/// One source has the folder at a time, so that none removes the archives of another that has yet to swap.
pub struct ImageFolder<'a> {
    config: &'a Config,
    path: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl<'a> ImageFolder<'a> {
    pub fn lock(config: &'a Config) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self {
            config,
            path: Layout::new(&config.state_dir).images(),
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub fn add(&self, bundle: &mut Bundle<File>, image: &Descriptor) -> Result<(), Failure> {
        let archive = self.archive(image.digest);
        if archive.exists() {
            return Ok(());
        }
        disk::create_private_dir(&self.path).at(&self.path)?;
        let draft = self.path.join(".draft");
        let mut file = disk::create_private_file(&draft).at(&draft)?;
        let added = bundle
            .copy(image, &mut file)
            .and_then(|()| disk::commit_draft(&draft, &archive).at(&archive));
        if added.is_err() {
            let _ = fs::remove_file(&draft);
        }
        added
    }

    pub fn await_import(
        &self,
        image: &Descriptor,
        cancellation: &Cancellation,
    ) -> Result<(), Failure> {
        let Some(imported) = imported_images(self.config) else {
            return Ok(());
        };
        let start = Instant::now();
        while !imported.join(image.digest.hex()).exists() {
            cancellation.check()?;
            if start.elapsed() > PATIENCE {
                return Err(Failure::transient(format!(
                    "it waits for the node to import {}; see that trueup-node runs",
                    image.annotation(Descriptor::TITLE).unwrap_or_default()
                )));
            }
            std::thread::sleep(LOOK_EVERY);
        }
        Ok(())
    }

    /// Removes the archives that are neither `wanted` nor of a snapshot that is kept.
    pub fn sweep(&self, wanted: &[Checksum]) {
        let sources = Snapshots::all(&self.config.state_dir);
        let kept = sources
            .flat_map(|snapshots| snapshots.kept())
            .flat_map(|about| about.images);
        let digests = kept.chain(wanted.iter().copied());
        let needed: HashSet<_> = digests.map(|digest| self.archive(digest)).collect();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if !needed.contains(&entry.path()) {
                // One that stays is tried again with the next bundle.
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn archive(&self, digest: Checksum) -> PathBuf {
        self.path.join(format!("{}.tar", digest.hex()))
    }
}
