//! Which file or folder a stack's name stands for, once later directories have replaced and masked.

use std::path::PathBuf;
use std::sync::Arc;

use super::directory::{Directory, DirectoryEntry};
use super::ignores::Ignores;
use super::notes;
use super::observer::FileAccess;
use crate::diagnostic::Diagnostic;
use crate::render::{PathKind, ReadFailure, VariablesFile, names};
use crate::sources::local::guard::displaced::{Configured, Displaced, Succession};
use crate::sources::local::guard::had_content::HadContent;
use crate::sources::local::watch::interests::ChangedPaths;
use crate::sources::order::Position;
use crate::stack::{Layer, LayerState, Layers, SourceRevision, StackName};

/// Beyond this many changed entries, one listing is cheaper than a look at each.
const MANY: usize = 2000;

pub enum StackShape {
    File,
    Folder,
    Frozen,
    /// The mask of a built-in stack. An empty stack stands in, since it is not this layer's to remove.
    Empty,
    /// It lies in a snapshot that may be damaged.
    InDoubt,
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

#[derive(Default)]
pub struct Directories {
    /// Lowest first.
    configured: Vec<Directory>,
    displaced: Vec<DisplacedDirectory>,
}

/// It is not read, and keeps its layer so that what it supplied is held.
struct DisplacedDirectory {
    layer: Layer,
    by: String,
    variables: Option<Result<VariablesFile, ReadFailure>>,
}

impl Directories {
    /// Sets the directories and scans them all. Returns every stack that they had or have.
    pub fn scan(&mut self, positions: Vec<Position>, files: &mut FileAccess) -> Vec<StackName> {
        let mut before = std::mem::take(&mut self.configured);
        for Position {
            path,
            source,
            is_required,
        } in positions
        {
            let normalized: PathBuf = path.components().collect();
            let path = normalized.to_string_lossy();
            // One that is named twice takes its later place.
            let known = take(&mut self.configured, &path).or_else(|| take(&mut before, &path));
            let mut directory = known.unwrap_or_else(|| Directory::new(path.into()));
            directory.set_source(source, is_required);
            self.configured.push(directory);
        }
        let sources = self.configured.iter().filter_map(Directory::source);
        files.audits.keep_only(&sources.collect::<Vec<_>>());
        let mut touched = Vec::new();
        for dropped in before {
            files.observer(dropped.owner()).forget_all();
            touched.extend(dropped.stacks());
        }
        for directory in &mut self.configured {
            directory.scan(files, &mut touched);
        }
        touched
    }

    /// Looks again at what changed. Returns the stacks that it bears on.
    pub fn update(&mut self, changed: &ChangedPaths, files: &mut FileAccess) -> Vec<StackName> {
        let mut touched = Vec::new();
        for directory in &mut self.configured {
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

    /// Compares the directories, as last scanned, with those that the box has had.
    pub fn find_displaced(&mut self, had_content: &mut HadContent) {
        let mut configured = Vec::new();
        for directory in &self.configured {
            configured.push(Configured {
                path: directory.path(),
                is_listed: directory.is_listed(),
            });
        }
        let Succession { displaced, known } =
            Succession::of(had_content.known_directories(), &configured);
        had_content.set_known_directories(known);
        let keep = |Displaced { path, by }| {
            let why = format!(
                "{by} has taken the place of {path} in the config, and is missing or cannot be read"
            );
            DisplacedDirectory {
                variables: notes::lost_variables(&path, &why, had_content),
                layer: Layer::directory(path.into(), LayerState::Withdrawn(why.into())),
                by,
            }
        };
        self.displaced = displaced.into_iter().map(keep).collect();
    }

    /// Directories that a mount has covered or uncovered, which raises no event in them.
    pub fn remounted(&self) -> ChangedPaths {
        let replaced = self
            .configured
            .iter()
            .filter(|directory| directory.was_replaced());
        replaced
            .map(|directory| (directory.owner(), directory.path().clone()))
            .collect()
    }

    pub fn layers(&self) -> Layers {
        let mut layers = Vec::new();
        for directory in &self.configured {
            let displaced = self
                .displaced
                .iter()
                .filter(|old| *old.by == **directory.path());
            layers.extend(displaced.map(|old| old.layer.clone()));
            layers.push(self.layer(directory));
        }
        Layers::above_builtins(layers)
    }

    /// A folder of a snapshot that has no stack is no absent mount. So a source is empty only as a whole.
    fn layer(&self, directory: &Directory) -> Layer {
        let mut layer = directory.layer();
        if let Some(link) = &layer.snapshot
            && directory.is_listed()
        {
            let is_sibling =
                |other: &&Directory| other.source().is_some_and(|its| its.link == *link);
            let has_stacks = self
                .configured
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
        let paths = self.configured.iter().map(|directory| &**directory.path());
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
        let mut revisions: Vec<_> = self.configured.iter().filter_map(revision_of).collect();
        revisions.dedup_by(|a, b| a.name == b.name);
        revisions
    }

    /// The name of the source that the stack comes from, if it does.
    pub fn source_of(&self, stack: &StackName) -> Option<&str> {
        let link = self.place(stack)?.snapshot?;
        let mut sources = self.configured.iter().filter_map(Directory::source);
        Some(&sources.find(|source| source.link == link)?.name)
    }

    pub fn unfetched_source(&self) -> Option<&str> {
        let without_revision = self
            .configured
            .iter()
            .filter(|one| one.revision().is_none() || one.is_in_doubt());
        let source = without_revision.filter_map(Directory::source).next()?;
        Some(&source.name)
    }

    /// Weakest first.
    pub fn variables_files(&self) -> impl Iterator<Item = &Result<VariablesFile, ReadFailure>> {
        let configured = self.configured.iter().filter_map(Directory::variables);
        configured.chain(
            self.displaced
                .iter()
                .filter_map(|old| old.variables.as_ref()),
        )
    }

    /// The path of what masks or replaces a lower directory's stack, or a built-in, of this name.
    pub fn cover(&self, stack: &StackName) -> Option<Arc<str>> {
        let highest_first = self.configured.iter().rev();
        let mut entries = highest_first.filter_map(|directory| declaration(directory, stack));
        let top = entries.next()?;
        let has_lower = entries.next().is_some();
        let covers = has_lower || stack.is_builtin() || top.kind == Some(PathKind::Masked);
        covers.then(|| top.path.clone())
    }

    /// Says so if this stack of one source replaces its namesake in another. Two teams can pick one name by chance.
    pub fn replacement_across_sources(&self, stack: &StackName) -> Option<String> {
        let highest_first = self.configured.iter().rev();
        let mut declaring =
            highest_first.filter(|directory| declaration(directory, stack).is_some());
        let top = declaring.next()?;
        if declaration(top, stack)?.kind == Some(PathKind::Masked) {
            return None;
        }
        let upper = &top.source()?.name;
        let lower = &declaring
            .filter_map(Directory::source)
            .find(|source| source.name != *upper)?
            .name;
        Some(format!(
            "stack {stack} of source {upper} replaces the one of source {lower}"
        ))
    }

    /// `None` if no directory has the stack, or the highest masks it.
    pub fn place(&self, stack: &StackName) -> Option<Placement> {
        let highest_first = || self.configured.iter().rev();
        // A `.skip` with nothing beside it replaces no stack, but still keeps what its file once applied.
        let directory = highest_first()
            .find(|directory| declaration(directory, stack).is_some())
            .or_else(|| {
                highest_first().find(|directory| !directory.entries_of(stack).is_empty())
            })?;
        let entries = directory.entries_of(stack);
        let entry = declaration(directory, stack).or(entries.first())?;
        let shape = match shape(stack, entries)? {
            StackShape::Empty => StackShape::Empty,
            _ if directory.is_in_doubt() => StackShape::InDoubt,
            shape => shape,
        };
        Some(Placement {
            path: entry.path.clone(),
            shape,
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
