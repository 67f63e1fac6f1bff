//! A pack holds the revisions of one moment, however many stacks they belong to, so that a first boot with
//! thousands of stacks costs one sync. Its payload is the sealed deltas, the sealed table, and the table's
//! length in eight bytes.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::{Cipher, Format, ReadError, create_private_dir};
use crate::object::Checksum;
use crate::stack::StackName;
use crate::status::Timestamp;

pub const FORMAT: Format = Format {
    name: "revisions",
    version: 1,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackTable {
    /// Whether it was made by compaction, and every earlier pack is void.
    pub replaces_earlier: bool,
    pub revisions: Vec<(StackName, TableRow)>,
    pub healthy: Vec<(StackName, u32)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableRow {
    pub number: u32,
    pub time: Timestamp,
    pub digest: Checksum,
    /// Whether the delta starts from nothing, and not from the revision before.
    pub whole: bool,
    pub bytes: Range<usize>,
}

/// A pack that is being put together.
#[derive(Default)]
pub struct NewPack {
    pub table: PackTable,
    pub deltas: Vec<u8>,
}

impl NewPack {
    /// Sets the row's `bytes`.
    pub fn push(&mut self, stack: &StackName, row: TableRow, sealed: &[u8]) {
        let start = self.deltas.len();
        self.deltas.extend_from_slice(sealed);
        let bytes = start..self.deltas.len();
        self.table
            .revisions
            .push((stack.clone(), TableRow { bytes, ..row }));
    }
}

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("revisions")
}

pub fn path(state_dir: &Path, number: u64) -> PathBuf {
    folder(state_dir).join(format!("{number:08}"))
}

/// A folder that cannot be read is an error: taken as empty, its packs would be overwritten.
pub fn list(state_dir: &Path) -> Result<Vec<u64>, ReadError> {
    let path = folder(state_dir);
    let entries = match std::fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(cause)
            if matches!(
                cause.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Vec::new()
        }
        Err(cause) => return Err(ReadError::Io { path, cause }),
    };
    let mut numbers: Vec<u64> = entries
        .iter()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Returns the payload's size.
pub fn write(
    state_dir: &Path,
    number: u64,
    cipher: &Cipher,
    table: &PackTable,
    mut deltas: Vec<u8>,
) -> io::Result<usize> {
    let sealed = cipher.seal(serde_json::to_vec(table)?);
    deltas.reserve_exact(sealed.len() + 8);
    deltas.extend(sealed.iter().chain(&(sealed.len() as u64).to_le_bytes()));
    create_private_dir(&folder(state_dir))?;
    FORMAT.write(&path(state_dir, number), &deltas)?;
    Ok(deltas.len())
}

/// The table and the payload's size.
pub fn read_table(
    state_dir: &Path,
    number: u64,
    cipher: &Cipher,
) -> Result<(PackTable, usize), ReadError> {
    let path = path(state_dir, number);
    let payload = FORMAT.read(&path)?.unwrap_or_default();
    let table = open_table(&payload, cipher).ok_or(ReadError::Damaged {
        path,
        why: "store.key does not open it",
    })?;
    Ok((table, payload.len()))
}

fn open_table(payload: &[u8], cipher: &Cipher) -> Option<PackTable> {
    let (rest, length) = payload.split_last_chunk()?;
    let length = usize::try_from(u64::from_le_bytes(*length)).ok()?;
    let sealed = &rest[rest.len().checked_sub(length)?..];
    serde_json::from_slice(&cipher.open(sealed.to_vec())?).ok()
}
