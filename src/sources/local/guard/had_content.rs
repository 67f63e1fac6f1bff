//! Which render inputs and ignore files have had content. A power cut leaves files empty or zeroed, and the
//! daemon finds them so at the next boot. Only this record tells them from files that were always empty.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::disk::{Format, ReadError};
use crate::render::names;

const FORMAT: Format = Format {
    name: "filled",
    version: 1,
};
/// Groups whose path is gone are kept up to this number, since their disk may not be mounted yet.
const MAX_ABSENT: usize = 1000;

/// The inputs that have had content. By default the list is empty, and is not stored.
#[derive(Default)]
pub struct HadContent {
    stored: StoredGroups,
    /// Where it is saved. `None` for commands that must change nothing.
    file: Option<PathBuf>,
    /// Directories named with `--dir`, which are judged as if they were copied over the daemon's.
    candidates: Vec<String>,
    has_no_past: bool,
    unsaved: bool,
    warned: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredGroups {
    /// The daemon's manifest directories.
    directories: Vec<String>,
    /// The same, but with each displaced one in the place of its successor, and never those of `--dir`.
    #[serde(default)]
    known_directories: Option<Vec<String>>,
    /// A group is a stack's folder, with the paths of its inputs from there; or one file, with the empty path.
    groups: BTreeMap<String, BTreeSet<String>>,
}

/// Fails if a newer release has written a file that this room keeps.
pub fn refuse_newer_formats(state_dir: &Path) -> Result<(), ReadError> {
    FORMAT.refuse_newer(&state_dir.join(FORMAT.name))
}

impl HadContent {
    /// Reads the stored list. The caller holds the state directory's lock.
    pub fn open(config: &Config) -> Self {
        let path = config.state_dir.join(FORMAT.name);
        match FORMAT.read_json(&path).or_else(ReadError::or_rebuild) {
            Ok(stored) => Self {
                file: Some(path),
                ..Self::with(stored)
            },
            Err(error) => {
                tracing::warn!(
                    "{error}; files that were emptied before this start may go unnoticed"
                );
                Self::with(None)
            }
        }
    }

    pub fn read_only(config: &Config) -> Self {
        let stored = FORMAT
            .read_json(&config.state_dir.join(FORMAT.name))
            .ok()
            .flatten();
        let candidates = if config.directories_overridden {
            as_text(&config.directories)
        } else {
            Vec::new()
        };
        Self {
            candidates,
            ..Self::with(stored)
        }
    }

    fn with(stored: Option<StoredGroups>) -> Self {
        Self {
            has_no_past: stored.is_none(),
            stored: stored.unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Whether no record was found: the state directory is new, or comes from a release that kept none.
    pub fn has_no_past(&self) -> bool {
        self.has_no_past
    }

    pub fn had_content(&self, group: &str, file: &str) -> bool {
        let lists = |group: &str| {
            self.stored
                .groups
                .get(group)
                .is_some_and(|files| files.contains(file))
        };
        let mut in_candidates = self
            .candidates
            .iter()
            .filter_map(|candidate| names::below(group, candidate));
        let listed_in_place = |rest: &str| {
            self.stored
                .directories
                .iter()
                .any(|directory| lists(&names::resolve(directory, rest)))
        };
        lists(group) || in_candidates.any(listed_in_place)
    }

    /// Replaces what is known of a group, so a file that it no longer has is forgotten.
    pub fn set(&mut self, group: &str, files: BTreeSet<String>) {
        if files.is_empty() {
            let removed = self.stored.groups.remove(group);
            self.unsaved |= removed.is_some();
        } else if self.stored.groups.get(group) != Some(&files) {
            self.stored.groups.insert(group.to_owned(), files);
            self.unsaved = true;
        }
    }

    pub fn add(&mut self, group: &str, mut files: BTreeSet<String>) {
        if let Some(known) = self.stored.groups.get(group) {
            files.extend(known.iter().cloned());
        }
        self.set(group, files);
    }

    /// Notes a file that is a group of its own, and has content.
    pub fn note_file(&mut self, path: &str) {
        self.set(path, BTreeSet::from([String::new()]));
    }

    pub fn file_had_content(&self, path: &str) -> bool {
        self.had_content(path, "")
    }

    pub fn forget(&mut self, group: &str) {
        self.set(group, BTreeSet::new());
    }

    /// The manifest directories that the box has had, lowest first.
    pub fn known_directories(&self) -> &[String] {
        let known = self.stored.known_directories.as_ref();
        known.unwrap_or(&self.stored.directories)
    }

    pub fn set_known_directories(&mut self, known: Vec<String>) {
        let known = Some(known);
        self.unsaved |= self.stored.known_directories != known;
        self.stored.known_directories = known;
    }

    /// Call before the files are acted on. It writes only after a change, and tries again after a failure.
    pub fn save(&mut self, directories: &[PathBuf]) {
        let Some(path) = &self.file else { return };
        let directories = as_text(directories);
        if !self.unsaved && !self.has_no_past && self.stored.directories == directories {
            return;
        }
        let before = std::mem::replace(&mut self.stored.directories, directories);
        self.stored.known_directories.get_or_insert(before);
        self.has_no_past = false;
        self.stored.drop_long_absent();
        let written = FORMAT.write_json(path, &self.stored);
        self.unsaved = written.is_err();
        if let Err(error) = written
            && !self.warned
        {
            tracing::warn!("cannot save {}: {error}", path.display());
        }
        self.warned = self.unsaved;
    }
}

impl StoredGroups {
    fn drop_long_absent(&mut self) {
        if self.groups.len() <= MAX_ABSENT {
            return;
        }
        let absent: Vec<_> = self
            .groups
            .keys()
            .filter(|group| !Path::new(group).exists())
            .cloned()
            .collect();
        for group in absent.iter().skip(MAX_ABSENT) {
            self.groups.remove(group);
        }
    }
}

fn as_text(directories: &[PathBuf]) -> Vec<String> {
    directories
        .iter()
        .map(|directory| names::resolve("/", &directory.to_string_lossy()))
        .collect()
}

pub fn emptied(path: &str) -> Diagnostic {
    Diagnostic::new(
        "the file had content and is now empty or zeroed, as after a power cut or a full disk",
    )
    .at_line(path, 1)
    .with_remedy(
        "restore it; if it is meant to be empty, put a comment in it or give it a new name",
    )
}
