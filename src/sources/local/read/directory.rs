//! The entries of one manifest directory, by the name of their stack.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::ignores::Ignores;
use super::notes;
use super::observer::{FileAccess, Observer};
use super::walk::refuse_loop;
use crate::diagnostic::Diagnostic;
use crate::render::names::{self, SKIP, join, split};
use crate::render::{Listing, PathKind, ReadFailure, VariablesFile, not_a_file, unreadable};
use crate::sources::local::watch::interests::WatchOwner;
use crate::sources::order::{InSource, MISSING_PATH_REMEDY};
use crate::stack::{Layer, LayerState, SourceRevision, StackName};

pub struct DirectoryEntry {
    pub path: Arc<str>,
    /// `None` for a `.skip`, whose `path` is what it freezes.
    pub kind: Option<PathKind>,
}

impl DirectoryEntry {
    pub fn is_skip(&self) -> bool {
        self.kind.is_none()
    }
}

/// A stack has several if it has a `.skip`, or if `a.yaml` lies beside `a.json`. They are in path order.
type Entries = BTreeMap<StackName, Box<[DirectoryEntry]>>;

enum DirectoryState {
    Listed,
    Absent,
    Unreadable(Diagnostic),
    /// Its source has no snapshot that is known to be whole. Its stacks wait, and so do those that it had before.
    InDoubt(Diagnostic),
}

pub struct Directory {
    path: Arc<str>,
    source: Option<Arc<InSource>>,
    is_required: bool,
    revision: Option<SourceRevision>,
    variables: Option<Result<VariablesFile, ReadFailure>>,
    state: DirectoryState,
    ignores: Ignores,
    entries: Entries,
    /// Device and inode, to notice a mount.
    inode: Option<(u64, u64)>,
}

impl Directory {
    /// It counts as absent until it is scanned.
    pub fn new(path: Arc<str>) -> Self {
        Self {
            path,
            source: None,
            is_required: false,
            revision: None,
            variables: None,
            state: DirectoryState::Absent,
            ignores: Ignores::default(),
            entries: BTreeMap::new(),
            inode: None,
        }
    }

    pub fn path(&self) -> &Arc<str> {
        &self.path
    }

    /// Takes effect at the next scan.
    pub fn set_source(&mut self, source: Option<Arc<InSource>>, is_required: bool) {
        self.source = source;
        self.is_required = is_required;
    }

    pub fn source(&self) -> Option<&InSource> {
        self.source.as_deref()
    }

    /// `None` for a plain directory with no `_revision`, and for a source with no snapshot.
    pub fn revision(&self) -> Option<&SourceRevision> {
        self.revision.as_ref()
    }

    pub fn variables(&self) -> Option<&Result<VariablesFile, ReadFailure>> {
        self.variables.as_ref()
    }

    pub fn holds_a_stack(&self) -> bool {
        let mut entries = self.entries.values().flatten();
        entries.any(|entry| !entry.is_skip())
    }

    pub fn is_listed(&self) -> bool {
        matches!(self.state, DirectoryState::Listed)
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(self.state, DirectoryState::InDoubt(_))
    }

    /// The words for the absence of a directory that a source should supply.
    fn missing_from_source(&self) -> Option<String> {
        let source = self.source()?;
        let folder = names::below(&self.path, &source.link)?;
        Some(format!("source {} has no folder {folder}", source.name))
    }

    pub fn owner(&self) -> WatchOwner {
        WatchOwner::Directory(self.path.clone())
    }

    pub fn ignores(&self) -> &Ignores {
        &self.ignores
    }

    pub fn entries_of(&self, stack: &str) -> &[DirectoryEntry] {
        self.entries.get(stack).map_or(&[], |entries| entries)
    }

    pub fn stacks(&self) -> impl Iterator<Item = StackName> {
        self.entries.keys().cloned()
    }

    pub fn layer(&self) -> Layer {
        let state = match &self.state {
            DirectoryState::Listed if self.holds_a_stack() => LayerState::Present,
            DirectoryState::Listed => LayerState::Empty,
            DirectoryState::Absent => match self.missing_from_source() {
                Some(why) => LayerState::Withdrawn(why.into()),
                None => LayerState::Absent,
            },
            DirectoryState::Unreadable(error) | DirectoryState::InDoubt(error) => {
                LayerState::Unreadable(error.clone())
            }
        };
        Layer {
            snapshot: self.source().map(|source| source.link.clone()),
            ..Layer::directory(self.path.clone(), state)
        }
    }

    pub fn was_replaced(&self) -> bool {
        self.inode != inode_of(&self.path)
    }

    /// Whether a change to `path` calls for [`Self::scan`] rather than [`Self::update`].
    pub fn needs_scan_for(&self, path: &str) -> bool {
        let (folder, name) = split(path);
        folder != &*self.path
            || !self.is_listed()
            || [names::IGNORE, names::VARS, names::REVISION].contains(&name)
            || names::KUSTOMIZATIONS.contains(&name)
    }

    /// Adds to `touched` every stack that it had or has.
    pub fn scan(&mut self, files: &mut FileAccess, touched: &mut Vec<StackName>) {
        let observer = &mut files.observer(self.owner());
        observer.forget_all();
        let mut before = std::mem::take(&mut self.entries);
        self.state = match self.list(observer, &before) {
            Ok(state) => state,
            Err(ReadFailure::Failed(mut errors)) => {
                DirectoryState::Unreadable(errors.pop().unwrap_or_default())
            }
            Err(ReadFailure::Busy(path)) => {
                DirectoryState::Unreadable(Diagnostic::new("it is being written").in_file(&*path))
            }
        };
        let doubt = self.source().and_then(|it| observer.audits().doubt(it));
        if let Some(doubt) = doubt {
            self.state = DirectoryState::InDoubt(doubt);
            self.entries.append(&mut before);
            if let Some(revision) = &mut self.revision {
                revision.verified = false;
            }
        }
        touched.extend(
            before
                .into_keys()
                .filter(|name| !self.entries.contains_key(name)),
        );
        touched.extend(self.stacks());
    }

    fn list(
        &mut self,
        observer: &mut Observer,
        before: &Entries,
    ) -> Result<DirectoryState, ReadFailure> {
        let path = self.path.clone();
        let kind = observer.track("/", &path, &path);
        self.inode = inode_of(&path);
        self.ignores = Ignores::default();
        self.revision = None;
        self.variables = None;
        if let Some(source) = &self.source {
            self.revision = Some(notes::snapshot_revision(source, observer)?);
        }
        if kind == PathKind::Absent {
            // A fetch refuses such a revision, so the config has changed since this one was taken.
            if let Some(why) = self.missing_from_source().filter(|_| self.is_required) {
                let error = Diagnostic::new(why).with_remedy(MISSING_PATH_REMEDY);
                self.variables = Some(Err(error.clone().into()));
                return Err(error.into());
            }
            self.read_notes(None, observer);
            return Ok(DirectoryState::Absent);
        }
        let listing = refuse_unfit(&path, kind).and_then(|()| {
            observer
                .list(&path)
                .map_err(|error| unreadable(&path, &error))
        });
        self.read_notes(listing.as_ref().ok(), observer);
        let listing = listing?;
        // A directory that is itself a kustomization is one stack, named by its path.
        if listing
            .iter()
            .any(|(name, _)| names::KUSTOMIZATIONS.contains(&&**name))
        {
            let kind = Some(PathKind::Folder { linked: false });
            self.insert((*path).into(), DirectoryEntry { path, kind });
            return Ok(DirectoryState::Listed);
        }
        self.ignores.enter(&path, &listing, observer)?;
        for (name, kind) in listing {
            let Some((stack, mut entry)) = self.entry(&name, kind) else {
                continue;
            };
            // The planner holds the old name and path too. To reuse them saves a copy for each of 10,000 stacks.
            let Some((old_name, old_entries)) = before.get_key_value(stack) else {
                self.insert(stack.into(), entry);
                continue;
            };
            if let Some(old) = old_entries.iter().find(|old| old.path == entry.path) {
                entry.path = old.path.clone();
            }
            self.insert(old_name.clone(), entry);
        }
        Ok(DirectoryState::Listed)
    }

    /// `listing` is `None` if it is absent or cannot be listed.
    fn read_notes(&mut self, listing: Option<&Listing>, observer: &mut Observer) {
        let is_in_snapshot = self.source.is_some();
        // An absent mount looks like an empty directory, but a snapshot has no mounts.
        let Some(listing) = listing.filter(|listing| is_in_snapshot || !listing.is_empty()) else {
            let why = self.missing_from_source();
            let why = why
                .as_deref()
                .unwrap_or("its directory is missing, empty or unreadable");
            self.variables = notes::lost_variables(&self.path, why, observer.had_content());
            return;
        };
        self.variables = notes::read_variables(&self.path, listing, observer);
        if !is_in_snapshot {
            self.revision = notes::read_revision(&self.path, listing, observer);
        }
    }

    /// Looks at one entry again.
    pub fn update(&mut self, path: &str, files: &mut FileAccess, touched: &mut Vec<StackName>) {
        let is_one_stack = self.entries.contains_key(&*self.path);
        if is_one_stack {
            return;
        }
        let observer = &mut files.observer(self.owner());
        observer.forget(path);
        self.remove(path, touched);
        if let Some((stack, entry)) = self.entry(split(path).1, observer.inspect(path)) {
            let stack = StackName::from(stack);
            touched.push(stack.clone());
            self.insert(stack, entry);
        }
    }

    fn remove(&mut self, path: &str, touched: &mut Vec<StackName>) {
        let is_skip = path.ends_with(SKIP);
        let path = path.strip_suffix(SKIP).unwrap_or(path);
        let name = split(path).1;
        // A folder called `a.yaml` is the stack `a.yaml`, and a file of that name is the stack `a`.
        for stack in [Some(name), names::manifest_stem(name)]
            .into_iter()
            .flatten()
        {
            let Some((stack, entries)) = self.entries.remove_entry(stack) else {
                continue;
            };
            for entry in entries {
                if *entry.path == *path && entry.is_skip() == is_skip {
                    touched.push(stack.clone());
                } else {
                    self.insert(stack.clone(), entry);
                }
            }
        }
    }

    fn insert(&mut self, stack: StackName, entry: DirectoryEntry) {
        let slot = self.entries.entry(stack).or_default();
        let mut entries = std::mem::take(slot).into_vec();
        let place = entries.partition_point(|other| other.path < entry.path);
        entries.reserve_exact(1);
        entries.insert(place, entry);
        *slot = entries.into();
    }

    /// The entry, with the name of its stack. `None` for what makes no stack.
    fn entry<'n>(&self, name: &'n str, kind: PathKind) -> Option<(&'n str, DirectoryEntry)> {
        if kind == PathKind::Absent || names::is_ignored(name) || name == "delete" {
            return None;
        }
        if let Some(frozen) = name.strip_suffix(SKIP) {
            let entry = DirectoryEntry {
                path: join(&self.path, frozen).into(),
                kind: None,
            };
            return Some((names::manifest_stem(frozen).unwrap_or(frozen), entry));
        }
        let path = join(&self.path, name);
        if self.ignores.cover(&path, &kind) {
            return None;
        }
        let stem = names::manifest_stem(name);
        let (stack, kind) = match refuse_loop(&path, kind) {
            PathKind::File => (stem?, PathKind::File),
            PathKind::Special => (stem?, PathKind::Broken(Box::new(not_a_file(&path)))),
            PathKind::Broken(_) if !names::could_hold_manifests(name) => return None,
            kind @ PathKind::Folder { .. } => (name, kind),
            kind => (stem.unwrap_or(name), kind),
        };
        let entry = DirectoryEntry {
            path: path.into(),
            kind: Some(kind),
        };
        Some((stack, entry))
    }
}

fn refuse_unfit(path: &str, kind: PathKind) -> Result<(), Diagnostic> {
    const MICROSHIFT_REMOVALS: [&str; 2] = ["/manifests/delete/", "/manifests.d/delete/"];
    if let PathKind::Broken(error) = kind {
        return Err(*error);
    }
    let error = if !matches!(kind, PathKind::Folder { .. }) {
        Diagnostic::new("this is not a directory")
            .with_remedy("name the directory that holds the manifests")
    } else if MICROSHIFT_REMOVALS
        .iter()
        .any(|part| join(path, "").contains(part))
    {
        Diagnostic::new("MicroShift lists objects to remove here")
            .with_remedy("take it out of `directories`")
    } else {
        return Ok(());
    };
    Err(error.in_file(path))
}

fn inode_of(path: &str) -> Option<(u64, u64)> {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.dev(), metadata.ino()))
}
