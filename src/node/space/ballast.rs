//! A file that holds room back until the disk is short. Everything here blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate};

use crate::disk::{RESERVE, Space};
use crate::node::paths::DataDir;

const LARGEST: u64 = 128 << 20;
/// It gives way until this much is free, so that etcd's next writes do not make the disk short again at once.
const RESTORED: u64 = RESERVE + (16 << 20);
/// It grows only while this much stays free.
const AMPLE: u64 = 2 * RESERVE;

pub struct Ballast(PathBuf);

impl Ballast {
    pub fn new(data_dir: &DataDir) -> Self {
        Self(data_dir.root().join("ballast"))
    }

    pub fn size(&self) -> u64 {
        let found = self.0.metadata();
        found.map_or(0, |found| found.len().min(found.blocks() * 512))
    }

    pub fn grow(&self, room: Space) -> io::Result<()> {
        let size = self.size();
        let affordable = size.saturating_add(room.free.saturating_sub(AMPLE));
        let wanted = LARGEST.min(room.size / 10).min(affordable);
        if wanted > size {
            fallocate(self.open()?, FallocateFlags::empty(), 0, wanted)?;
        }
        Ok(())
    }

    pub fn give_way(&self, room: Space) -> io::Result<()> {
        let (size, lacking) = (self.size(), RESTORED.saturating_sub(room.free));
        if size > 0 && lacking > 0 {
            let file = self.open()?;
            file.set_len(size.saturating_sub(lacking))?;
            // ext4 hands freed blocks out again only once its journal has them.
            file.sync_all()?;
        }
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).mode(0o600).open(&self.0)
    }
}
