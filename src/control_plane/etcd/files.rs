//! What etcd's files show without running it. A file that cannot be read is not known to be damaged, so that is an
//! error and no verdict. Every function here blocks.

use std::fs::{self, File};
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound, UnexpectedEof};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::disk::checksum_of;

pub const DATABASE: &str = "member/snap/db";
pub const LOG: &str = "member/wal";
const FIRST_LOG_FILE: &str = "0000000000000000-0000000000000000.wal";

/// One of bbolt's two meta pages is there, and the file is as long as that page says. Only etcd can tell
/// whether the other pages are sound.
pub fn database_looks_whole(path: &Path) -> io::Result<bool> {
    // The second meta page starts one page in, and pages are as large as the writer's memory pages.
    const META_OFFSETS: [u64; 4] = [0, 4 << 10, 16 << 10, 64 << 10];
    let Some(file) = unless_missing(File::open(path))? else {
        return Ok(false);
    };
    let length = file.metadata()?.len();
    for offset in META_OFFSETS {
        if declared_length(&file, offset)?.is_some_and(|needed| needed <= length) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn declared_length(database: &File, meta_offset: u64) -> io::Result<Option<u64>> {
    const MAGIC: u32 = 0xED0C_DAED;
    let magic = bytes_at(database, meta_offset + 16)?.map(u32::from_ne_bytes);
    let page_size = bytes_at(database, meta_offset + 24)?.map(u32::from_ne_bytes);
    let pages = bytes_at(database, meta_offset + 56)?.map(u64::from_ne_bytes);
    Ok(match (magic, page_size, pages) {
        (Some(MAGIC), Some(page_size), Some(pages)) => Some(pages.saturating_mul(page_size.into())),
        _ => None,
    })
}

/// A snapshot is a database followed by its SHA-256 sum.
pub fn snapshot_is_whole(path: &Path) -> io::Result<bool> {
    let Some(file) = unless_missing(File::open(path))? else {
        return Ok(false);
    };
    let Some(length) = file.metadata()?.len().checked_sub(32) else {
        return Ok(false);
    };
    let sum = checksum_of((&file).take(length))?;
    Ok(bytes_at(&file, length)? == Some(sum.0))
}

pub fn log_files(data: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in unless_missing(fs::read_dir(data.join(LOG)))?
        .into_iter()
        .flatten()
    {
        files.push(entry?.path());
    }
    files.retain(|path| path.extension().is_some_and(|ending| ending == "wal"));
    Ok(files)
}

/// How far back a data directory's log reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogStart {
    /// The log goes back to an empty cluster, so replaying it gives every write.
    FirstWrite,
    /// The log goes back to a restored database, or to where etcd has dropped older files. Replaying it alone would
    /// give a cluster that runs, and lacks whatever came before.
    Later,
    /// There is no log, or its first file does not even name the member.
    Lost,
}

pub fn log_start(data: &Path) -> io::Result<LogStart> {
    const SNAPSHOT_RECORD: u8 = 5;
    let Some(first) = unless_missing(File::open(data.join(LOG).join(FIRST_LOG_FILE)))? else {
        return Ok(if log_files(data)?.is_empty() {
            LogStart::Lost
        } else {
            LogStart::Later
        });
    };
    // Every log opens with five records: a CRC, the ids, an empty snapshot, the member and the raft state.
    // `snapshot restore` adds a sixth, which stands for the database that it was given.
    Ok(match record_types(&first, 6)?[..] {
        [_, _, _, _, _, SNAPSHOT_RECORD] => LogStart::Later,
        [_, _, _, _, _, ..] => LogStart::FirstWrite,
        _ => LogStart::Lost,
    })
}

/// A record is framed by 56 bits of length and 3 of padding, and is a protobuf whose first field is its type.
fn record_types(log: &File, limit: usize) -> io::Result<Vec<u8>> {
    const FIRST_FIELD: u8 = 0x08;
    let mut types = Vec::new();
    let mut offset = 0;
    while types.len() < limit
        && let Some(frame) = bytes_at(log, offset)?.map(u64::from_le_bytes)
        && let Some([FIRST_FIELD, record_type]) = bytes_at(log, offset + 8)?
    {
        types.push(record_type);
        let length = frame & ((1 << 56) - 1);
        let padding = (frame >> 56) & 7;
        offset += 8 + length + padding;
    }
    Ok(types)
}

/// The bytes at an offset, or `None` past the end of the file.
fn bytes_at<const N: usize>(file: &File, offset: u64) -> io::Result<Option<[u8; N]>> {
    let mut bytes = [0; N];
    match file.read_exact_at(&mut bytes, offset) {
        // A damaged length can lead to an offset that no file has.
        Err(error) if matches!(error.kind(), UnexpectedEof | InvalidInput) => Ok(None),
        read => read.map(|()| Some(bytes)),
    }
}

fn unless_missing<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        opened => opened.map(Some),
    }
}

/// A file's size, or 0 if there is no such file.
pub fn size_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// A file's age, or `None` if there is no such file, or if it is from the future.
pub fn age_of(path: &Path) -> Option<Duration> {
    modified(path)?.elapsed().ok()
}

/// The first of the database and the log that is there, but that we may not open.
pub fn forbidden(data: &Path) -> Option<PathBuf> {
    let is_forbidden = |path: &PathBuf| {
        File::open(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    };
    [data.join(DATABASE), data.join(LOG)]
        .into_iter()
        .chain(log_files(data).unwrap_or_default())
        .find(is_forbidden)
}
