//! Keeps the images of every archive in containerd.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::archives::{Archive, Origin, Scan, Stamp};
use super::ledger::Ledger;
use super::{ctr, own};
use crate::disk::Room;
use crate::node::paths::create_public_dir;
use crate::node::round::Round;
use crate::object::{Checksum, Diagnostic};
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-images";
/// Polling sees a stick that is mounted over a folder, and tells a finished copy from one that goes on.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// containerd's database changes with every container, and asking it costs a process.
const LIST_SPACING: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// The kubelet waits for the first imports, so that its pods find their images, but not for longer than this.
const START_LIMIT: Duration = Duration::from_secs(30);

pub async fn keep_imported(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    let mut importer = blocking(move || Importer::open(round)).await?;
    loop {
        let pass = blocking(move || importer.pass().map(|()| importer));
        let mut pass = std::pin::pin!(pass);
        let in_time = tokio::time::timeout(START_LIMIT, &mut pass).await;
        ready.signal();
        importer = match in_time {
            Ok(done) => done?,
            Err(_) => pass.await?,
        };
        sleep(POLL_INTERVAL).await;
    }
}

struct Failure {
    stamp: Stamp,
    problem: Diagnostic,
    attempts: u32,
    next_try: Instant,
}

/// The names of containerd's images, and the state of its database when they were listed.
struct Listing {
    names: BTreeSet<String>,
    database: Option<Stamp>,
    at: Instant,
}

impl Listing {
    fn take(round: &Round) -> anyhow::Result<Self> {
        Ok(Self {
            database: database_stamp(round),
            names: ctr::image_names(round.programs())?,
            at: Instant::now(),
        })
    }
}

fn database_stamp(round: &Round) -> Option<Stamp> {
    let database = round
        .data_dir()
        .containerd()
        .join("io.containerd.metadata.v1.bolt/meta.db");
    Some(Stamp::of(&database.metadata().ok()?))
}

/// Its methods block.
struct Importer {
    round: Arc<Round>,
    ledger: Ledger,
    listing: Listing,
    last_scan: Scan,
    failures: BTreeMap<PathBuf, Failure>,
}

impl Importer {
    fn open(round: Arc<Round>) -> anyhow::Result<Self> {
        let data_dir = round.data_dir();
        own::write_archives(round.programs(), &data_dir.own_images())?;
        create_public_dir(&round.config().node.imported())?;
        Ok(Self {
            ledger: Ledger::open(data_dir.root())?,
            listing: Listing::take(&round)?,
            last_scan: Scan::of(&round),
            failures: BTreeMap::new(),
            round,
        })
    }

    fn pass(&mut self) -> anyhow::Result<()> {
        let may_differ = database_stamp(&self.round) != self.listing.database;
        // While containerd restarts, the last listing stands.
        if may_differ
            && self.listing.at.elapsed() >= LIST_SPACING
            && let Ok(listing) = Listing::take(&self.round)
        {
            self.listing = listing;
        }
        let scan = Scan::of(&self.round);
        let mut replaced = BTreeSet::new();
        for archive in &scan.archives {
            let is_settled = self.last_scan.archives.contains(archive);
            // An earlier archive has just taken one of its names, and the later one must stand.
            let is_displaced = self.ledger.shares_name(archive, &replaced);
            if is_settled && (is_displaced || self.is_due(archive)) {
                replaced.extend(self.import(archive, &scan.archives));
            }
        }
        self.failures.retain(|path, failure| {
            let is_same =
                |archive: &Archive| archive.path == *path && archive.stamp == failure.stamp;
            scan.archives.iter().any(is_same)
        });
        let mut problems = scan.problems.clone();
        problems.extend(
            self.failures
                .values()
                .map(|failure| failure.problem.clone()),
        );
        if let Err(error) = self.acknowledge(&scan.archives) {
            let folder = self.round.config().node.imported();
            problems
                .push(Diagnostic::new(format!("cannot note an import: {error}")).in_file(folder));
        }
        self.round.report(NAME, &problems);
        self.last_scan = scan;
        Ok(())
    }

    fn is_due(&self, archive: &Archive) -> bool {
        let failure = self.failures.get(&archive.path);
        let must_wait =
            failure.is_some_and(|it| it.stamp == archive.stamp && Instant::now() < it.next_try);
        !must_wait && !self.ledger.is_imported(archive, &self.listing.names)
    }

    /// Gives the names that were imported, and notes a failure.
    fn import(&mut self, archive: &Archive, all: &[Archive]) -> BTreeSet<String> {
        let earlier = self
            .failures
            .remove(&archive.path)
            .map_or(0, |failure| failure.attempts);
        // Looking for room costs nothing, so it does not back off.
        let (outcome, attempts) = match self.require_room(archive) {
            Ok(()) => (self.try_import(archive), earlier + 1),
            Err(problem) => (Err(problem), 0),
        };
        match outcome {
            Ok(names) => {
                let listed = names
                    .iter()
                    .map(String::as_str)
                    .collect::<Vec<_>>()
                    .join(", ");
                tracing::info!("imported {listed} from {}", archive.path.display());
                self.listing.names.extend(names.clone());
                self.ledger.record(archive, names.clone(), all);
                names
            }
            Err(problem) => {
                let delay =
                    crate::timing::doubling(FIRST_RETRY, LONGEST_RETRY, attempts.saturating_sub(1));
                let failure = Failure {
                    stamp: archive.stamp,
                    problem: problem.in_file(&archive.path),
                    attempts,
                    next_try: Instant::now() + delay,
                };
                self.failures.insert(archive.path.clone(), failure);
                BTreeSet::new()
            }
        }
    }

    /// On a full disk the kubelet would delete the images again, and the two would wear the disk out in turn.
    fn require_room(&self, archive: &Archive) -> Result<(), Diagnostic> {
        let data_dir = self.round.data_dir();
        let Ok(disk) = Room::of(data_dir.root()) else {
            return Ok(());
        };
        // containerd keeps the layers both packed and unpacked.
        let needed = archive.stamp.size.saturating_mul(2);
        if disk.for_copies() >= needed {
            return Ok(());
        }
        let message = format!(
            "it is not imported, since that takes {} MB of free disk",
            needed >> 20
        );
        Err(Diagnostic::new(message)
            .with_remedy(format!("make room in {}", data_dir.root().display())))
    }

    fn try_import(&self, archive: &Archive) -> Result<BTreeSet<String>, Diagnostic> {
        let import = || {
            let names = ctr::import(self.round.programs(), archive.open(&self.round)?)?;
            // containerd does not sync what it unpacks, so a power cut would leave an image of empty files.
            rustix::fs::syncfs(File::open(self.round.data_dir().containerd())?)?;
            anyhow::Ok(names)
        };
        let problem = match import() {
            Ok(names) if !names.is_empty() => return Ok(names),
            Ok(_) => "it holds no image with a name, for this machine's processor".into(),
            Err(error) => format!("it cannot be imported: {error:#}"),
        };
        Err(Diagnostic::new(problem)
            .with_remedy("write it again, with `docker save NAME:TAG` or `podman save`"))
    }

    /// Tells the daemon which archives of bundles are in, by an empty file for each.
    fn acknowledge(&self, archives: &[Archive]) -> std::io::Result<()> {
        let is_in = |archive: &&Archive| {
            archive.origin == Origin::Bundle
                && self.ledger.is_imported(archive, &self.listing.names)
        };
        let checksum = |archive: &Archive| {
            Checksum::parse(&format!("sha256:{}", archive.path.file_stem()?.to_str()?))
        };
        let folder = self.round.config().node.imported();
        let checksums = archives.iter().filter(is_in).filter_map(checksum);
        let mut missing: BTreeSet<_> = checksums
            .map(|checksum| folder.join(checksum.hex()))
            .collect();
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            if !missing.remove(&path) {
                fs::remove_file(path)?;
            }
        }
        for path in missing {
            File::create(path)?.set_permissions(Permissions::from_mode(0o644))?;
        }
        Ok(())
    }
}
