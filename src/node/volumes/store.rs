//! The volumes, as a backup and a restore get hold of them. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use indicatif::BinaryBytes;
use serde::{Deserialize, Serialize};

use super::folders;
use super::ledger::Ledger;
use super::unfinished::UnfinishedRestore;
use crate::config::Config;
use crate::disk::{Allowance, children, create_private_dir, size_of, sync};
use crate::node::mounts;
use crate::node::paths::{DataDir, create_public_dir};
use crate::node::trust::Trust;

#[derive(Clone)]
pub struct VolumeStore(DataDir);

/// What a backup holds of them. Its field names are stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// Each PersistentVolume names its folder in full.
    data_dir: PathBuf,
    ledger: Ledger,
    /// The bytes of each.
    folders: BTreeMap<String, u64>,
}

impl Inventory {
    pub(super) fn new(data_dir: &DataDir, ledger: Ledger, folders: BTreeMap<String, u64>) -> Self {
        Self {
            data_dir: data_dir.root().into(),
            ledger,
            folders,
        }
    }

    /// Each folder's claim as `NAMESPACE/NAME`, or the folder's own name if its claim was deleted.
    pub fn names(&self) -> Vec<String> {
        self.folders.keys().map(|it| self.name_of(it)).collect()
    }

    /// The claims whose folder was gone when the backup was made.
    pub fn lacking(&self) -> Vec<String> {
        let claims = self.ledger.claims().iter();
        let lacking = claims.filter(|(_, it)| !self.folders.contains_key(&it.folder));
        lacking.map(|(claim, _)| claim.clone()).collect()
    }

    fn name_of(&self, folder: &str) -> String {
        self.ledger.claim_of(folder).unwrap_or(folder).into()
    }
}

/// A restore of volumes that has begun. Until it is finished, no claim gets a new folder and no backup is made.
pub struct Restoration<'a> {
    data_dir: &'a DataDir,
    inventory: &'a Inventory,
    /// All that this restore brings back, in this run or in one that was cut.
    restored: BTreeSet<String>,
    /// The backup's folders that have data on this machine, with the name that they have here.
    occupied: BTreeMap<String, String>,
}

impl VolumeStore {
    pub fn open(config: &Config, trust: Trust) -> anyhow::Result<Self> {
        let data_dir = DataDir::new(&config.node.data_dir);
        trust.check(&data_dir.volumes())?;
        create_public_dir(data_dir.root())?;
        trust.check(&data_dir.volumes())?;
        Ok(Self(data_dir))
    }

    pub(super) fn data_dir(&self) -> &DataDir {
        &self.0
    }

    /// A place for a backup's copies that is on the volumes' disk. `None` if there is no folder of volumes.
    pub fn scratch(&self) -> Option<PathBuf> {
        let root = self.0.volumes();
        root.is_dir().then(|| root.join(folders::BACKUP_SCRATCH))
    }

    /// The snapshot of a restore that was cut.
    pub fn unfinished_restore(&self) -> anyhow::Result<Option<String>> {
        Ok(UnfinishedRestore::read(&self.0)?.map(|it| it.snapshot))
    }

    pub fn require_no_restore(&self) -> anyhow::Result<()> {
        Ok(UnfinishedRestore::obstacle(&self.0).map_or(Ok(()), Err)?)
    }

    /// Changes nothing if it fails. With `is_own`, the backup was made of the volumes that are here.
    pub fn begin_restore<'a>(
        &'a self,
        inventory: &'a Inventory,
        snapshot: &str,
        is_own: bool,
    ) -> anyhow::Result<Restoration<'a>> {
        ensure!(
            inventory.folders.is_empty() || inventory.data_dir == self.0.root(),
            "the backup's volumes belong in {0}; set node.dataDir to {0}",
            inventory.data_dir.display()
        );
        let root = self.0.volumes();
        let earlier = UnfinishedRestore::read(&self.0)?.filter(|it| it.snapshot == snapshot);
        let mut restoration = Restoration {
            data_dir: &self.0,
            inventory,
            restored: BTreeSet::new(),
            occupied: self.occupied(inventory, is_own)?,
        };
        let draft = restoration.draft();
        create_private_dir(&root)?;
        if earlier.is_none() {
            mounts::remove_folder(&draft)?;
        }
        let needed: u64 = restoration.wanted().map(|(_, bytes)| bytes).sum();
        let room = Allowance(&root).total(size_of(&draft))?;
        ensure!(
            needed <= room,
            "the volumes take {}, and {} has room for {}; make room",
            BinaryBytes(needed),
            root.display(),
            BinaryBytes(room)
        );
        let mut folders = earlier.map(|it| it.folders).unwrap_or_default();
        folders.extend(restoration.wanted().map(|(name, _)| name.clone()));
        restoration.restored = folders.clone();
        let snapshot = snapshot.into();
        UnfinishedRestore { snapshot, folders }.write(&self.0)?;
        Ok(restoration)
    }

    fn occupied(
        &self,
        inventory: &Inventory,
        is_own: bool,
    ) -> anyhow::Result<BTreeMap<String, String>> {
        let (root, ledger) = (self.0.volumes(), Ledger::read(&self.0)?);
        let mut occupied = BTreeMap::new();
        for folder in inventory.folders.keys() {
            let is_a_name = folder.starts_with("pvc-") && !folder.contains('/');
            ensure!(is_a_name, "the backup has a volume named {folder:?}");
            let claim = inventory.name_of(folder);
            let present = ledger.claims().get(&claim).map(|it| &it.folder);
            let names = || present.into_iter().chain([folder]);
            match names().find(|name| has_data(&root.join(name))) {
                Some(name) if is_own || name == folder => {
                    occupied.insert(folder.clone(), name.clone());
                }
                // As on a spare whose database has started once, empty. Nobody can tell which of the two is wanted.
                Some(name) => bail!(
                    "the claim {claim} has other data on this machine, in {}, so nothing was restored; to get the backup's, run `trueup node reset` and move that folder away",
                    root.join(name).display()
                ),
                None => {
                    for name in names() {
                        ensure!(
                            !folders::is_mounted(name)?,
                            "a pod still has the volume of {claim}; end the pods with `trueup node reset`"
                        );
                    }
                }
            }
        }
        Ok(occupied)
    }
}

/// What cannot be read may have some.
fn has_data(folder: &Path) -> bool {
    match fs::read_dir(folder) {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

impl Restoration<'_> {
    /// Where the folders are written until they are whole. It outlives a cut.
    pub fn draft(&self) -> PathBuf {
        self.data_dir.volumes().join(folders::RESTORE_DRAFT)
    }

    /// The backup's folders that need not be fetched.
    pub fn unwanted(&self) -> impl Iterator<Item = &String> {
        self.occupied.keys()
    }

    fn wanted(&self) -> impl Iterator<Item = (&String, &u64)> {
        let folders = self.inventory.folders.iter();
        folders.filter(|(name, _)| !self.occupied.contains_key(*name))
    }

    /// Gives the folders in `fetched` their places, and each claim its folder.
    pub fn place(&self, fetched: &Path) -> anyhow::Result<()> {
        let root = self.data_dir.volumes();
        // restic syncs nothing.
        rustix::fs::syncfs(File::open(&root)?)?;
        for (name, _) in self.wanted() {
            // The kernel lets it replace only an empty folder.
            let placed = fs::rename(fetched.join(name), root.join(name));
            placed.with_context(|| format!("cannot restore {}", root.join(name).display()))?;
        }
        sync(&root)?;
        let mut ledger = Ledger::read(self.data_dir)?;
        let on_disk = children(&root).filter_map(|it| Some(it.file_name()?.to_str()?.to_owned()));
        ledger.take_in(&self.inventory.ledger, &self.occupied, &on_disk.collect());
        Ok(ledger.write(self.data_dir)?)
    }

    /// Gives the volumes that were restored, and those that were kept as they were, each with its folder.
    pub fn finish(self) -> anyhow::Result<(Vec<String>, BTreeMap<String, PathBuf>)> {
        mounts::remove_folder(&self.draft())?;
        UnfinishedRestore::remove(self.data_dir)?;
        let name = |folder: &String| self.inventory.name_of(folder);
        let kept = self.occupied.iter();
        let kept = kept.filter(|(folder, _)| !self.restored.contains(*folder));
        let kept = kept.map(|(folder, here)| (name(folder), self.data_dir.volumes().join(here)));
        Ok((self.restored.iter().map(name).collect(), kept.collect()))
    }
}
