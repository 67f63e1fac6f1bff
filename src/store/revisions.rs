//! The revisions of all stacks: an index in memory, and deltas in packs.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::delta;
use super::pack::{self, NewPack, PackTable, TableRow};
use crate::disk::{Cipher, ReadError};
use crate::stack::{Revision, RevisionHead, StackName};
use crate::status::{RevisionStatus, Timestamp};

/// How many `history` shows. One more is stored, to tell what the oldest of them changed.
pub const KEPT: usize = 10;
const MOST_PACKS: usize = 64;
/// How far the packs may grow past twice their compacted size.
const SLACK: usize = 8 << 20;

pub struct NewRevision {
    pub stack: StackName,
    pub number: u32,
    pub time: Timestamp,
    pub revision: Arc<Revision>,
    pub previous: Option<Arc<Revision>>,
}

/// What to do with a damaged pack.
#[derive(Clone, Copy)]
pub enum OnDamage {
    SetAside,
    /// Leaves the file as it is, for a reader that does not hold the lock.
    Skip,
}

#[derive(Clone)]
struct IndexEntry {
    row: TableRow,
    healthy: bool,
    place: Location,
}

impl IndexEntry {
    fn is_lost(&self) -> bool {
        matches!(self.place, Location::Lost)
    }

    /// Whether revision `number` can be stored as a delta from this one.
    fn is_base_of(&self, number: u32) -> bool {
        self.row.number + 1 == number && !self.is_lost()
    }
}

#[derive(Clone)]
enum Location {
    Pack(u64),
    /// The revision is not on disk yet, perhaps because the disk is full.
    Memory {
        revision: Arc<Revision>,
        previous: Option<Arc<Revision>>,
    },
    /// A revision that it builds on was in a damaged pack.
    Lost,
}

pub struct Revisions {
    state_dir: PathBuf,
    cipher: Cipher,
    stacks: HashMap<StackName, Vec<IndexEntry>>,
    /// The stacks with something to write.
    unwritten: BTreeSet<StackName>,
    packs: Vec<u64>,
    /// The size of all packs together, and of the one that the last compaction left.
    size: usize,
    compacted_size: usize,
    /// Payloads read during the present burst of work.
    read: HashMap<u64, Vec<u8>>,
}

impl Revisions {
    pub fn open(state_dir: &Path, cipher: Cipher, on_damage: OnDamage) -> Result<Self, ReadError> {
        let mut revisions = Self {
            state_dir: state_dir.to_owned(),
            cipher,
            stacks: HashMap::new(),
            unwritten: BTreeSet::new(),
            packs: pack::list(state_dir)?,
            size: 0,
            compacted_size: 0,
            read: HashMap::new(),
        };
        for number in revisions.packs.clone() {
            match (
                pack::read_table(state_dir, number, &revisions.cipher),
                on_damage,
            ) {
                (Ok((table, size)), _) => revisions.index(number, table, size),
                (Err(ReadError::Damaged { .. }), OnDamage::Skip) => {}
                (Err(error), OnDamage::Skip) => return Err(error),
                (Err(error), OnDamage::SetAside) => {
                    error.or_rebuild::<()>()?;
                }
            }
        }
        Ok(revisions)
    }

    fn index(&mut self, pack: u64, table: PackTable, size: usize) {
        if table.replaces_earlier || self.size == 0 {
            self.size = 0;
            self.compacted_size = size;
        }
        if table.replaces_earlier {
            self.stacks.clear();
        }
        self.size += size;
        for (stack, row) in table.revisions {
            let entries = self.stacks.entry(stack).or_default();
            entries.retain(|entry| entry.row.number < row.number);
            let place = if row.whole
                || entries
                    .last()
                    .is_some_and(|last| last.is_base_of(row.number))
            {
                Location::Pack(pack)
            } else {
                Location::Lost
            };
            entries.reserve_exact(1);
            entries.push(IndexEntry {
                row,
                healthy: false,
                place,
            });
        }
        for (stack, number) in table.healthy {
            self.set_healthy(&stack, number);
        }
    }

    pub fn heads(&self) -> HashMap<StackName, RevisionHead> {
        let head = |entries: &[IndexEntry]| {
            let last = entries.last()?;
            // No files match a lost revision, so the next reading is stored whole.
            let digest = if last.is_lost() {
                Default::default()
            } else {
                last.row.digest
            };
            let healthy = entries
                .iter()
                .filter(|entry| entry.healthy && !entry.is_lost());
            Some(RevisionHead::new(
                last.row.number,
                digest,
                healthy.map(|entry| entry.row.number),
            ))
        };
        self.stacks
            .iter()
            .filter_map(|(stack, entries)| Some((stack.clone(), head(entries)?)))
            .collect()
    }

    pub fn add(
        &mut self,
        NewRevision {
            stack,
            number,
            time,
            revision,
            previous,
        }: NewRevision,
    ) {
        let entries = self.stacks.entry(stack.clone()).or_default();
        entries.retain(|entry| entry.row.number < number);
        limit_unwritten(entries);
        let base = entries.last().filter(|last| last.is_base_of(number));
        let previous = previous
            .filter(|previous| base.is_some_and(|base| base.row.digest == previous.digest()));
        let row = TableRow {
            number,
            time,
            digest: revision.digest(),
            whole: true,
            bytes: 0..0,
        };
        entries.reserve_exact(1);
        entries.push(IndexEntry {
            row,
            healthy: false,
            place: Location::Memory { revision, previous },
        });
        self.unwritten.insert(stack);
    }

    pub fn record_healthy(&mut self, stack: StackName, number: u32) {
        self.set_healthy(&stack, number);
        self.unwritten.insert(stack);
    }

    fn set_healthy(&mut self, stack: &str, number: u32) {
        for entry in self.stacks.get_mut(stack).into_iter().flatten() {
            if entry.row.number == number {
                entry.healthy = true;
            }
        }
    }

    /// The revisions of other stacks leave the disk at the next compaction.
    pub fn keep_only(&mut self, stacks: &BTreeSet<StackName>) {
        self.stacks.retain(|stack, _| stacks.contains(stack));
    }

    pub fn load(&mut self, stack: &str, number: u32) -> Option<Revision> {
        let entries = self.stacks.get(stack)?;
        let end = entries
            .iter()
            .position(|entry| entry.row.number == number)?;
        let start = entries[..=end].iter().rposition(|entry| entry.row.whole)?;
        let chain = entries[start..=end].to_vec();
        let mut revision = None;
        for entry in &chain {
            revision = Some(self.step(revision.as_ref(), entry)?);
        }
        revision
    }

    /// A stack's revisions, oldest first. The last one counts as enforced; after a rollback the caller knows better.
    pub fn history(&mut self, stack: &str) -> Vec<RevisionStatus> {
        let entries = self.stacks.get(stack).cloned().unwrap_or_default();
        let mut history = Vec::new();
        let mut previous = None;
        for (position, entry) in entries.iter().enumerate() {
            let revision = self.step(previous.as_ref(), entry);
            if let Some(revision) = &revision
                && position + KEPT >= entries.len()
            {
                let names = delta::changed_names(previous.as_ref(), revision);
                let sources = revision.inputs.iter().flat_map(|inputs| &inputs.sources);
                history.push(RevisionStatus {
                    revision: entry.row.number,
                    time: entry.row.time,
                    objects: revision.objects.len(),
                    healthy: entry.healthy,
                    rejected: false,
                    enforced: position + 1 == entries.len(),
                    added: names.added,
                    changed: names.changed,
                    removed: names.removed,
                    inputs: revision.inputs.as_ref().map(|inputs| inputs.checksum),
                    sources: sources.map(Into::into).collect(),
                });
            }
            previous = revision;
        }
        history
    }

    /// The revision of `entry`, given the one before it.
    fn step(&mut self, previous: Option<&Revision>, entry: &IndexEntry) -> Option<Revision> {
        let revision = match &entry.place {
            Location::Memory { revision, .. } => Revision::after(
                Some(revision),
                revision.objects.clone(),
                revision.settings.clone(),
            )
            .read_from(revision.inputs.clone()),
            _ => {
                let sealed = self.sealed(entry)?;
                delta::apply(
                    previous.filter(|_| !entry.row.whole),
                    &self.cipher.open(sealed)?,
                )?
            }
        };
        (revision.digest() == entry.row.digest).then_some(revision)
    }

    fn sealed(&mut self, entry: &IndexEntry) -> Option<Vec<u8>> {
        let Location::Pack(pack) = entry.place else {
            return None;
        };
        if !self.read.contains_key(&pack) {
            let payload = pack::FORMAT
                .read(&pack::path(&self.state_dir, pack))
                .ok()??;
            self.read.insert(pack, payload);
        }
        let sealed = self.read.get(&pack)?.get(entry.row.bytes.clone())?;
        Some(sealed.to_vec())
    }

    pub fn drop_read_packs(&mut self) {
        self.read = HashMap::new();
    }

    pub fn write(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut pack = NewPack::default();
        for stack in &self.unwritten {
            self.pack_unwritten(stack, &mut pack)?;
        }
        self.write_pack(pack)?;
        self.unwritten.clear();
        if self.packs.len() <= MOST_PACKS && self.size <= 2 * self.compacted_size + SLACK {
            return Ok(());
        }
        if let Err(error) = self.read_all_packs() {
            tracing::warn!("the revisions are not compacted for now: {error}");
            return Ok(());
        }
        self.compact()
    }

    fn pack_unwritten(&self, stack: &StackName, pack: &mut NewPack) -> io::Result<()> {
        let Some(entries) = self.stacks.get(stack) else {
            return Ok(());
        };
        for entry in entries {
            if let Location::Memory { revision, previous } = &entry.place {
                let sealed = self
                    .cipher
                    .seal(delta::encode(previous.as_deref(), revision)?);
                let row = TableRow {
                    whole: previous.is_none(),
                    ..entry.row.clone()
                };
                pack.push(stack, row, &sealed);
            }
        }
        for entry in entries.iter().rev().take(KEPT + 1) {
            if entry.healthy {
                pack.table.healthy.push((stack.clone(), entry.row.number));
            }
        }
        Ok(())
    }

    /// Reads every pack. Compaction drops what it cannot read, which is right for a damaged pack and wrong after an EIO
    /// or EMFILE that may pass. So it starts only once every pack has been read, or set aside.
    fn read_all_packs(&mut self) -> Result<(), ReadError> {
        for &number in &self.packs {
            let payload = pack::FORMAT.read(&pack::path(&self.state_dir, number));
            let payload = match payload {
                Err(damage @ ReadError::Damaged { .. }) => damage.or_rebuild()?,
                read => read?,
            };
            self.read.insert(number, payload.unwrap_or_default());
        }
        Ok(())
    }

    fn write_pack(&mut self, NewPack { table, deltas }: NewPack) -> io::Result<u64> {
        let number = self.packs.last().map_or(1, |last| last + 1);
        let size = pack::write(&self.state_dir, number, &self.cipher, &table, deltas)?;
        self.packs.push(number);
        self.index(number, table, size);
        Ok(number)
    }

    /// Rewrites all packs as one, with each stack's latest revisions and its last healthy one.
    fn compact(&mut self) -> io::Result<()> {
        let mut pack = NewPack::default();
        pack.table.replaces_earlier = true;
        for stack in self.stacks.keys().cloned().collect::<Vec<_>>() {
            self.pack_kept(&stack, &mut pack);
        }
        self.drop_read_packs();
        let number = self.write_pack(pack)?;
        self.packs = vec![number];
        for earlier in pack::list(&self.state_dir).map_err(io::Error::other)? {
            if earlier < number {
                std::fs::remove_file(pack::path(&self.state_dir, earlier))?;
            }
        }
        Ok(())
    }

    fn pack_kept(&mut self, stack: &StackName, pack: &mut NewPack) {
        let entries = self.stacks[stack].clone();
        let first_recent = entries.len().saturating_sub(KEPT + 1);
        let last_healthy = entries.iter().rposition(|entry| entry.healthy);
        let mut last_packed = None;
        for (position, entry) in entries.iter().enumerate() {
            if position < first_recent && Some(position) != last_healthy {
                continue;
            }
            let number = entry.row.number;
            let loses_base = !entry.row.whole && last_packed != Some(number - 1);
            let sealed = if loses_base {
                self.sealed_whole(stack, number)
            } else {
                self.sealed(entry)
            };
            let Some(sealed) = sealed else { continue };
            let row = TableRow {
                whole: entry.row.whole || loses_base,
                ..entry.row.clone()
            };
            pack.push(stack, row, &sealed);
            if entry.healthy {
                pack.table.healthy.push((stack.clone(), number));
            }
            last_packed = Some(number);
        }
    }

    fn sealed_whole(&mut self, stack: &str, number: u32) -> Option<Vec<u8>> {
        let whole = delta::encode(None, &self.load(stack, number)?).ok()?;
        Some(self.cipher.seal(whole))
    }
}

/// Keeps only `KEPT` revisions of a stack in memory while the disk refuses them.
fn limit_unwritten(entries: &mut Vec<IndexEntry>) {
    let in_memory = |entry: &IndexEntry| matches!(entry.place, Location::Memory { .. });
    if let Some(oldest) = entries.iter().position(in_memory)
        && entries.len() - oldest > KEPT
    {
        entries.remove(oldest);
        // The next one has lost its base, and is stored whole.
        if let Location::Memory { previous, .. } = &mut entries[oldest].place {
            *previous = None;
        }
    }
}
