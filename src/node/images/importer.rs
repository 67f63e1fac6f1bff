//! Keeps the images of every archive in containerd. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::archives::{Archive, Origin, Scan};
use super::ctr::{self, Images};
use super::ledger::Ledger;
use super::{own, unused};
use crate::diagnostic::Diagnostic;
use crate::disk::{ImportNote, Space, Stamp, checksum_of};
use crate::node::round::Round;
use crate::object::Checksum;

const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

struct Failure {
    stamp: Stamp,
    problem: Diagnostic,
    attempts: u32,
    next_try: Instant,
}

pub struct Importer {
    round: Arc<Round>,
    ledger: Ledger,
    last_scan: Scan,
    failures: BTreeMap<PathBuf, Failure>,
    lacks_room: bool,
}

impl Importer {
    pub fn open(round: Arc<Round>) -> anyhow::Result<Self> {
        let data_dir = round.data_dir();
        own::write_archives(round.programs(), &data_dir.own_images())?;
        let last_scan = Scan::of(&round);
        let mut ledger = Ledger::open(data_dir.root())?;
        ledger.assume_order(&last_scan.archives);
        Ok(Self {
            ledger,
            last_scan,
            failures: BTreeMap::new(),
            lacks_room: false,
            round,
        })
    }

    /// Imports what is due. Gives whether it tried any, so that `present` is out of date.
    pub fn pass(&mut self, present: &Images) -> bool {
        let scan = Scan::of(&self.round);
        let mut has_tried = false;
        self.lacks_room = false;
        for archive in &scan.archives {
            let is_settled = self.last_scan.archives.contains(archive);
            if is_settled && self.is_due(archive, &scan, present) {
                has_tried |= self.import(archive, &scan.archives);
            }
        }
        self.failures.retain(|path, failure| {
            let is_same =
                |archive: &Archive| archive.path == *path && archive.stamp == failure.stamp;
            scan.archives.iter().any(is_same)
        });
        self.last_scan = scan;
        has_tried
    }

    pub fn problems(&self) -> Vec<Diagnostic> {
        let failures = self.failures.values().map(|failure| &failure.problem);
        let problems = self.last_scan.problems.iter().chain(failures);
        problems.cloned().collect()
    }

    /// An archive waits for room.
    pub fn lacks_room(&self) -> bool {
        self.lacks_room
    }

    /// The names that an archive would bring back at once if they were removed.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let archives = self.last_scan.archives.iter();
        archives.flat_map(|archive| self.ledger.names(archive))
    }

    /// The daemon's notes, by checksum, on the archives of bundles that have been imported at some time.
    pub fn notes(
        &self,
        present: &Images,
        named: Option<&BTreeSet<Checksum>>,
    ) -> BTreeMap<String, ImportNote> {
        let note = |archive: &Archive| {
            let checksum = archive.stated_checksum()?;
            let replacers = self.ledger.replacers(archive);
            let replaced_by: BTreeSet<_> = replacers
                .filter_map(|path| Some(path.file_name()?.to_str()?.into()))
                .collect();
            let images = unused::resolve(present, self.ledger.names(archive));
            let is_imported = self.ledger.is_imported(archive, present);
            let note = ImportNote {
                imported: is_imported.then_some(archive.stamp),
                // While it is not known what the archive holds or what is named, it may be the only copy.
                needed: !is_imported || named.is_none_or(|named| !named.is_disjoint(&images)),
                replaced_by,
            };
            let is_known =
                self.ledger.names(archive).next().is_some() || !note.replaced_by.is_empty();
            is_known.then(|| (checksum.hex(), note))
        };
        self.last_scan.archives.iter().filter_map(note).collect()
    }

    fn is_due(&self, archive: &Archive, scan: &Scan, present: &Images) -> bool {
        let failure = self.failures.get(&archive.path);
        let must_wait =
            failure.is_some_and(|it| it.stamp == archive.stamp && Instant::now() < it.next_try);
        // Of two archives with one name the later must stand, also when the earlier was imported last.
        let mut earlier = scan
            .archives
            .iter()
            .take_while(|it| it.path != archive.path);
        let is_displaced =
            earlier.any(|it| self.ledger.replacers(archive).any(|by| *by == it.path));
        !must_wait && (is_displaced || !self.ledger.is_imported(archive, present))
    }

    /// Gives whether containerd was asked, and notes a failure.
    fn import(&mut self, archive: &Archive, all: &[Archive]) -> bool {
        let earlier = self
            .failures
            .remove(&archive.path)
            .map_or(0, |failure| failure.attempts);
        // Looking for room costs nothing, so it does not back off.
        let (outcome, attempts) = match self.require_room(archive) {
            Ok(()) => (self.try_import(archive), earlier + 1),
            Err(problem) => (Err(problem), 0),
        };
        self.lacks_room |= attempts == 0;
        match outcome {
            Ok(names) => {
                let listed = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
                tracing::info!("imported {listed} from {}", archive.path.display());
                self.ledger.record(archive, names, all);
            }
            Err(problem) => {
                let delay = match attempts {
                    0 => Duration::ZERO,
                    _ => crate::timing::doubling(FIRST_RETRY, LONGEST_RETRY, attempts - 1),
                };
                let failure = Failure {
                    stamp: archive.stamp,
                    problem: problem.in_file(&archive.path),
                    attempts,
                    next_try: Instant::now() + delay,
                };
                self.failures.insert(archive.path.clone(), failure);
            }
        }
        attempts > 0
    }

    fn require_room(&self, archive: &Archive) -> Result<(), Diagnostic> {
        let folder = self.round.data_dir().containerd();
        // containerd keeps the layers both packed and unpacked.
        let needed = archive.stamp.size.saturating_mul(2);
        // Without our own small images no pod can start, not even one that would make room.
        if archive.origin == Origin::Own
            || Space::of(&folder).map_or(true, |it| it.for_copies() >= needed)
        {
            return Ok(());
        }
        let message = format!(
            "it is not imported, since that takes {} MB of free disk beyond the reserve",
            needed >> 20
        );
        Err(Diagnostic::new(message).with_remedy(format!("make room in {}", folder.display())))
    }

    fn try_import(&self, archive: &Archive) -> Result<BTreeSet<String>, Diagnostic> {
        let import = || {
            if let Some(stated) = archive.stated_checksum() {
                let found = checksum_of(archive.open(&self.round)?)?;
                anyhow::ensure!(found == stated, "it is damaged");
            }
            ctr::import(self.round.programs(), archive.open(&self.round)?)
        };
        let problem = match import() {
            Ok(names) if !names.is_empty() => return Ok(names),
            Ok(_) => "it holds no image with a name".into(),
            Err(error) => format!("it cannot be imported: {error:#}"),
        };
        let remedy = match archive.origin {
            Origin::Bundle => "deliver a bundle with a good copy of it",
            _ => "write it again for this machine, with `docker save NAME:TAG` or `podman save`",
        };
        Err(Diagnostic::new(problem).with_remedy(remedy))
    }
}
