//! The steps that every kind of source shares.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::tree::Tree;
use crate::config::{Config, Source};
use crate::disk::{self, ReadError};
use crate::object::Checksum;
use crate::sources::order::{expanded_paths, refuse_missing_paths};
use crate::sources::snapshots::{About, Mark, Snapshots};
use crate::status::Timestamp;
use crate::transfer::{Cancellation, Client, Credentials, Failure, OrFail};

/// One try at one source. It has that source's folder to itself.
pub struct Fetch<'a> {
    pub config: &'a Config,
    pub source: &'a Source,
    pub cancellation: &'a Cancellation,
    snapshots: Snapshots,
    current: Option<About>,
    settings: Checksum,
    _lock: File,
}

/// An offer that has passed its kind's checks.
#[derive(Default)]
pub struct Accepted {
    pub offer: String,
    pub revision: String,
    /// Set if its signature was checked.
    pub mark: Option<Mark>,
    pub images: Vec<Checksum>,
}

/// Adds a revision's files to a tree. It is called twice: to check them, and to write them.
pub type Fill<'a> = &'a dyn Fn(&mut Tree) -> Result<(), Failure>;

impl<'a> Fetch<'a> {
    /// Waits for an earlier fetcher of the same source, which has been cancelled, to end.
    pub fn begin(
        config: &'a Config,
        source: &'a Source,
        cancellation: &'a Cancellation,
    ) -> Result<Self, Failure> {
        let snapshots = Snapshots::of(&config.state_dir, &source.name);
        let folder = snapshots.workshop("");
        disk::create_private_dir(&folder).at(&folder)?;
        let lock = File::open(&folder).at(&folder)?;
        lock.lock().at(&folder)?;
        let current = match snapshots.current() {
            Ok(current) => current,
            Err(damaged @ ReadError::Damaged { .. }) => {
                tracing::warn!("{damaged}; the source is fetched as if for the first time");
                None
            }
            Err(error) => return Err(Failure::transient(error.to_string())),
        };
        Ok(Self {
            config,
            source,
            cancellation,
            snapshots,
            current,
            settings: settings_checksum(source)?,
            _lock: lock,
        })
    }

    pub fn current(&self) -> Option<&About> {
        self.current.as_ref()
    }

    /// Whether the current snapshot came of this offer, under the present settings and keys.
    pub fn has(&self, offer: &str) -> bool {
        self.current()
            .is_some_and(|about| about.offer == offer && about.settings == self.settings)
    }

    /// The current snapshot's revision and mark, if it was verified on this line.
    pub fn mark_on(&self, line: Checksum) -> Option<(&str, &Mark)> {
        let about = self.current()?;
        let mark = about.mark.as_ref().filter(|mark| mark.line == line)?;
        Some((&about.revision, mark))
    }

    /// None if they cannot be expanded, which is the config's error and is shown as that.
    pub fn paths(&self) -> Vec<PathBuf> {
        expanded_paths(self.source, self.config).unwrap_or_default()
    }

    pub fn workshop(&self, name: &str) -> PathBuf {
        self.snapshots.workshop(name)
    }

    pub fn client(&self, ca_file: Option<&Path>, credentials: Option<Credentials>) -> Client {
        Client {
            ca_file: ca_file.map(Path::to_owned),
            credentials,
            cancellation: self.cancellation.clone(),
        }
    }

    /// Makes it the current snapshot.
    pub fn land(&self, accepted: Accepted, fill: Fill) -> Result<(), Failure> {
        let same_files = self
            .current()
            .filter(|about| about.revision == accepted.revision);
        let about = About {
            revision: accepted.revision,
            offer: accepted.offer,
            settings: self.settings,
            fetched_at: same_files.map_or(Timestamp::now().0, |about| about.fetched_at),
            mark: accepted.mark,
            images: accepted.images,
        };
        // A change of `verified` must come with a swap, since that is what readers watch.
        if same_files.is_some_and(|old| old.mark.is_some() == about.mark.is_some()) {
            return self.snapshots.update_current(&about).at(&self.workshop(""));
        }
        let revision = &about.revision;
        self.check(fill)
            .and_then(|()| self.write(&about, fill))
            .map_err(|failure| failure.of(format_args!("revision {revision}")))?;
        tracing::info!("source {} is at {revision}", self.source.name);
        Ok(())
    }

    pub fn check(&self, fill: Fill) -> Result<(), Failure> {
        let mut tree = Tree::default();
        fill(&mut tree)?;
        tree.finish()?;
        refuse_missing_paths(self.source, &self.paths(), |path| tree.has_folder(path))
            .map_err(Failure::refused)
    }

    fn write(&self, about: &About, fill: Fill) -> Result<(), Failure> {
        let folder = self.workshop("");
        let draft = self.snapshots.start_draft().at(&folder)?;
        let mut tree = Tree::writing_to(draft.tree());
        let written = fill(&mut tree)
            .and_then(|()| tree.finish())
            .and_then(|()| self.cancellation.check());
        if written.is_err() {
            self.snapshots.discard(draft);
            return written;
        }
        self.snapshots.swap_in(draft, about).at(&folder)
    }
}

fn settings_checksum(source: &Source) -> Result<Checksum, Failure> {
    let mut parts = vec![json!(source).to_string().into_bytes()];
    for file in source.verify.files() {
        parts.push(fs::read(file).at(file)?);
    }
    Ok(Checksum::of_parts(parts))
}

/// An empty folder that only the daemon's user can read, and that goes with this value. It has a fixed name, so
/// that what a killed daemon left is cleared by the next.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(folder: PathBuf) -> Result<Self, Failure> {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).at(&folder)?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
