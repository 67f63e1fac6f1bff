//! Where files can lie without reaching a disk.

use std::path::PathBuf;

/// The usual folders that are on a tmpfs, best first. They need not be writable.
pub fn in_memory() -> impl Iterator<Item = PathBuf> {
    const TMPFS: u32 = 0x0102_1994;
    let named = ["RUNTIME_DIRECTORY", "XDG_RUNTIME_DIR"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let places = named.chain(["/dev/shm", "/run", "/tmp"].map(PathBuf::from));
    places
        .filter(|place| rustix::fs::statfs(place).is_ok_and(|system| system.f_type as u32 == TMPFS))
}
