//! Which file or folder a stack's name stands for, once later directories have replaced and masked.

use std::path::PathBuf;
use std::sync::Arc;

use super::directory::{Directory, DirectoryEntry};
use super::ignores::Ignores;
use super::interests::ChangedPaths;
use super::observer::FileAccess;
use crate::object::{Diagnostic, Layer, LayerState, Layers, SourceRevision, StackName};
use crate::render::{PathKind, ReadFailure, VariablesFile, names};
use crate::sources::order::Position;

/// Beyond this many changed entries, one listing is cheaper than a look at each.
const MANY: usize = 2000;

pub enum StackShape {
    File,
    Folder,
    Frozen,
    /// The mask of a built-in stack. An empty stack stands in, since it is not this layer's to remove.
    Empty,
    Broken(Box<Diagnostic>),
}

/// Where a stack is, and how to read it.
pub struct Placement {
    pub path: Arc<str>,
    pub shape: StackShape,
    pub ignores: Ignores,
    /// The link to the snapshot that it lies in.
    pub snapshot: Option<Arc<str>>,
}

/// Lowest first.
#[derive(Default)]
pub struct Directories(Vec<Directory>);

impl Directories {
    /// Sets the directories and scans them all. Returns every stack that they had or have.
    pub fn scan(&mut self, positions: Vec<Position>, files: &mut FileAccess) -> Vec<StackName> {
        let mut before = std::mem::take(&mut self.0);
        for Position { path, source } in positions {
            let normalized: PathBuf = path.components().collect();
            let path = normalized.to_string_lossy();
            // One that is named twice takes its later place.
            let known = take(&mut self.0, &path).or_else(|| take(&mut before, &path));
            let mut directory = known.unwrap_or_else(|| Directory::new(path.into()));
            directory.set_source(source);
            self.0.push(directory);
        }
        let mut touched = Vec::new();
        for dropped in before {
            files.observer(dropped.owner()).forget_all();
            touched.extend(dropped.stacks());
        }
        for directory in &mut self.0 {
            directory.scan(files, &mut touched);
        }
        touched
    }

    /// Looks again at what changed. Returns the stacks that it bears on.
    pub fn update(&mut self, changed: &ChangedPaths, files: &mut FileAccess) -> Vec<StackName> {
        let mut touched = Vec::new();
        for directory in &mut self.0 {
            let owner = directory.owner();
            let own = changed.iter().filter(|(other, _)| *other == owner);
            let paths: Vec<_> = own.map(|(_, path)| path).collect();
            if paths.len() > MANY || paths.iter().any(|path| directory.needs_scan_for(path)) {
                directory.scan(files, &mut touched);
                continue;
            }
            for path in paths {
                directory.update(path, files, &mut touched);
            }
        }
        touched
    }

    /// Directories that a mount has covered or uncovered, which raises no event in them.
    pub fn remounted(&self) -> ChangedPaths {
        let replaced = self.0.iter().filter(|directory| directory.was_replaced());
        replaced
            .map(|directory| (directory.owner(), directory.path().clone()))
            .collect()
    }

    pub fn layers(&self) -> Layers {
        Layers::above_builtins(self.0.iter().map(|directory| self.layer(directory)))
    }

    /// A folder that a snapshot lacks is no absent mount: git keeps no empty ones. So a source is empty only as a whole.
    fn layer(&self, directory: &Directory) -> Layer {
        let mut layer = directory.layer();
        if let Some(link) = &layer.snapshot
            && !matches!(layer.state, LayerState::Unreadable(_))
        {
            let is_sibling =
                |other: &&Directory| other.source().is_some_and(|its| its.link == *link);
            let has_stacks = self
                .0
                .iter()
                .filter(is_sibling)
                .any(Directory::holds_a_stack);
            layer.state = if has_stacks {
                LayerState::Present
            } else {
                LayerState::Empty
            };
        }
        layer
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let paths = self.0.iter().map(|directory| &**directory.path());
        paths.map(PathBuf::from).collect()
    }

    /// One for each source, and for each directory with a `_revision`.
    pub fn revisions(&self) -> Vec<SourceRevision> {
        let revision_of = |directory: &Directory| {
            let unfetched = || {
                Some(SourceRevision {
                    name: directory.source()?.name.clone(),
                    ..SourceRevision::default()
                })
            };
            directory.revision().cloned().or_else(unfetched)
        };
        let mut revisions: Vec<_> = self.0.iter().filter_map(revision_of).collect();
        revisions.dedup_by(|a, b| a.name == b.name);
        revisions
    }

    pub fn unfetched_source(&self) -> Option<&str> {
        let without_revision = self.0.iter().filter(|one| one.revision().is_none());
        let source = without_revision.filter_map(Directory::source).next()?;
        Some(&source.name)
    }

    /// Names the first of a source's `paths` that its snapshot lacks, which may be a mistyped site.
    pub fn absent_path(&self) -> Option<Diagnostic> {
        let mut absent = self.0.iter().filter(|directory| directory.is_absent());
        absent.find_map(|directory| {
            let source = directory.source()?;
            let path = names::below(directory.path(), &source.link)?;
            let warning = Diagnostic::new(format!("source {} has no folder {path}", source.name));
            Some(warning.with_remedy("add it, or correct `paths` or its variables"))
        })
    }

    /// Weakest first.
    pub fn variables_files(&self) -> impl Iterator<Item = &Result<VariablesFile, ReadFailure>> {
        self.0.iter().filter_map(Directory::variables)
    }

    /// The path of what masks or replaces a lower directory's stack, or a built-in, of this name.
    pub fn cover(&self, stack: &StackName) -> Option<Arc<str>> {
        let highest_first = self.0.iter().rev();
        let mut entries = highest_first.filter_map(|directory| declaration(directory, stack));
        let top = entries.next()?;
        let has_lower = entries.next().is_some();
        let covers = has_lower || stack.is_builtin() || top.kind == Some(PathKind::Masked);
        covers.then(|| top.path.clone())
    }

    /// `None` if no directory has the stack, or the highest masks it.
    pub fn place(&self, stack: &StackName) -> Option<Placement> {
        let highest_first = || self.0.iter().rev();
        // A `.skip` with nothing beside it replaces no stack, but still keeps what its file once applied.
        let directory = highest_first()
            .find(|directory| declaration(directory, stack).is_some())
            .or_else(|| {
                highest_first().find(|directory| !directory.entries_of(stack).is_empty())
            })?;
        let entries = directory.entries_of(stack);
        let entry = declaration(directory, stack).or(entries.first())?;
        Some(Placement {
            path: entry.path.clone(),
            shape: shape(stack, entries)?,
            ignores: directory.ignores().clone(),
            snapshot: directory.source().map(|source| source.link.clone()),
        })
    }
}

fn take(directories: &mut Vec<Directory>, path: &str) -> Option<Directory> {
    let index = directories
        .iter()
        .position(|directory| **directory.path() == *path)?;
    Some(directories.remove(index))
}

/// The stack's first entry that is no `.skip`.
fn declaration<'a>(directory: &'a Directory, stack: &str) -> Option<&'a DirectoryEntry> {
    directory
        .entries_of(stack)
        .iter()
        .find(|entry| !entry.is_skip())
}

fn shape(stack: &StackName, entries: &[DirectoryEntry]) -> Option<StackShape> {
    let declarations: Vec<_> = entries.iter().filter(|entry| !entry.is_skip()).collect();
    if let [first, second, ..] = declarations[..] {
        let other = names::split(&second.path).1;
        let error = Diagnostic::new(format!(
            "{other} beside it makes a stack of the same name, `{stack}`"
        ))
        .in_file(&*first.path)
        .with_remedy("rename or remove one");
        return Some(StackShape::Broken(Box::new(error)));
    }
    if entries.iter().any(DirectoryEntry::is_skip) {
        return Some(StackShape::Frozen);
    }
    match declarations.first()?.kind.as_ref()? {
        PathKind::File => Some(StackShape::File),
        PathKind::Folder { .. } => Some(StackShape::Folder),
        PathKind::Broken(error) => Some(StackShape::Broken(error.clone())),
        PathKind::Masked => stack.is_builtin().then_some(StackShape::Empty),
        PathKind::Absent | PathKind::Special => None,
    }
}
