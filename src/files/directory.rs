//! The entries of one manifest directory, by the name of their stack.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::ignores::Ignores;
use super::names::{self, SKIP, join, split};
use super::observer::{Kind, Observer, not_a_file, unreadable};
use super::read::Unread;
use super::walk::refuse_loop;
use super::{Owner, Watcher};
use crate::object::{Diagnostic, LayerState, StackName};

pub struct Entry {
    pub path: Arc<str>,
    /// `None` for a `.skip`, whose `path` is what it freezes.
    pub kind: Option<Kind>,
}

pub struct Directory {
    pub path: Arc<str>,
    pub ignores: Ignores,
    pub entries: BTreeMap<StackName, Box<[Entry]>>,
    /// Set when it is absent or unreadable.
    trouble: Option<LayerState>,
    /// Device and inode, to notice a mount.
    identity: Option<(u64, u64)>,
}

impl Directory {
    pub fn new(path: Arc<str>) -> Self {
        Self {
            path,
            ignores: Ignores::default(),
            entries: BTreeMap::new(),
            trouble: None,
            identity: None,
        }
    }

    pub fn state(&self) -> LayerState {
        let holds_a_stack = self
            .entries
            .values()
            .flatten()
            .any(|entry| entry.kind.is_some());
        self.trouble.clone().unwrap_or(if holds_a_stack {
            LayerState::Present
        } else {
            LayerState::Empty
        })
    }

    pub fn was_replaced(&self) -> bool {
        self.identity != identity(&self.path)
    }

    /// Whether the directory is itself a kustomization, and so one stack.
    pub fn is_stack(&self) -> bool {
        self.entries.contains_key(&*self.path)
    }

    /// Whether a change to `path` calls for [`Self::scan`] rather than [`Self::update`].
    pub fn hinges_on(&self, path: &str) -> bool {
        let (folder, name) = split(path);
        folder != &*self.path
            || self.trouble.is_some()
            || name == names::IGNORE
            || names::KUSTOMIZATIONS.contains(&name)
    }

    /// Adds to `touched` every stack that it had or has.
    pub fn scan(&mut self, watcher: &mut Watcher, touched: &mut Vec<StackName>) {
        let observer = &mut Observer::new(watcher, Owner::Directory(self.path.clone()));
        observer.forget("");
        let before = std::mem::take(&mut self.entries);
        self.trouble = match self.list(observer, &before) {
            Ok(trouble) => trouble,
            Err(Unread::Failed(mut diagnostics)) => diagnostics.pop().map(LayerState::Unreadable),
            Err(Unread::Busy(path)) => Some(LayerState::Unreadable(
                Diagnostic::new("it is being written").in_file(&*path),
            )),
        };
        touched.extend(
            before
                .into_keys()
                .filter(|name| !self.entries.contains_key(name)),
        );
        touched.extend(self.entries.keys().cloned());
    }

    fn list(
        &mut self,
        observer: &mut Observer,
        before: &BTreeMap<StackName, Box<[Entry]>>,
    ) -> Result<Option<LayerState>, Unread> {
        let path = self.path.clone();
        let kind = observer.track("/", &path, &path);
        (self.identity, self.ignores) = (identity(&path), Ignores::default());
        let refusal = |message: &str, remedy: &str| {
            Err(Diagnostic::new(message)
                .in_file(&*path)
                .with_remedy(remedy)
                .into())
        };
        match kind {
            Kind::Absent => return Ok(Some(LayerState::Absent)),
            Kind::Broken(diagnostic) => return Err((*diagnostic).into()),
            Kind::Folder { .. }
                if ["/manifests/delete/", "/manifests.d/delete/"]
                    .iter()
                    .any(|part| join(&path, "").contains(part)) =>
            {
                return refusal(
                    "MicroShift lists objects to remove here",
                    "take it out of `directories`",
                );
            }
            Kind::Folder { .. } => {}
            _ => {
                return refusal(
                    "this is not a directory",
                    "name the directory that holds the manifests",
                );
            }
        }
        let listing = observer
            .list(&path)
            .map_err(|error| unreadable(&path, &error))?;
        if listing
            .iter()
            .any(|(name, _)| names::KUSTOMIZATIONS.contains(&&**name))
        {
            let entry = Entry {
                path: path.clone(),
                kind: Some(Kind::Folder { linked: false }),
            };
            self.entries.insert((*path).into(), Box::new([entry]));
            return Ok(None);
        }
        self.ignores.enter(&path, &listing, observer)?;
        for (name, kind) in listing {
            let Some((stack, mut entry)) = self.entry(&name, kind) else {
                continue;
            };
            // Names and paths are shared with all who hold the stack, so the old ones are kept.
            let known = before.get_key_value(stack);
            if let Some(same) =
                known.and_then(|(_, old)| old.iter().find(|old| old.path == entry.path))
            {
                entry.path = same.path.clone();
            }
            self.insert(
                known.map_or_else(|| stack.into(), |(name, _)| name.clone()),
                entry,
            );
        }
        Ok(None)
    }

    /// Looks at one entry again.
    pub fn update(&mut self, path: &str, watcher: &mut Watcher, touched: &mut Vec<StackName>) {
        if self.is_stack() {
            return;
        }
        let observer = &mut Observer::new(watcher, Owner::Directory(self.path.clone()));
        observer.forget(path);
        let (name, frozen) = (split(path).1, path.strip_suffix(SKIP));
        let subject = name.strip_suffix(SKIP).unwrap_or(name);
        for stack in [subject].into_iter().chain(names::manifest_stem(subject)) {
            let Some((stack, entries)) = self.entries.remove_entry(stack) else {
                continue;
            };
            let stale = |entry: &Entry| {
                (&*entry.path, entry.kind.is_none()) == (frozen.unwrap_or(path), frozen.is_some())
            };
            if entries.iter().any(stale) {
                touched.push(stack.clone());
            }
            entries
                .into_iter()
                .filter(|entry| !stale(entry))
                .for_each(|entry| self.insert(stack.clone(), entry));
        }
        if let Some((stack, entry)) = self.entry(name, observer.inspect(path)) {
            let stack = StackName::from(stack);
            touched.push(stack.clone());
            self.insert(stack, entry);
        }
    }

    fn insert(&mut self, stack: StackName, entry: Entry) {
        let slot = self.entries.entry(stack).or_default();
        let mut entries = std::mem::take(slot).into_vec();
        entries.reserve_exact(1);
        entries.insert(
            entries.partition_point(|other| other.path < entry.path),
            entry,
        );
        *slot = entries.into();
    }

    fn entry<'n>(&self, name: &'n str, kind: Kind) -> Option<(&'n str, Entry)> {
        let path = join(&self.path, name);
        if kind == Kind::Absent || names::is_ignored(name) || name == "delete" {
            return None;
        }
        if let Some(frozen) = name.strip_suffix(SKIP) {
            let entry = Entry {
                path: join(&self.path, frozen).into(),
                kind: None,
            };
            return Some((names::manifest_stem(frozen).unwrap_or(frozen), entry));
        }
        if self.ignores.cover(&path, &kind) {
            return None;
        }
        let stem = names::manifest_stem(name);
        let (stack, kind) = match refuse_loop(&path, kind) {
            Kind::File => (stem?, Kind::File),
            Kind::Special => (stem?, Kind::Broken(Box::new(not_a_file(&path)))),
            Kind::Broken(_) if !names::could_hold_manifests(name) => return None,
            kind @ Kind::Folder { .. } => (name, kind),
            kind => (stem.unwrap_or(name), kind),
        };
        Some((
            stack,
            Entry {
                path: path.into(),
                kind: Some(kind),
            },
        ))
    }
}

fn identity(path: &str) -> Option<(u64, u64)> {
    std::fs::metadata(path)
        .ok()
        .map(|metadata| (metadata.dev(), metadata.ino()))
}
