//! Asks the kernel whether anyone has a file open for writing.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

const F_SETSIG: libc::c_int = 10;

/// The magic numbers of ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and UBIFS.
const LOCAL_FILE_SYSTEMS: [u32; 8] = [
    0xEF53,
    0x5846_5342,
    0x9123_683E,
    0x0102_1994,
    0x794C_7630,
    0xF2F5_2010,
    0x2FC1_2FC1,
    0x2405_1905,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Absent,
    Present,
    /// The kernel answers only the file's owner and holders of `CAP_LEASE`, and network file systems refuse a lease
    /// for reasons of their own.
    Unknown,
}

/// The kernel refuses a read lease on a file that is open for writing.
pub fn writer_of(file: &File) -> Writer {
    // SAFETY: these commands take an integer and touch no memory, and the descriptor is open.
    #[expect(unsafe_code)]
    let control = |command, argument: libc::c_int| unsafe {
        libc::fcntl(file.as_raw_fd(), command, argument) == 0
    };
    // A writer who arrives during the lease raises a signal. SIGIO would end us; SIGURG is ignored.
    let leased = control(F_SETSIG, libc::SIGURG) && control(libc::F_SETLEASE, libc::F_RDLCK);
    if leased {
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return Writer::Absent;
    }
    let refused = io::Error::last_os_error().kind() == ErrorKind::WouldBlock;
    if refused && is_local(file) {
        Writer::Present
    } else {
        Writer::Unknown
    }
}

fn is_local(file: &File) -> bool {
    rustix::fs::fstatfs(file)
        .is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)))
}
