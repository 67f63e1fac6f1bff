//! The files below a folder, in path order.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::ignores::Ignores;
use super::observer::{Observer, link_loop};
use crate::diagnostic::Diagnostic;
use crate::render::names::{self, SKIP, join, split};
use crate::render::{
    FileContent, Listing, PathFilter, PathKind, ReadFailure, StackFiles, WalkEntry, not_a_file,
};

const MAX_ENTRIES: usize = 1_000_000;
/// Links can make a small tree look endless, and all other stacks wait while one is walked.
const MAX_REPEATED: usize = 5_000;

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Manifests,
    /// Every file but the filtered ones, as a chart needs, with its `_helpers.tpl`.
    AllBut(PathFilter<'a>),
}

/// The manifests in a folder that the caller has listed.
pub fn manifests_in(
    folder: &str,
    listing: Listing,
    ignores: &mut Ignores,
    observer: &mut Observer,
) -> Vec<(String, WalkEntry)> {
    let mut walk = FolderWalk::new(Wanted::Manifests, ignores, observer);
    walk.visit_listing(folder, listing);
    walk.found
}

/// The manifests at or below one path, after an event for it.
pub fn manifests_at(
    path: &str,
    ignores: &mut Ignores,
    observer: &mut Observer,
) -> Vec<(String, WalkEntry)> {
    observer.forget(path);
    ignores.leave(path);
    if fs::symlink_metadata([path, SKIP].concat()).is_ok() {
        return vec![(path.to_owned(), WalkEntry::Frozen)];
    }
    let kind = observer.inspect(path);
    let mut walk = FolderWalk::new(Wanted::Manifests, ignores, observer);
    walk.visit(path.to_owned(), kind);
    walk.found
}

/// A stack's files as a format sees them.
pub struct WatchedFiles<'a, 'o> {
    pub observer: &'a mut Observer<'o>,
    /// The ignore files of the directory.
    pub ignores: &'a Ignores,
}

impl StackFiles for WatchedFiles<'_, '_> {
    fn track(&mut self, start: &str, way: &str, path: &str) -> PathKind {
        self.observer.track(start, way, path)
    }

    fn load(&mut self, path: &str) -> Result<FileContent, ReadFailure> {
        self.observer.load(path)
    }

    fn real_path(&mut self, folder: &str) -> Result<String, ReadFailure> {
        let real = fs::canonicalize(folder)
            .map_err(|error| self.observer.listing_failure(folder, &error))?;
        Ok(real.to_string_lossy().into_owned())
    }

    fn walk(&mut self, folder: &str, is_left_out: PathFilter) -> Vec<(String, WalkEntry)> {
        let mut ignores = self.ignores.clone();
        let mut walk = FolderWalk::new(Wanted::AllBut(is_left_out), &mut ignores, self.observer);
        walk.visit_folder(folder);
        walk.found
    }
}

struct FolderWalk<'a, 'o> {
    wanted: Wanted<'a>,
    ignores: &'a mut Ignores,
    observer: &'a mut Observer<'o>,
    entries_seen: usize,
    /// The folders that were entered, by device and inode.
    folders_seen: HashSet<(u64, u64)>,
    /// Entries of folders that had been seen under another path.
    repeated: usize,
    found: Vec<(String, WalkEntry)>,
}

impl<'a, 'o> FolderWalk<'a, 'o> {
    fn new(wanted: Wanted<'a>, ignores: &'a mut Ignores, observer: &'a mut Observer<'o>) -> Self {
        Self {
            wanted,
            ignores,
            observer,
            entries_seen: 0,
            folders_seen: HashSet::new(),
            repeated: 0,
            found: Vec::new(),
        }
    }

    fn fail(&mut self, folder: &str, failure: ReadFailure) {
        self.found
            .push((folder.to_owned(), WalkEntry::Unreadable(failure)));
    }

    fn visit_folder(&mut self, folder: &str) {
        match self.observer.list(folder) {
            Ok(listing) => self.visit_listing(folder, listing),
            Err(error) => {
                let failure = self.observer.listing_failure(folder, &error);
                self.fail(folder, failure);
            }
        }
    }

    fn visit_listing(&mut self, folder: &str, listing: Listing) {
        if let Err(failure) = self.ignores.enter(folder, &listing, self.observer) {
            self.fail(folder, failure);
            return;
        }
        self.entries_seen += listing.len();
        if let Ok(found) = fs::metadata(folder)
            && !self.folders_seen.insert((found.dev(), found.ino()))
        {
            self.repeated += listing.len();
        }
        if let Some(error) = self.excess() {
            // Nothing of the stack is used, so none of its files need be read.
            self.found.clear();
            self.fail(folder, error.in_file(folder).into());
            return;
        }
        for (name, kind) in apply_skips(listing) {
            if self.excess().is_some() {
                return;
            }
            let path = join(folder, &name);
            match kind {
                Some(kind) => self.visit(path, kind),
                None => self.found.push((path, WalkEntry::Frozen)),
            }
        }
    }

    fn excess(&self) -> Option<Diagnostic> {
        if self.repeated > MAX_REPEATED {
            let message = format!(
                "links repeat more than the limit of {MAX_REPEATED} files and folders in the stack"
            );
            return Some(
                Diagnostic::new(message).with_remedy("remove some, or list them in .trueupignore"),
            );
        }
        (self.entries_seen > MAX_ENTRIES).then(|| {
            Diagnostic::new(format!(
                "the stack has more than the limit of {MAX_ENTRIES} files and folders"
            ))
        })
    }

    fn visit(&mut self, path: String, kind: PathKind) {
        let name = split(&path).1;
        let is_ignored = match self.wanted {
            Wanted::Manifests => names::is_ignored(name),
            Wanted::AllBut(is_left_out) => {
                is_left_out(&path, matches!(kind, PathKind::Folder { .. }))
            }
        };
        if is_ignored || self.ignores.cover(&path, &kind) {
            return;
        }
        let is_manifest =
            names::manifest_stem(name).is_some() || names::KUSTOMIZATIONS.contains(&name);
        let entry = match refuse_loop(&path, kind) {
            PathKind::Folder { .. } => return self.visit_folder(&path),
            PathKind::File if is_manifest || matches!(self.wanted, Wanted::AllBut(_)) => {
                WalkEntry::File
            }
            PathKind::Special if is_manifest => WalkEntry::Unreadable(not_a_file(&path).into()),
            PathKind::Broken(error) if names::could_hold_manifests(name) => {
                WalkEntry::Unreadable((*error).into())
            }
            _ => return,
        };
        self.found.push((path, entry));
    }
}

/// `a.yaml.skip` turns into `a.yaml` with no kind, whether or not that file exists.
fn apply_skips(listing: Listing) -> BTreeMap<String, Option<PathKind>> {
    let mut entries = BTreeMap::new();
    for (name, kind) in listing {
        if let Some(frozen) = name.strip_suffix(SKIP).filter(|frozen| !frozen.is_empty()) {
            entries.insert(frozen.to_owned(), None);
        } else {
            entries.entry(name).or_insert(Some(kind));
        }
    }
    entries
}

/// Makes an error of a link to a folder that holds the link.
pub fn refuse_loop(path: &str, kind: PathKind) -> PathKind {
    if kind == (PathKind::Folder { linked: true }) && leads_back(path) {
        link_loop(path)
    } else {
        kind
    }
}

fn leads_back(link: &str) -> bool {
    let Ok(target) = fs::canonicalize(link) else {
        return false;
    };
    let above = Path::new(link).ancestors().skip(1);
    above
        .filter_map(|folder| fs::canonicalize(folder).ok())
        .any(|folder| folder.starts_with(&target))
}
