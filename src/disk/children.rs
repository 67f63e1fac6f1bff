//! Listing a folder that may be missing.

use std::fs;
use std::path::{Path, PathBuf};

/// The paths in a folder, in no order. What cannot be read is left out.
pub fn children<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = PathBuf> + use<P> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
