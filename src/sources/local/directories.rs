//! Which file or folder a stack's name stands for, once later directories have replaced and masked.

use std::path::PathBuf;
use std::sync::Arc;

use super::directory::{Directory, DirectoryEntry};
use super::ignores::Ignores;
use super::interests::ChangedPaths;
use super::observer::FileAccess;
use crate::object::{Diagnostic, Layers, StackName};
use crate::render::{PathKind, names};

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
}

/// Lowest first.
#[derive(Default)]
pub struct Directories(Vec<Directory>);

impl Directories {
    /// Sets the directories and scans them all. Returns every stack that they had or have.
    pub fn scan(&mut self, paths: &[PathBuf], files: &mut FileAccess) -> Vec<StackName> {
        let mut before = std::mem::take(&mut self.0);
        for path in paths {
            let normalized: PathBuf = path.components().collect();
            let path = normalized.to_string_lossy();
            // One that is named twice takes its later place.
            let known = take(&mut self.0, &path).or_else(|| take(&mut before, &path));
            self.0
                .push(known.unwrap_or_else(|| Directory::new(path.into())));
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
        Layers::above_builtins(self.0.iter().map(Directory::layer))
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
