//! Free space. etcd crashes when its disk fills, so whatever copies its data asks here first.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate};

use super::files::LOG;

use anyhow::ensure;

use crate::disk::{Space, create_private_dir, create_private_file, sync};

/// The size of a file of the log. etcd allocates each file of its log whole, and keeps the next one ready.
pub const LOG_FILE: u64 = 64_000_000;

/// What etcd needs to write `size` bytes into a new database: bbolt leaves a tenth of each page empty,
/// and grows its file 16 MiB at a time.
pub fn for_rewriting(size: u64) -> u64 {
    size + size / 4 + (24 << 20)
}

/// Fails unless the folder's disk has `needed` bytes free. Blocks.
pub fn require(folder: &Path, needed: u64) -> anyhow::Result<()> {
    ensure!(
        Space::of(folder)?.free >= needed,
        "the disk of {} has no room for it; it needs {} MB free",
        folder.display(),
        needed >> 20
    );
    Ok(())
}

/// Gives the disk back what etcd has allocated ahead for the log in `data`, up to 128 MB, and changes no byte. No etcd
/// may run on it. A failure costs only that room.
pub fn release_unused_log(data: &Path) {
    for entry in fs::read_dir(data.join(LOG)).into_iter().flatten().flatten() {
        if let Err(error) = punch_out_zeros(&entry.path()) {
            tracing::debug!("cannot shrink {}: {error}", entry.path().display());
        }
    }
}

fn punch_out_zeros(path: &Path) -> io::Result<()> {
    let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    each_block(&file, |offset, block, is_blank| {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if is_blank {
            fallocate(&file, flags, offset, block.len() as u64)?;
        }
        Ok(())
    })?;
    // ext4 counts the blocks as free only once its journal is written.
    file.sync_all()
}

/// Copies a file or a tree durably, with holes for what etcd has only allocated ahead. Blocks.
pub fn copy_without_zeros(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        create_private_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_without_zeros(&from.join(&name), &to.join(&name))?;
        }
        return sync(to);
    }
    let (original, copy) = (File::open(from)?, create_private_file(to)?);
    copy.set_len(original.metadata()?.len())?;
    each_block(&original, |offset, block, is_blank| {
        if !is_blank {
            copy.write_all_at(block, offset)?;
        }
        Ok(())
    })?;
    copy.sync_all()
}

/// Visits each block with its offset, and whether it is all zeros.
fn each_block(file: &File, visit: impl Fn(u64, &[u8], bool) -> io::Result<()>) -> io::Result<()> {
    const BLOCK: usize = 1 << 20;
    let (mut block, zeros) = (vec![0; BLOCK], vec![0; BLOCK]);
    let length = file.metadata()?.len();
    for offset in (0..length).step_by(BLOCK) {
        let block = &mut block[..(length - offset).min(BLOCK as u64) as usize];
        file.read_exact_at(block, offset)?;
        visit(offset, block, *block == zeros[..block.len()])?;
    }
    Ok(())
}
