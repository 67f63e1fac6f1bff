//! The revisions of all stacks: an index in memory, and deltas in packs.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::delta;
use super::pack::{self, Line, Table};
use crate::disk::{Cipher, ReadError};
use crate::object::{Revision, RevisionHead, StackName};
use crate::status::Timestamp;

/// How many `history` shows. One more is stored, to tell what the oldest of them changed.
pub const KEPT: usize = 10;
const MOST_PACKS: usize = 64;
const SLACK: usize = 8 << 20;

pub struct Unwritten {
    pub stack: StackName,
    pub number: u32,
    pub time: Timestamp,
    pub revision: Arc<Revision>,
    pub previous: Option<Arc<Revision>>,
}

#[derive(Clone)]
pub struct Entry {
    pub line: Line,
    pub healthy: bool,
    pub place: Place,
}

#[derive(Clone)]
pub enum Place {
    Pack(u64),
    /// Not on disk yet, perhaps because the disk is full.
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
    pub(super) stacks: HashMap<StackName, Vec<Entry>>,
    /// The stacks with something to write.
    unwritten: BTreeSet<StackName>,
    packs: Vec<u64>,
    size: usize,
    compacted_size: usize,

    /// Payloads read during the present burst of work.
    read: HashMap<u64, Vec<u8>>,
}

impl Revisions {
    pub fn open(
        state_dir: &Path,
        cipher: Cipher,
        damaged: impl Fn(ReadError) -> Result<(), ReadError>,
    ) -> Result<Self, ReadError> {
        let (packs, state_dir) = (pack::list(state_dir)?, state_dir.to_owned());
        let (stacks, unwritten, read) = Default::default();
        let mut revisions = Self {
            state_dir,
            cipher,
            stacks,
            unwritten,
            packs,
            size: 0,
            compacted_size: 0,
            read,
        };
        for number in revisions.packs.clone() {
            match pack::read_table(&revisions.state_dir, number, &revisions.cipher) {
                Ok((table, size)) => revisions.index(number, table, size),
                Err(error) => damaged(error)?,
            }
        }
        Ok(revisions)
    }

    fn index(&mut self, pack: u64, table: Table, size: usize) {
        if table.replaces_earlier || self.size == 0 {
            (self.size, self.compacted_size) = (0, size);
        }
        if table.replaces_earlier {
            self.stacks.clear();
        }
        self.size += size;
        for (stack, line) in table.revisions {
            let entries = self.stacks.entry(stack).or_default();
            entries.retain(|entry| entry.line.number < line.number);
            let follows = |last: &Entry| {
                last.line.number + 1 == line.number && !matches!(last.place, Place::Lost)
            };
            let place = if line.whole || entries.last().is_some_and(follows) {
                Place::Pack(pack)
            } else {
                Place::Lost
            };
            entries.reserve_exact(1);
            entries.push(Entry {
                line,
                healthy: false,
                place,
            });
        }
        table
            .healthy
            .into_iter()
            .for_each(|(stack, number)| self.set_healthy(&stack, number));
    }

    pub fn heads(&self) -> HashMap<StackName, RevisionHead> {
        let head = |entries: &[Entry]| {
            let last = entries.last()?;
            // No files match a lost revision, so the next reading is stored whole.
            let digest = if matches!(last.place, Place::Lost) {
                Default::default()
            } else {
                last.line.digest
            };
            let healthy = entries
                .iter()
                .filter(|entry| entry.healthy && !matches!(entry.place, Place::Lost));
            Some(RevisionHead::new(
                last.line.number,
                digest,
                healthy.map(|entry| entry.line.number),
            ))
        };
        self.stacks
            .iter()
            .filter_map(|(stack, entries)| Some((stack.clone(), head(entries)?)))
            .collect()
    }

    pub fn add(
        &mut self,
        Unwritten {
            stack,
            number,
            time,
            revision,
            previous,
        }: Unwritten,
    ) {
        let entries = self.stacks.entry(stack.clone()).or_default();
        entries.retain(|entry| entry.line.number < number);
        // While the disk refuses them, only so many wait in memory.
        let in_memory = |entry: &Entry| matches!(entry.place, Place::Memory { .. });
        if let Some(oldest) = entries
            .iter()
            .position(in_memory)
            .filter(|oldest| entries.len() - oldest > KEPT)
        {
            entries.remove(oldest);
            if let Place::Memory { previous, .. } = &mut entries[oldest].place {
                *previous = None;
            }
        }
        let stored = entries
            .last()
            .filter(|last| !matches!(last.place, Place::Lost) && last.line.number + 1 == number);
        let previous = previous
            .filter(|previous| stored.is_some_and(|last| last.line.digest == previous.digest()));
        let line = Line {
            number,
            time,
            digest: revision.digest(),
            whole: true,
            bytes: 0..0,
        };
        entries.reserve_exact(1);
        entries.push(Entry {
            line,
            healthy: false,
            place: Place::Memory { revision, previous },
        });
        self.unwritten.insert(stack);
    }

    pub fn mark_healthy(&mut self, stack: StackName, number: u32) {
        self.set_healthy(&stack, number);
        self.unwritten.insert(stack);
    }

    fn set_healthy(&mut self, stack: &str, number: u32) {
        let entries = self.stacks.get_mut(stack).into_iter().flatten();
        entries
            .filter(|entry| entry.line.number == number)
            .for_each(|entry| entry.healthy = true);
    }

    pub fn load(&mut self, stack: &str, number: u32) -> Option<Revision> {
        let entries = self.stacks.get(stack)?;
        let end = entries
            .iter()
            .position(|entry| entry.line.number == number)?;
        let start = entries[..=end].iter().rposition(|entry| entry.line.whole)?;
        let chain = entries[start..=end].to_vec();
        chain.iter().try_fold(None, |previous, entry| {
            self.step(previous.as_ref(), entry).map(Some)
        })?
    }

    /// The revision of `entry`, given the one before it.
    pub(super) fn step(&mut self, previous: Option<&Revision>, entry: &Entry) -> Option<Revision> {
        let revision = match &entry.place {
            Place::Memory { revision, .. } => Revision::after(
                Some(revision),
                revision.objects.clone(),
                revision.settings.clone(),
            ),
            _ => {
                let sealed = self.sealed(entry)?;
                delta::apply(
                    previous.filter(|_| !entry.line.whole),
                    &self.cipher.open(sealed)?,
                )?
            }
        };
        (revision.digest() == entry.line.digest).then_some(revision)
    }

    fn sealed(&mut self, entry: &Entry) -> Option<Vec<u8>> {
        let Place::Pack(pack) = entry.place else {
            return None;
        };
        if !self.read.contains_key(&pack) {
            self.read.insert(
                pack,
                pack::FORMAT
                    .read(&pack::path(&self.state_dir, pack))
                    .ok()??,
            );
        }
        Some(
            self.read
                .get(&pack)?
                .get(entry.line.bytes.clone())?
                .to_vec(),
        )
    }

    pub fn drop_read_packs(&mut self) {
        self.read = HashMap::new();
    }

    pub fn write(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let (mut table, mut deltas) = (Table::default(), Vec::new());
        for (stack, entries) in self
            .unwritten
            .iter()
            .filter_map(|stack| self.stacks.get_key_value(stack))
        {
            for entry in entries {
                if let Place::Memory { revision, previous } = &entry.place {
                    let sealed = self
                        .cipher
                        .seal(delta::encode(previous.as_deref(), revision)?);
                    append(
                        &mut table,
                        &mut deltas,
                        stack,
                        Line {
                            whole: previous.is_none(),
                            ..entry.line.clone()
                        },
                        &sealed,
                    );
                }
            }
            let recent = entries.iter().rev().take(KEPT + 1);
            table.healthy.extend(
                recent
                    .filter(|entry| entry.healthy)
                    .map(|entry| (stack.clone(), entry.line.number)),
            );
        }
        self.write_pack(table, deltas)?;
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

    /// Compaction drops what it cannot read, which is right for a damaged pack and wrong after an EIO or
    /// EMFILE that may pass. So it starts only once every pack has been read, or set aside.
    fn read_all_packs(&mut self) -> Result<(), ReadError> {
        for &number in &self.packs {
            let payload = pack::FORMAT.read(&pack::path(&self.state_dir, number));
            self.read.insert(
                number,
                payload.or_else(ReadError::or_rebuild)?.unwrap_or_default(),
            );
        }
        Ok(())
    }

    fn write_pack(&mut self, table: Table, deltas: Vec<u8>) -> io::Result<u64> {
        let number = self.packs.last().map_or(1, |last| last + 1);
        let size = pack::write(&self.state_dir, number, &self.cipher, &table, deltas)?;
        self.packs.push(number);
        self.index(number, table, size);
        Ok(number)
    }

    /// Rewrites all packs as one, with each stack's latest revisions and its last healthy one.
    fn compact(&mut self) -> io::Result<()> {
        let (mut table, mut deltas) = (
            Table {
                replaces_earlier: true,
                ..Table::default()
            },
            Vec::new(),
        );
        for stack in self.stacks.keys().cloned().collect::<Vec<_>>() {
            let entries = self.stacks[&stack].clone();
            let (first_kept, last_healthy) = (
                entries.len().saturating_sub(KEPT + 1),
                entries.iter().rposition(|entry| entry.healthy),
            );
            let mut last_written = None;
            for (_, entry) in entries
                .iter()
                .enumerate()
                .filter(|(at, _)| *at >= first_kept || Some(*at) == last_healthy)
            {
                let number = entry.line.number;
                let as_it_is = entry.line.whole || last_written == Some(number - 1);
                let sealed = if as_it_is {
                    self.sealed(entry)
                } else {
                    self.sealed_whole(&stack, number)
                };
                let Some(sealed) = sealed else { continue };
                append(
                    &mut table,
                    &mut deltas,
                    &stack,
                    Line {
                        whole: entry.line.whole || !as_it_is,
                        ..entry.line.clone()
                    },
                    &sealed,
                );
                table
                    .healthy
                    .extend(entry.healthy.then(|| (stack.clone(), number)));
                last_written = Some(number);
            }
        }
        self.drop_read_packs();
        let number = self.write_pack(table, deltas)?;
        self.packs = vec![number];
        for earlier in pack::list(&self.state_dir).map_err(io::Error::other)? {
            if earlier < number {
                std::fs::remove_file(pack::path(&self.state_dir, earlier))?;
            }
        }
        Ok(())
    }

    fn sealed_whole(&mut self, stack: &str, number: u32) -> Option<Vec<u8>> {
        let whole = delta::encode(None, &self.load(stack, number)?).ok()?;
        Some(self.cipher.seal(whole))
    }
}

fn append(table: &mut Table, deltas: &mut Vec<u8>, stack: &StackName, line: Line, sealed: &[u8]) {
    table.revisions.push((
        stack.clone(),
        Line {
            bytes: deltas.len()..deltas.len() + sealed.len(),
            ..line
        },
    ));
    deltas.extend_from_slice(sealed);
}
