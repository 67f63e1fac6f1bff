//! Which file or folder a stack's name stands for, once later directories have replaced and masked.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::directory::{Directory, Entry};
use super::{Ignores, Kind, Observer, Owner, Watcher, names};
use crate::object::{Diagnostic, Layer, Layers, StackName};

/// Beyond this many changed entries, one listing is cheaper than a look at each.
const MANY: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    File,
    Folder,
    Frozen,
    Empty,
    Broken(Box<Diagnostic>),
}

pub struct Placement {
    pub path: Arc<str>,
    pub shape: Shape,
    pub ignores: Ignores,
}

#[derive(Default)]
pub struct Directories(Vec<Directory>);

impl Directories {
    /// Sets the directories and scans them all. Returns every stack that they had or have.
    pub fn scan(&mut self, paths: &[PathBuf], watcher: &mut Watcher) -> Vec<StackName> {
        let (mut before, mut touched) = (std::mem::take(&mut self.0), Vec::new());
        for path in paths {
            let path = path.components().collect::<PathBuf>();
            let path = Arc::from(path.to_string_lossy());
            // One that is named twice takes its later place.
            let take = |list: &mut Vec<Directory>| {
                list.iter()
                    .position(|old| old.path == path)
                    .map(|at| list.remove(at))
            };
            let directory = take(&mut self.0).or_else(|| take(&mut before));
            self.0
                .push(directory.unwrap_or_else(|| Directory::new(path)));
        }
        for dropped in before {
            Observer::new(watcher, Owner::Directory(dropped.path)).forget("");
            touched.extend(dropped.entries.into_keys());
        }
        self.0
            .iter_mut()
            .for_each(|directory| directory.scan(watcher, &mut touched));
        touched
    }

    /// Looks again at what changed. Returns the stacks that it bears on.
    pub fn update(
        &mut self,
        changed: &BTreeSet<(Owner, Arc<str>)>,
        watcher: &mut Watcher,
    ) -> Vec<StackName> {
        let mut touched = Vec::new();
        for directory in &mut self.0 {
            let owner = Owner::Directory(directory.path.clone());
            let paths: Vec<_> = changed
                .iter()
                .filter(|(other, _)| *other == owner)
                .map(|(_, path)| path)
                .collect();
            if paths.len() > MANY || paths.iter().any(|path| directory.hinges_on(path)) {
                directory.scan(watcher, &mut touched);
            } else {
                paths
                    .iter()
                    .for_each(|path| directory.update(path, watcher, &mut touched));
            }
        }
        touched
    }

    /// Directories that a mount has covered or uncovered, which raises no event in them.
    pub fn replaced(&self) -> BTreeSet<(Owner, Arc<str>)> {
        let replaced = self.0.iter().filter(|directory| directory.was_replaced());
        replaced
            .map(|directory| {
                (
                    Owner::Directory(directory.path.clone()),
                    directory.path.clone(),
                )
            })
            .collect()
    }

    pub fn states(&self) -> Layers {
        let layer =
            |directory: &Directory| Layer::directory(directory.path.clone(), directory.state());
        Layers::above_builtins(self.0.iter().map(layer))
    }

    /// The path of what masks or replaces a lower directory's stack, or a built-in, of this name.
    pub fn cover(&self, stack: &str) -> Option<Arc<str>> {
        let holders = self
            .0
            .iter()
            .rev()
            .filter_map(|directory| directory.entries.get(stack));
        let mut holders =
            holders.filter_map(|entries| entries.iter().find(|entry| entry.kind.is_some()));
        let top = holders.next()?;
        let covers = top.kind == Some(Kind::Masked)
            || stack.starts_with("builtin:")
            || holders.next().is_some();
        covers.then(|| top.path.clone())
    }

    pub fn place(&self, stack: &str) -> Option<Placement> {
        let mut layers = self
            .0
            .iter()
            .rev()
            .filter_map(|directory| Some((directory, directory.entries.get(stack)?)));
        // A `.skip` with nothing beside it replaces no stack, but still keeps what its file once applied.
        let holder = layers
            .clone()
            .find(|(_, entries)| entries.iter().any(|entry| entry.kind.is_some()));
        let (directory, entries) = holder.or_else(|| layers.next())?;
        let present: Vec<&Entry> = entries
            .iter()
            .filter(|entry| entry.kind.is_some())
            .collect();
        let shape = match present[..] {
            [first, second, ..] => {
                let message = format!(
                    "{} beside it makes a stack of the same name, `{stack}`",
                    names::split(&second.path).1
                );
                Shape::Broken(Box::new(
                    Diagnostic::new(message)
                        .in_file(&*first.path)
                        .with_remedy("rename or remove one"),
                ))
            }
            _ if present.len() < entries.len() => Shape::Frozen,
            _ => match present.first()?.kind.as_ref()? {
                Kind::File => Shape::File,
                Kind::Folder { .. } => Shape::Folder,
                Kind::Broken(diagnostic) => Shape::Broken(diagnostic.clone()),
                // Built-in stacks lie below every directory and are not ours to remove, so an empty one stands in.
                Kind::Masked if stack.starts_with("builtin:") => Shape::Empty,
                Kind::Masked | Kind::Absent | Kind::Special => return None,
            },
        };
        let path = present.first().copied().or(entries.first())?.path.clone();
        Some(Placement {
            path,
            shape,
            ignores: directory.ignores.clone(),
        })
    }
}
