//! The node's side of what it and the daemon leave for each other about images. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::disk::{Format, ImportNote, Layout, NamedImages, ROOM_WANTED, Stamp};
use crate::node::state_dir;

const LARGEST_FILE: u64 = 16 << 20;

/// The daemon's list of the images that kept revisions name.
#[derive(Default)]
pub struct Named {
    stamp: Option<Stamp>,
    /// `None` while the list cannot be read. Nothing is then known to be unused.
    pub images: Option<NamedImages>,
}

impl Named {
    /// Gives whether it has changed.
    pub fn refresh(&mut self, config: &Config) -> bool {
        let file = config.state_dir.join(NamedImages::FORMAT.name);
        let stamp = file.symlink_metadata().ok().as_ref().map(Stamp::of);
        let has_changed = stamp != self.stamp;
        if has_changed {
            self.stamp = stamp;
            self.images = read(config, NamedImages::FORMAT, &file);
        }
        has_changed
    }
}

pub fn room_wanted(config: &Config) -> u64 {
    let file = Layout::new(&config.state_dir)
        .images()
        .join(ROOM_WANTED.name);
    read(config, ROOM_WANTED, &file).unwrap_or_default()
}

fn read<T: DeserializeOwned>(config: &Config, format: Format, path: &Path) -> Option<T> {
    let file = state_dir::open(&config.state_dir, path).ok()?;
    format.read_json_from(file.take(LARGEST_FILE))
}

/// Makes the folder hold these notes, by their names, and no others.
pub fn publish(folder: &Path, notes: &BTreeMap<String, ImportNote>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !notes.contains_key(&*entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path())?;
        }
    }
    for (name, note) in notes {
        let path = folder.join(name);
        let found = ImportNote::FORMAT.read_json(&path).ok().flatten();
        if found.as_ref() != Some(note) {
            ImportNote::FORMAT.write_json(&path, note)?;
        }
        fs::set_permissions(path, Permissions::from_mode(0o644))?;
    }
    Ok(())
}
