//! Reads a tar archive, with or without gzip, into a tree.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::tree::{MAX_BYTES, MAX_ENTRIES, Tree, damaged, too_many_entries};
use crate::transfer::{Failure, OrFail};

const GZIP: [u8; 2] = [0x1f, 0x8b];
/// What may lie between two files, and after the last. The tar reader holds a long name in memory, however long.
const BETWEEN_FILES: u64 = 1 << 20;
/// Files, headers and padding together. gzip would pack 100 GB of padding into less than the limit of a download.
const LONGEST_ARCHIVE: u64 = 2 * MAX_BYTES;

pub fn unpack_file(path: &Path, tree: &mut Tree) -> Result<(), Failure> {
    unpack(BufReader::new(File::open(path).at(path)?), tree)
}

/// The plain content, whether or not it was packed with gzip.
pub fn decompressed<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    if input.fill_buf()?.starts_with(&GZIP) {
        return Ok(Box::new(MultiGzDecoder::new(input)));
    }
    Ok(Box::new(input))
}

pub fn unpack(input: impl BufRead, tree: &mut Tree) -> Result<(), Failure> {
    let input = &mut decompressed(input).map_err(damaged)?.take(LONGEST_ARCHIVE);
    let allowance = Cell::new(BETWEEN_FILES);
    let mut archive = tar::Archive::new(Rationed {
        input,
        allowance: &allowance,
    });
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        // The same name over and over adds nothing to the tree.
        if count > 2 * MAX_ENTRIES {
            return Err(too_many_entries());
        }
        let mut entry = entry.map_err(damaged)?;
        let name = text_of(&entry.path_bytes())?;
        let target = text_of(&entry.link_name_bytes().unwrap_or_default())?;
        allowance.set(BETWEEN_FILES);
        match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous if !name.ends_with('/') => {
                allowance.set(entry.size().saturating_add(BETWEEN_FILES));
                tree.add_file(&name, entry.size(), &mut entry)?;
            }
            EntryType::Directory | EntryType::Regular => tree.add_folder(&name)?,
            EntryType::Symlink => tree.add_link(&name, &target)?,
            EntryType::Link => tree.add_copy(&name, &target)?,
            // `git archive` notes the commit in one.
            EntryType::XGlobalHeader => {}
            _ => {
                return Err(Failure::refused(format!(
                    "{name} is no file, folder or link"
                )));
            }
        }
    }
    // The reader takes a mere end of input for the end of the archive, but a whole one has a second block of zeros.
    // And gzip tells of damage only at its own end.
    let rest = io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
    if rest == 0 {
        return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
    }
    Ok(())
}

fn text_of(name: &[u8]) -> Result<String, Failure> {
    String::from_utf8(name.to_vec()).map_err(|_| {
        let name = String::from_utf8_lossy(name);
        Failure::refused(format!("the name {name} is not UTF-8; rename it"))
    })
}

/// Fails once more is read than has been allowed.
struct Rationed<'a> {
    input: &'a mut dyn Read,
    allowance: &'a Cell<u64>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or(io::ErrorKind::InvalidData)?);
        Ok(length)
    }
}
