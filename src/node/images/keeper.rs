//! The service that looks after containerd's images.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::catalog::Catalog;
use super::ctr::{self, Images};
use super::importer::Importer;
use super::layers::{self, Layer};
use super::notes::{self, Named};
use super::salvage::Salvage;
use super::unused;
use crate::diagnostic::Diagnostic;
use crate::disk::{ImportNote, Space, Stamp};
use crate::node::paths::{DataDir, create_public_dir};
use crate::node::round::Round;
use crate::node::{containers, space};
use crate::object::Checksum;
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-images";
/// Polling sees a stick that is mounted over a folder, and tells a finished copy from one that goes on.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// containerd's database changes with every container, and asking it costs a process.
const LIST_SPACING: Duration = Duration::from_secs(3);
/// The kubelet waits for the first imports, so that its pods find their images, but not for longer than this.
const START_LIMIT: Duration = Duration::from_secs(30);
/// Reading every image takes a while on a slow card, so the pods of a boot go first.
const CHECK_DELAY: Duration = Duration::from_secs(10);
const RESTORE_SPACING: Duration = Duration::from_secs(30);
/// An image that was just pulled has no container yet.
const NEW_IMAGE: Duration = Duration::from_secs(120);

pub async fn run(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    let its_round = round.clone();
    let Some(keeper) = blocking(move || Keeper::open(its_round)).await? else {
        // The round is about to end, and no pod may start meanwhile.
        return std::future::pending().await;
    };
    let layers = keeper.catalog.layers.clone();
    let check = async {
        sleep(CHECK_DELAY).await;
        // A thread of the runtime's would hold up the end of the process.
        let (found, answer) = tokio::sync::oneshot::channel();
        let its_round = round.clone();
        std::thread::Builder::new().spawn(move || found.send(find_damage(&its_round, &layers)))?;
        if let Some(damage) = answer.await?? {
            blocking(move || round.machine().doubt().raise(&round.data_dir(), &damage)).await?;
        }
        anyhow::Ok(())
    };
    let ((), never) = tokio::try_join!(check, keep(keeper, ready))?;
    Ok(never)
}

async fn keep(mut keeper: Keeper, ready: Ready) -> anyhow::Result<Infallible> {
    loop {
        let supply = blocking(move || {
            keeper.supply();
            keeper
        });
        let mut supply = std::pin::pin!(supply);
        let in_time = tokio::time::timeout(START_LIMIT, &mut supply).await;
        ready.signal();
        let mut supplied = match in_time {
            Ok(done) => done,
            Err(_) => supply.await,
        };
        keeper = blocking(move || {
            supplied.tidy();
            supplied
        })
        .await;
        sleep(POLL_INTERVAL).await;
    }
}

/// Says what is damaged, as by a worn card or by `fsck`. Blocks for as long as it takes to read every image.
fn find_damage(round: &Round, layers: &BTreeMap<String, Layer>) -> anyhow::Result<Option<String>> {
    let data_dir = round.data_dir();
    if let Some(blob) = layers::damaged_blob(&data_dir) {
        return Ok(Some(format!("{} is damaged", blob.display())));
    }
    for key in layers::damaged_layers(&data_dir, layers) {
        // Its image may have been removed meanwhile, and even unpacked again elsewhere.
        let folder = layers[&key].folder(&data_dir);
        if ctr::layer_keys(round.programs())?.contains(&key)
            && ctr::layer_folder(round.programs(), &key)? == folder
        {
            return Ok(Some(format!(
                "the layer in {} is damaged",
                folder.display()
            )));
        }
    }
    Ok(None)
}

/// containerd's images, and the state of its database when they were listed.
struct Listing {
    images: Images,
    database: Option<Stamp>,
    at: Instant,
}

impl Listing {
    fn take(round: &Round) -> anyhow::Result<Self> {
        Ok(Self {
            database: database_stamp(round),
            images: ctr::images(round.programs())?,
            at: Instant::now(),
        })
    }
}

fn database_stamp(round: &Round) -> Option<Stamp> {
    let [database, _] = round.data_dir().containerd_databases();
    Some(Stamp::of(&database.metadata().ok()?))
}

/// Its methods block.
struct Keeper {
    round: Arc<Round>,
    data_dir: DataDir,
    importer: Importer,
    listing: Listing,
    named: Named,
    catalog: Catalog,
    saved_catalog: Catalog,
    published_notes: Option<BTreeMap<String, ImportNote>>,
    /// When each image appeared. `None` for one that was there at the start.
    arrivals: BTreeMap<Checksum, Option<Instant>>,
    /// The last try to restore the salvage, if that failed.
    failed_restore: Option<(Instant, Diagnostic)>,
    /// The catalog has yet to follow the listing.
    is_behind: bool,
    /// What the last search for unused images was made for.
    swept: Option<Sweep>,
}

#[derive(Clone, Copy, PartialEq)]
struct Sweep {
    listed_at: Instant,
    lacks_room: bool,
    spared_names: usize,
    new_images: usize,
}

impl Keeper {
    /// `None` if containerd's scratch has to go first.
    fn open(round: Arc<Round>) -> anyhow::Result<Option<Self>> {
        let data_dir = round.data_dir();
        let listing = Listing::take(&round)?;
        let mut catalog = Catalog::read(&data_dir)?;
        let keys = ctr::layer_keys(round.programs())?;
        let saved_catalog = catalog.clone();
        catalog.forget_other_layers(&data_dir, &keys);
        // Once a container has run, the machine has been up since every layer was unpacked or vouched for.
        if !containers::any_was_started()
            && keys.iter().any(|key| !catalog.layers.contains_key(key))
        {
            catalog.images.extend(listing.images);
            // Without it, only the images that came last are missed by the salvage.
            let _ = catalog.write(&data_dir);
            let why = "the machine stopped before an image was known to be on the disk";
            round.machine().doubt().raise(&data_dir, why)?;
            return Ok(None);
        }
        // The same layers are about to be unpacked again, and must not pass for the synced ones after a power cut.
        if Salvage::new(&data_dir).is_pending() && catalog != saved_catalog {
            catalog.write(&data_dir)?;
        }
        create_public_dir(&round.config().node.imported())?;
        Ok(Some(Self {
            importer: Importer::open(round.clone())?,
            arrivals: listing
                .images
                .values()
                .map(|it| (it.digest, None))
                .collect(),
            listing,
            named: Named::default(),
            catalog,
            saved_catalog,
            published_notes: None,
            failed_restore: None,
            is_behind: true,
            swept: None,
            data_dir,
            round,
        }))
    }

    /// Brings in what pods wait for.
    fn supply(&mut self) {
        let may_differ = database_stamp(&self.round) != self.listing.database;
        if may_differ && self.listing.at.elapsed() >= LIST_SPACING {
            self.list();
        }
        self.restore();
        if self.importer.pass(&self.listing.images) {
            self.list();
        }
    }

    /// While containerd restarts, the last listing stands.
    fn list(&mut self) {
        if let Ok(listing) = Listing::take(&self.round) {
            self.listing = listing;
            self.is_behind = true;
        }
    }

    fn restore(&mut self) {
        let salvage = Salvage::new(&self.data_dir);
        let must_wait = |(at, _): &(Instant, _)| at.elapsed() < RESTORE_SPACING;
        if !salvage.is_pending() || self.failed_restore.as_ref().is_some_and(must_wait) {
            return;
        }
        let programs = self.round.programs();
        let restored = salvage
            .restore(programs, &self.catalog.images, &self.listing.images)
            .and_then(|()| Ok(sync_containerd(&self.data_dir)?))
            .and_then(|()| salvage.discard());
        self.failed_restore = restored.err().map(|error| {
            let problem = Diagnostic::new(format!("an image cannot be unpacked again: {error:#}"))
                .in_file(salvage.folder())
                .with_remedy("make room on that disk; or delete this folder, and the image is pulled or imported");
            (Instant::now(), problem)
        });
        self.list();
    }

    /// Does what can wait until the kubelet has started.
    fn tidy(&mut self) {
        if self.named.refresh(self.round.config()) {
            self.swept = None;
        }
        let named = self.named.images.as_ref();
        let named = named.map(|named| unused::resolve(&self.listing.images, named.all()));
        let mut problems = self.importer.problems();
        // A failure here is most often a containerd that restarts, and each step is tried again in a second.
        if self.is_behind && self.follow_listing().is_ok() {
            self.is_behind = false;
        }
        if let Some(named) = &named
            && let Err(error) = self.remove_unused(named)
        {
            tracing::debug!("unused images stay for now: {error:#}");
        }
        if let Err(error) = self.save(named.as_ref()) {
            let problem = Diagnostic::new(format!("the list of images cannot be saved: {error}"));
            problems.push(
                problem
                    .in_file(self.data_dir.root())
                    .with_remedy("make room on that disk"),
            );
        }
        if Salvage::new(&self.data_dir).is_pending() {
            problems.extend(self.failed_restore.iter().map(|(_, it)| it.clone()));
        }
        self.round.report(NAME, &problems);
    }

    /// Syncs the new layers, and notes them and the images in the catalog.
    fn follow_listing(&mut self) -> anyhow::Result<()> {
        let (programs, images) = (self.round.programs(), &self.listing.images);
        if !Salvage::new(&self.data_dir).is_pending() {
            self.catalog.images.clear();
        }
        self.catalog.images.extend(images.clone());
        let digests: BTreeSet<_> = self.catalog.images.values().map(|it| it.digest).collect();
        self.catalog.once_named.retain(|it| digests.contains(it));
        self.arrivals.retain(|it, _| digests.contains(it));
        for digest in digests {
            self.arrivals.entry(digest).or_insert(Some(Instant::now()));
        }

        let keys = ctr::layer_keys(programs)?;
        self.catalog.forget_other_layers(&self.data_dir, &keys);
        let (known, data_dir) = (&mut self.catalog.layers, &self.data_dir);
        let new: Vec<_> = keys
            .into_iter()
            .filter(|key| !known.contains_key(key))
            .collect();
        if !new.is_empty() {
            sync_containerd(data_dir)?;
        }
        for key in new {
            let layer = Layer::measure(data_dir, &ctr::layer_folder(programs, &key)?)?;
            known.insert(key, layer);
        }
        Ok(())
    }

    /// An image that a revision has named goes once no kept one does. Any other may be one that an operator picks, or
    /// that someone has put there for later, so it goes only for room.
    fn remove_unused(&mut self, named: &BTreeSet<Checksum>) -> anyhow::Result<()> {
        let room = Space::of(&self.data_dir.containerd())?;
        let is_new = |since: &Option<Instant>| since.is_some_and(|it| it.elapsed() < NEW_IMAGE);
        let sweep = Sweep {
            listed_at: self.listing.at,
            lacks_room: space::is_low(room)
                || self.importer.lacks_room()
                || room.for_copies() < notes::room_wanted(self.round.config()),
            spared_names: self.importer.names().count(),
            new_images: self.arrivals.values().filter(|it| is_new(it)).count(),
        };
        if self.swept == Some(sweep) {
            return Ok(());
        }
        let images = &self.listing.images;
        self.catalog.once_named.extend(named);
        let archived = unused::resolve(images, self.importer.names());
        let may_go = |digest: Checksum| {
            let is_old = self.arrivals.get(&digest).is_some_and(|it| !is_new(it));
            (self.catalog.once_named.contains(&digest) || (sweep.lacks_room && is_old))
                && !named.contains(&digest)
                && !archived.contains(&digest)
        };
        if !unused::names_of(images, may_go).is_empty() {
            let programs = self.round.programs();
            let in_use = unused::resolve(images, ctr::containers_images(programs)?.iter());
            let names = unused::names_of(images, |it| may_go(it) && !in_use.contains(&it));
            if !names.is_empty() {
                ctr::remove(programs, &names)?;
                let tags = names.iter().filter(|name| !name.contains("sha256:"));
                let tags = Vec::from_iter(tags.copied()).join(", ");
                tracing::info!("removed images that nothing needs: {tags}");
                self.list();
            }
        }
        self.swept = Some(sweep);
        Ok(())
    }

    fn save(&mut self, named: Option<&BTreeSet<Checksum>>) -> std::io::Result<()> {
        if self.catalog != self.saved_catalog {
            self.catalog.write(&self.data_dir)?;
            self.saved_catalog = self.catalog.clone();
        }
        let notes = self.importer.notes(&self.listing.images, named);
        if self.published_notes.as_ref() != Some(&notes) {
            notes::publish(&self.round.config().node.imported(), &notes)?;
            self.published_notes = Some(notes);
        }
        Ok(())
    }
}

/// containerd does not sync what it unpacks, so a power cut would leave an image of empty files.
fn sync_containerd(data_dir: &DataDir) -> std::io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(data_dir.containerd())?)?)
}
