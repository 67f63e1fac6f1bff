//! Hands a bundle's images to the node.
//!
//! The daemon is unprivileged, so it only puts each archive in `images` in the state directory, named by its checksum.
//! The node's root part imports it, and says so with an [`ImportNote`] in a folder of its own. Of two archives with
//! one image name, the one with the later modification time stands.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::config::Config;
use crate::disk::{self, Allowance, ImportNote, Layout, ROOM_WANTED, Stamp};
use crate::object::Checksum;
use crate::oci::Descriptor;
use crate::sources::snapshots::Snapshots;
use crate::transfer::{Cancellation, Failure, OrFail};

/// Then the fetch fails, which shows in the status, and is tried again.
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Where the node notes its imports. `None` if there is no node to wait for.
pub fn imported_images(config: &Config) -> Option<PathBuf> {
    config.node.enabled.then(|| config.node.imported())
}

/// Whether the node has all the images of these archives, or there is no node.
pub fn are_imported(config: &Config, archives: &[Checksum]) -> bool {
    let is_imported = |digest| note(config, digest).is_some_and(|note| note.imported.is_some());
    !config.node.enabled || archives.iter().copied().all(is_imported)
}

fn note(config: &Config, digest: Checksum) -> Option<ImportNote> {
    let file = imported_images(config)?.join(digest.hex());
    ImportNote::FORMAT.read_json(&file).ok()?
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

    /// The archives that the folder lacks. It fails unless there is room for what has not `arrived` of them.
    pub fn lacking<'i>(
        &self,
        images: &'i [Descriptor],
        arrived: impl Fn(&Descriptor) -> u64,
    ) -> Result<Vec<&'i Descriptor>, Failure> {
        let lacking = Vec::from_iter(images.iter().filter(|it| !self.has_whole(it.digest)));
        let mut bytes = 0;
        for image in &lacking {
            bytes = image
                .size
                .saturating_sub(arrived(image))
                .saturating_add(bytes);
            self.require_room(image, bytes)?;
        }
        Ok(lacking)
    }

    /// Leaves each archive whole in the folder, and later than any other that has taken one of its names. `write` puts
    /// one that is lacking at a path.
    pub fn deliver(
        &self,
        images: &[Descriptor],
        mut write: impl FnMut(&Descriptor, &Path) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let is_ours = |name: &String| {
            images
                .iter()
                .any(|it| self.archive(it.digest).ends_with(name))
        };
        for image in images {
            let archive = self.archive(image.digest);
            if !self.has_whole(image.digest) {
                self.add(image, &mut write)?;
            } else if note(self.config, image.digest)
                .is_some_and(|it| !it.replaced_by.iter().all(is_ours))
            {
                self.date_last(&archive).at(&archive)?;
            }
        }
        Ok(())
    }

    /// The node has checked one that it has imported.
    fn has_whole(&self, digest: Checksum) -> bool {
        let found = || File::open(self.archive(digest)).and_then(disk::checksum_of);
        self.is_imported(digest) || found().is_ok_and(|found| found == digest)
    }

    fn is_imported(&self, digest: Checksum) -> bool {
        let stamp = self.archive(digest).metadata().ok().as_ref().map(Stamp::of);
        stamp.is_some() && note(self.config, digest).is_some_and(|note| note.imported == stamp)
    }

    /// Dates a file as the newest by the other archives' dates, since a box without a clock may be back in the past.
    fn date_last(&self, file: &Path) -> io::Result<()> {
        let mut date = SystemTime::now();
        for entry in fs::read_dir(&self.path)? {
            date = date.max(entry?.metadata()?.modified()? + Duration::from_secs(1));
        }
        File::open(file)?.set_modified(date)
    }

    /// Otherwise the node is told how much is wanted, and removes images that nothing needs.
    fn require_room(&self, image: &Descriptor, bytes: u64) -> Result<(), Failure> {
        disk::create_private_dir(&self.path).at(&self.path)?;
        Allowance(&self.path).ask(0, bytes).map_err(|error| {
            // The next sweep removes it.
            let _ = ROOM_WANTED.write_json(&self.path.join(ROOM_WANTED.name), &bytes);
            let title = image.annotation(Descriptor::TITLE).unwrap_or_default();
            Failure::no_room(&format!("{title}: {error}")).may_pass()
        })
    }

    fn add(
        &self,
        image: &Descriptor,
        write: impl FnOnce(&Descriptor, &Path) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (archive, draft) = (self.archive(image.digest), self.path.join(".draft"));
        let added = write(image, &draft)
            .and_then(|()| self.date_last(&draft).at(&draft))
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
        let start = Instant::now();
        while self.config.node.enabled && !self.is_imported(image.digest) {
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

    /// Removes the archives that are not `wanted`, not of a snapshot that is kept, and not needed by a kept revision.
    pub fn sweep(&self, wanted: &[Checksum]) {
        let sources = Snapshots::all(&self.config.state_dir);
        let kept = sources
            .flat_map(|snapshots| snapshots.kept())
            .flat_map(|about| about.images);
        let digests = kept.chain(wanted.iter().copied());
        let needed: HashSet<_> = digests.map(|digest| self.archive(digest)).collect();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().replace(".tar", "");
            let note =
                Checksum::parse(&format!("sha256:{name}")).and_then(|it| note(self.config, it));
            if !needed.contains(&entry.path()) && !note.is_some_and(|note| note.needed) {
                // One that stays is tried again with the next bundle.
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn archive(&self, digest: Checksum) -> PathBuf {
        self.path.join(format!("{}.tar", digest.hex()))
    }
}
