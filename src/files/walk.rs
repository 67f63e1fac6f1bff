//! The files below a folder, in path order.

use std::fs;
use std::path::Path;

use super::ignores::Ignores;
use super::names::{self, SKIP, join, split};
use super::observer::{Kind, Listing, Observer, link_loop, not_a_file};
use super::read::Unread;
use crate::object::Diagnostic;

/// Links can make a small tree look endless.
const MAX_ENTRIES: usize = 1_000_000;

pub enum Found {
    File,
    /// The path is that of the file or folder, which need not exist, and not of its `.skip`.
    Frozen,
    Unread(Unread),
}

pub struct Walk<'a, 'o> {
    observer: &'a mut Observer<'o>,
    ignores: &'a mut Ignores,
    /// Every file, as a chart needs, and not manifests alone.
    everything: bool,
    entries: usize,
    pub found: Vec<(String, Found)>,
}

impl<'a, 'o> Walk<'a, 'o> {
    pub fn manifests(observer: &'a mut Observer<'o>, ignores: &'a mut Ignores) -> Self {
        Self {
            observer,
            ignores,
            everything: false,
            entries: 0,
            found: Vec::new(),
        }
    }

    pub fn everything(observer: &'a mut Observer<'o>, ignores: &'a mut Ignores) -> Self {
        Self {
            everything: true,
            ..Self::manifests(observer, ignores)
        }
    }

    /// One file or subfolder, after an event.
    pub fn path(&mut self, path: &str) {
        self.observer.forget(path);
        self.ignores.leave(path);
        if fs::symlink_metadata([path, SKIP].concat()).is_ok() {
            return self.found.push((path.to_owned(), Found::Frozen));
        }
        let kind = self.observer.inspect(path);
        self.entry(path.to_owned(), kind);
    }

    pub fn folder(&mut self, folder: &str) {
        match self.observer.list(folder) {
            Ok(listing) => self.listed(folder, listing),
            Err(error) => self.found.push((
                folder.to_owned(),
                Found::Unread(self.observer.unlisted(folder, &error)),
            )),
        }
    }

    pub fn listed(&mut self, folder: &str, listing: Listing) {
        if let Err(unread) = self.ignores.enter(folder, &listing, self.observer) {
            return self.found.push((folder.to_owned(), Found::Unread(unread)));
        }
        self.entries += listing.len();
        if self.entries > MAX_ENTRIES {
            let diagnostic = Diagnostic::new(format!(
                "the stack has more than the limit of {MAX_ENTRIES} files and folders"
            ));
            return self.found.push((
                folder.to_owned(),
                Found::Unread(diagnostic.in_file(folder).into()),
            ));
        }
        let mut entries: Vec<_> = listing
            .into_iter()
            .map(
                |(name, kind)| match name.strip_suffix(SKIP).filter(|frozen| !frozen.is_empty()) {
                    Some(frozen) => (frozen.to_owned(), None),
                    None => (name, Some(kind)),
                },
            )
            .collect();
        entries.sort_by(|a, b| (&a.0, a.1.is_some()).cmp(&(&b.0, b.1.is_some())));
        entries.dedup_by(|later, first| later.0 == first.0);
        for (name, kind) in entries {
            match kind {
                _ if self.entries > MAX_ENTRIES => return,
                Some(kind) => self.entry(join(folder, &name), kind),
                None => self.found.push((join(folder, &name), Found::Frozen)),
            }
        }
    }

    fn entry(&mut self, path: String, kind: Kind) {
        let name = split(&path).1;
        let ignored = if self.everything {
            names::is_clutter(name) && name != ".helmignore"
        } else {
            names::is_ignored(name)
        };
        if ignored || self.ignores.cover(&path, &kind) {
            return;
        }
        let manifest =
            names::manifest_stem(name).is_some() || names::KUSTOMIZATIONS.contains(&name);
        let found = match refuse_loop(&path, kind) {
            Kind::Folder { .. } => return self.folder(&path),
            Kind::File if manifest || self.everything => Found::File,
            Kind::Special if manifest => Found::Unread(not_a_file(&path).into()),
            Kind::Broken(diagnostic) if names::could_hold_manifests(name) => {
                Found::Unread((*diagnostic).into())
            }
            _ => return,
        };
        self.found.push((path, found));
    }
}

/// A link to a folder that holds the link.
pub(super) fn refuse_loop(path: &str, kind: Kind) -> Kind {
    let leads_back = || {
        let target = fs::canonicalize(path).ok()?;
        let mut above = Path::new(path)
            .ancestors()
            .skip(1)
            .filter_map(|folder| fs::canonicalize(folder).ok());
        above.find(|folder| folder.starts_with(&target))
    };
    if kind == (Kind::Folder { linked: true }) && leads_back().is_some() {
        link_loop(path)
    } else {
        kind
    }
}
