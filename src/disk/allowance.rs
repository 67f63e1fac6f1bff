//! How every writer of a copy asks for room. A refusal is the error of a full disk, so one path handles both.

use std::path::Path;
use std::{fs, io};

use super::space::{RESERVE, Space};

/// The space that one copy may take on the file system of a folder that exists.
#[derive(Clone, Copy)]
pub struct Allowance<'a>(pub &'a Path);

impl Allowance<'_> {
    /// How large the copy may become. What is `written` of it counts as free, so the answer stays the same while the
    /// copy grows, and shrinks while others write.
    pub fn total(self, written: u64) -> io::Result<u64> {
        let mut room = Space::of(self.0)?;
        room.free = room.free.saturating_add(written);
        Ok(room.for_copies())
    }

    /// Whether a copy of which so much is `written` may grow by `more`.
    pub fn ask(self, written: u64, more: u64) -> io::Result<()> {
        if written.saturating_add(more) > self.total(written)? {
            return Err(Self::refusal());
        }
        Ok(())
    }

    /// It has no figure that changes, so that it is logged once.
    pub fn refusal() -> io::Error {
        let reserve = RESERVE >> 20;
        let message = format!(
            "the disk has no room for it, since the last {reserve} MiB are kept for etcd; free some room, or publish less"
        );
        io::Error::new(io::ErrorKind::StorageFull, message)
    }
}

/// Of all files below a folder. What cannot be read counts as nothing.
pub fn size_of(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_of(&entry.path()),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(size).sum()
}
