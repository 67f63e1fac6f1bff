//! Free space, and who may use the last of it.
//!
//! etcd crashes on a full disk, and the commit that would fix a box has to be fetched. So the last [`RESERVE`] bytes
//! belong to those two, and whatever writes a copy asks [`Room::for_copies`] first.

use std::io;
use std::path::Path;

/// The next file of etcd's log takes 64 MB at once, and its database grows by 16 MiB.
pub const RESERVE: u64 = 96 << 20;
/// How much of the reserve one fetch may use, so that a small commit lands on a disk that is nearly full.
const SMALL_FETCH: u64 = 8 << 20;
/// A disk with few free inodes counts as short of room, whatever its free blocks.
const BYTES_PER_INODE: u64 = 64 << 10;

/// One file system, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// The bytes that a user other than root can still write.
    pub free: u64,
    pub size: u64,
}

impl Space {
    /// The file system that holds `path`, which must exist.
    pub fn of(path: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(path)?;
        // A total of zero means that the file system keeps no count, as ramfs of blocks and Btrfs of inodes.
        let bytes = |total: u64, count: u64, each: u64| match total {
            0 => u64::MAX,
            _ => count.saturating_mul(each),
        };
        let in_blocks = bytes(disk.f_blocks, disk.f_bavail, disk.f_frsize);
        let in_inodes = bytes(disk.f_files, disk.f_favail, BYTES_PER_INODE);
        Ok(Self {
            free: in_blocks.min(in_inodes),
            size: bytes(disk.f_blocks, disk.f_blocks, disk.f_frsize),
        })
    }

    /// The most that a download, a snapshot or an archive may take now.
    pub fn for_copies(self) -> u64 {
        let from_reserve = SMALL_FETCH.min(self.free / 2);
        self.free.saturating_sub(RESERVE).max(from_reserve)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_leave_the_reserve_but_a_small_one_always_has_room() {
        for (free_mib, allowed_mib) in [(1000, 904), (106, 10), (100, 8), (60, 8), (6, 3), (0, 0)] {
            let room = Space {
                free: free_mib << 20,
                size: 1 << 30,
            };
            assert_eq!(room.for_copies(), allowed_mib << 20, "{free_mib} MiB free");
        }
    }
}
