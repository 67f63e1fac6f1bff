//! Pods' logs, which give way before any pod does.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::disk::children;

const FOLDER: &str = "/var/log/pods";
/// A log this small frees nothing, and may hold a container's last words.
const SMALL: u64 = 1 << 20;

/// Empties the large logs that lie on the disk of `place`, and gives the bytes that they held. Blocks.
pub fn empty_large(place: &Path) -> u64 {
    let device = place.metadata().map(|found| found.dev()).ok();
    let pods = children(FOLDER);
    let mut freed = 0;
    for log in pods.flat_map(children).flat_map(children) {
        let Ok(found) = log.symlink_metadata() else {
            continue;
        };
        // containerd appends to a log that it holds open, so deleting it would free nothing.
        if found.is_file()
            && Some(found.dev()) == device
            && found.len() > SMALL
            && File::create(&log).is_ok()
        {
            freed += found.len();
        }
    }
    freed
}
