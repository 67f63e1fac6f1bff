//! Keeps containerd's images equal to the archives and the salvage, and the catalog equal to containerd.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use super::ctr::{self, Images};
use super::importer::Importer;
use super::layers::Layer;
use super::notes::{self, Named};
use super::salvage::Salvage;
use super::stock::Stock;
use super::unused::{self, Sweeper, Wishes};
use crate::diagnostic::Diagnostic;
use crate::disk::{ImportNote, Space, Stamp};
use crate::node::paths::{DataDir, create_public_dir};
use crate::node::round::Round;
use crate::node::{containers, space};
use crate::object::Checksum;

/// containerd's database changes with every container, and asking it costs a process.
const LIST_SPACING: Duration = Duration::from_secs(3);
const RESTORE_SPACING: Duration = Duration::from_secs(30);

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
pub struct Keeper {
    round: Arc<Round>,
    stock: Arc<Stock>,
    data_dir: DataDir,
    importer: Importer,
    listing: Listing,
    named: Named,
    catalog: Catalog,
    saved_catalog: Catalog,
    published_notes: Option<BTreeMap<String, ImportNote>>,
    sweeper: Sweeper,
    /// The last try to restore the salvage, if that failed.
    failed_restore: Option<(Instant, Diagnostic)>,
    /// The catalog has yet to follow the listing.
    is_behind: bool,
}

impl Keeper {
    /// `None` if containerd's scratch has to go first.
    pub fn open(round: Arc<Round>, stock: Arc<Stock>) -> anyhow::Result<Option<Self>> {
        let Some(_turn) = stock.turn() else {
            return Ok(None);
        };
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
            sweeper: Sweeper::new(&listing.images),
            listing,
            named: Named::default(),
            catalog,
            saved_catalog,
            published_notes: None,
            failed_restore: None,
            is_behind: true,
            data_dir,
            round,
            stock,
        }))
    }

    pub fn layers(&self) -> &BTreeMap<String, Layer> {
        &self.catalog.layers
    }

    /// Brings in what pods wait for.
    pub fn supply(&mut self) {
        let Some(_turn) = self.stock.turn() else {
            return;
        };
        if self.stock.current().is_none() {
            self.stock.publish(&self.listing.images);
        }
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
            self.stock.publish(&listing.images);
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

    /// Does what can wait until the kubelet has started, and gives all that is wrong.
    pub fn tidy(&mut self) -> Vec<Diagnostic> {
        let Some(_turn) = self.stock.turn() else {
            return Vec::new();
        };
        if self.named.refresh(self.round.config()) {
            self.sweeper.look_again();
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
        problems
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
        self.sweeper.follow(digests);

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

    fn remove_unused(&mut self, named: &BTreeSet<Checksum>) -> anyhow::Result<()> {
        // A pull has brought an image, or moved a tag, since the listing.
        if self.stock.current().as_deref() != Some(&self.listing.images) {
            return Ok(());
        }
        let room = Space::of(&self.data_dir.containerd())?;
        self.catalog.once_named.extend(named);
        let wishes = Wishes {
            listed_at: self.listing.at,
            named,
            once_named: &self.catalog.once_named,
            archived: unused::resolve(&self.listing.images, self.importer.names()),
            lacks_room: space::is_low(room)
                || self.importer.lacks_room()
                || self.stock.lacks_room()
                || room.for_copies() < notes::room_wanted(self.round.config()),
        };
        let programs = self.round.programs();
        if self.sweeper.sweep(programs, &self.listing.images, wishes)? {
            self.list();
        }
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
