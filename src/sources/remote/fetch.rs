//! The steps that every kind of source shares.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::json;

use super::refusal::{Case, LastRefusal};
use super::tree::Tree;
use crate::config::{Config, Source};
use crate::disk::{self, Allowance};
use crate::object::Checksum;
use crate::sources::order::{expanded_paths, refuse_missing_paths};
use crate::sources::snapshots::{
    self, About, Backwards, Inventory, Kinship, Latest, Mark, Reached, Snapshots, Trust,
    keys_checksum,
};
use crate::status::Timestamp;
use crate::transfer::{Cancellation, Client, Credentials, Failure, OrFail};

/// One try at one source. It has that source's folder to itself.
pub struct Fetch<'a> {
    pub config: &'a Config,
    pub source: &'a Source,
    pub cancellation: &'a Cancellation,
    last_refusal: &'a LastRefusal,
    snapshots: Snapshots,
    /// The last revision, as it was when the fetch began.
    latest: Latest,
    condition: Cell<Condition>,
    keys: Checksum,
    settings: Checksum,
    _lock: File,
}

/// The state of the current snapshot's files.
#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    /// No damage is known, as for a source that was never fetched.
    Whole,
    /// They have no inventory, which is optional in format 1.
    Unchecked,
    Damaged,
}

/// An offer that has passed its kind's checks.
#[derive(Default)]
pub struct Accepted {
    pub offer: String,
    pub revision: String,
    /// How far the source has come with it, if its signature was checked.
    pub mark: Option<Mark>,
    pub images: Vec<Checksum>,
}

/// How one kind of source tells whether a signed offer is newer than a revision that was reached.
pub struct Order<'a> {
    /// The config names the very commit or digest, so a person has chosen it.
    pub is_pinned: bool,
    pub kinship: &'a dyn Fn(&Reached) -> Result<Option<Kinship>, Failure>,
    pub trust: &'a dyn Fn(&Reached) -> Result<Trust, Failure>,
    /// What is wrong, and the remedy.
    pub explain: &'a dyn Fn(&Reached, Backwards) -> (String, String),
}

impl From<Reached> for Accepted {
    fn from(reached: Reached) -> Self {
        Self {
            offer: reached.offer,
            revision: reached.revision,
            mark: Some(reached.mark),
            images: Vec::new(),
        }
    }
}

/// Adds a revision's files to a tree. It is called twice: to check them, and to write them.
pub type Fill<'a> = &'a dyn Fn(&mut Tree) -> Result<(), Failure>;

impl<'a> Fetch<'a> {
    /// Waits for an earlier fetcher of the same source, which has been cancelled, to end.
    pub fn begin(
        config: &'a Config,
        source: &'a Source,
        cancellation: &'a Cancellation,
        last_refusal: &'a LastRefusal,
    ) -> Result<Self, Failure> {
        let snapshots = Snapshots::of(&config.state_dir, &source.name);
        let folder = snapshots.work_dir();
        disk::create_private_dir(folder).at(folder)?;
        let lock = File::open(folder).at(folder)?;
        lock.lock().at(folder)?;
        let latest = snapshots
            .latest()
            .map_err(|error| Failure::transient(error.to_string()))?;
        let condition = match &latest {
            Latest::NeverFetched => Condition::Whole,
            Latest::Current(about) if about.inventory.is_none() => Condition::Unchecked,
            Latest::Current(_) => Condition::Whole,
            Latest::Remembered(_) | Latest::Lost => Condition::Damaged,
        };
        if let Latest::Current(about) = &latest
            && let Err(error) = snapshots.remember(about)
        {
            tracing::warn!(
                "source {}: cannot keep its mark twice: {error}",
                source.name
            );
        }
        let keys = keys_checksum(&source.verify);
        Ok(Self {
            config,
            source,
            cancellation,
            last_refusal,
            snapshots,
            latest,
            condition: condition.into(),
            keys,
            settings: Checksum::of_parts([json!(source).to_string().as_bytes(), &keys.0]),
            _lock: lock,
        })
    }

    /// The revision that the source was at when the fetch began, even if its files are gone.
    pub fn current(&self) -> Option<&About> {
        match &self.latest {
            Latest::Current(about) | Latest::Remembered(about) => Some(about),
            Latest::NeverFetched | Latest::Lost => None,
        }
    }

    pub fn condition(&self) -> Condition {
        self.condition.get()
    }

    /// Reads all of the current snapshot, and compares it with its inventory.
    pub fn check_files(&self) {
        let Some(expected) = self.current().and_then(|about| about.inventory) else {
            return;
        };
        let tree = self.snapshots.link();
        let is_whole = Inventory::load_beside(&tree, expected).is_some()
            && Inventory::take(&tree).is_ok_and(|found| found.checksum() == expected);
        if !is_whole {
            self.condition.set(Condition::Damaged);
        }
    }

    /// Whether the signature of the snapshot that is current now was found good under the present keys.
    pub fn is_verified(&self) -> bool {
        self.stored().is_some_and(|it| it.keys == Some(self.keys))
    }

    /// Stores what the present keys say of the current snapshot.
    pub fn note_trust(&self, trust: Trust) -> Result<(), Failure> {
        let keys = match trust {
            Trust::Trusted => Some(self.keys),
            Trust::Withdrawn => None,
            Trust::Unknown => return Ok(()),
        };
        let Some(about) = self.stored().filter(|about| about.keys != keys) else {
            return Ok(());
        };
        let updated = self.snapshots.update_current(&About { keys, ..about });
        updated.at(self.work_dir())
    }

    /// Adopts a snapshot with no inventory that could not be written again. A box must boot with no server, so its files
    /// are taken as they are, until the server offers them again.
    pub fn adopt_if_unchecked(&self) -> Result<(), Failure> {
        let is_unchecked = |_: &About| self.condition() == Condition::Unchecked;
        let Some(mut about) = self.stored().filter(is_unchecked) else {
            return Ok(());
        };
        about.settings = Checksum::default();
        self.snapshots.adopt(&about).at(self.work_dir())?;
        self.condition.set(Condition::Whole);
        Ok(())
    }

    /// Wakes readers that have found fault with a snapshot that is whole, as after a read that failed once.
    pub fn renew_link(&self) {
        // There is no link before the first fetch, and after any other failure the next poll tries again.
        let _ = self.snapshots.renew_link();
    }

    fn stored(&self) -> Option<About> {
        self.snapshots.current().ok()?
    }

    /// Whether the current snapshot is whole and came of this offer, under the present settings and keys.
    pub fn has(&self, offer: &str) -> bool {
        let is_same = |about: &About| about.offer == offer && about.settings == self.settings;
        self.condition() == Condition::Whole
            && self.current().is_some_and(is_same)
            && (self.is_verified() || !self.source.verify.is_on())
    }

    /// Refuses a signed offer that would go backwards, and otherwise gives it the mark that follows.
    pub fn advance(&self, offered: Reached, order: &Order) -> Result<Accepted, Failure> {
        if matches!(self.latest, Latest::Lost) && !order.is_pinned {
            let [folder, mark] = self.snapshots.places().map(Path::display);
            return Err(Failure::refused(format!(
                "this node has lost both notes of how far the source has come, and cannot tell an old revision from a new one; see that the newest is offered, and delete {folder} and {mark}"
            )));
        }
        let reached = self.current().and_then(About::reached);
        let Some(current) =
            reached.filter(|it| it.mark.source_identity == offered.mark.source_identity)
        else {
            return Ok(offered.into());
        };
        match snapshots::advance(&current, &offered, order.kinship, order.trust)? {
            Ok(mark) => Ok(Reached { mark, ..offered }.into()),
            Err((reached, why)) => {
                let (cause, remedy) = (order.explain)(&reached, why);
                Err(Failure::refused(format!(
                    "{cause}, which this node has, and a verified source never goes backwards; {remedy}"
                )))
            }
        }
    }

    /// Fails at once if this offer was refused, and is not worth another download yet.
    pub fn repeat_refusal(&self, offer: &str) -> Result<(), Failure> {
        self.last_refusal.repeat(&self.case(offer))
    }

    /// Call it once the `wasted` bytes that the offer has brought are removed.
    pub fn note_refusal(&self, offer: &str, failure: &Failure, wasted: u64) {
        self.last_refusal.note(&self.case(offer), failure, wasted);
    }

    pub fn has_refused_lately(&self) -> bool {
        self.last_refusal.stands_at(Instant::now())
    }

    fn case<'o>(&self, offer: &'o str) -> Case<'o> {
        Case {
            offer,
            settings: self.settings,
            room: Allowance(self.work_dir()).total(0).unwrap_or(0),
            time: Instant::now(),
        }
    }

    /// Asks for room for a copy whose size is known before any of it is written.
    pub fn ask_for_room(&self, bytes: u64) -> Result<(), Failure> {
        let folder = self.work_dir();
        Allowance(folder).ask(0, bytes).at(folder)
    }

    /// None if they cannot be expanded, which is the config's error and is shown as that.
    pub fn paths(&self) -> Vec<PathBuf> {
        expanded_paths(self.source, self.config).unwrap_or_default()
    }

    /// Where this kind of source keeps its own files between fetches.
    pub fn work_dir(&self) -> &Path {
        self.snapshots.work_dir()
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
        let same_revision = self
            .current()
            .filter(|about| about.revision == accepted.revision);
        let mut about = About {
            revision: accepted.revision,
            offer: accepted.offer,
            settings: self.settings,
            fetched_at: same_revision.map_or(Timestamp::now().0, |about| about.fetched_at),
            keys: accepted.mark.is_some().then_some(self.keys),
            mark: accepted.mark,
            inventory: None,
            images: accepted.images,
        };
        if self.condition() == Condition::Whole
            && let Some(same) = self.stored().filter(|old| old.offer == about.offer)
        {
            about.inventory = same.inventory;
            return self.snapshots.update_current(&about).at(self.work_dir());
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
        tree.check_as_read(&self.paths())?;
        refuse_missing_paths(self.source, &self.paths(), |path| tree.has_folder(path))
            .map_err(Failure::refused)
    }

    /// Makes a new snapshot the current one. If `about` names an inventory, the files must have that one.
    pub fn write(&self, about: &About, fill: Fill) -> Result<(), Failure> {
        let folder = self.work_dir();
        let draft = self.snapshots.start_draft().at(folder)?;
        match self.fill_draft(draft.tree(), about.inventory, fill) {
            Ok(inventory) => self
                .snapshots
                .swap_in(draft, about, &inventory)
                .at(folder)?,
            Err(failure) => {
                self.snapshots.discard(draft);
                return Err(failure);
            }
        }
        self.condition.set(Condition::Whole);
        Ok(())
    }

    fn fill_draft(
        &self,
        folder: PathBuf,
        expected: Option<Checksum>,
        fill: Fill,
    ) -> Result<Inventory, Failure> {
        let mut tree = Tree::writing_to(folder.clone());
        fill(&mut tree)?;
        tree.finish()?;
        let inventory = Inventory::take(&folder).at(&folder)?;
        if expected.is_some_and(|expected| expected != inventory.checksum()) {
            return Err(Failure::transient("it has other files than it had"));
        }
        self.cancellation.check()?;
        Ok(inventory)
    }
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
