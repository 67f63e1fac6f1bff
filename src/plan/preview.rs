//! Plans that are only looked at: the desired set with no cluster, and what a pass would do.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::stack::Unread;
use super::{Action, Memory, Now, Options, Planner};
use crate::object::{Diagnostic, LayerState, Object, ObjectId, SourceUpdate, StackName};

/// The desired set.
pub struct Resolved {
    /// By stack, then as the files have them.
    pub objects: Vec<(ObjectId, StackName, Arc<Object>)>,
    pub stacks: Vec<StackName>,
    /// An error of a whole directory has an empty stack name.
    pub diagnostics: Vec<(StackName, Diagnostic)>,
    pub warnings: Vec<Diagnostic>,
}

pub fn resolve(updates: Vec<SourceUpdate>) -> Resolved {
    let mut planner = Planner::new(
        Options {
            preview: true,
            ..Options::default()
        },
        Memory::default(),
        Now::read(),
    );
    planner.update_sources(updates);
    planner.settle();
    let mut objects = Vec::new();
    for (name, stack) in &planner.stacks {
        for object in stack.enforced.iter().flat_map(|revision| &revision.objects) {
            let id = planner.scopes.identify(object);
            let wanted = planner
                .entries
                .get(&id)
                .and_then(|entry| entry.wanted.as_ref());
            if wanted
                .is_some_and(|wanted| Arc::ptr_eq(&wanted.object, object) && wanted.stack == *name)
            {
                objects.push((id, name.clone(), object.clone()));
            }
        }
    }
    let warnings = planner
        .stacks
        .values()
        .flat_map(|stack| &stack.warnings)
        .cloned()
        .collect();
    Resolved {
        objects,
        stacks: planner.stacks.keys().cloned().collect(),
        diagnostics: planner.source_errors(),
        warnings,
    }
}

/// What a pass would do about one object.
pub enum Intent {
    Write(Action),
    /// Its kind is not served yet, and the same pass would add its CRD.
    CreateLater,
    Delete,
    Blocked(String),
}

impl Planner {
    /// Every error that can be found with no cluster.
    pub fn source_errors(&self) -> Vec<(StackName, Diagnostic)> {
        let mut diagnostics = Vec::new();
        for (_, state) in self.directories.iter() {
            if let LayerState::Unreadable(diagnostic) = state {
                diagnostics.push((StackName::default(), diagnostic.clone()));
            }
        }
        for (name, stack) in &self.stacks {
            let unread = match &stack.unread {
                Some(Unread::Failed(diagnostics)) => diagnostics.clone(),
                Some(Unread::Pending { reason, .. }) => {
                    vec![Diagnostic::new(reason).in_file(&*stack.path)]
                }
                None => Vec::new(),
            };
            let conflicts = stack
                .contested
                .iter()
                .flat_map(|id| self.conflicts(id, &self.entries[id]));
            let own = unread
                .into_iter()
                .chain(stack.order_error.as_deref().cloned());
            diagnostics.extend(
                own.map(|diagnostic| (name.clone(), diagnostic))
                    .chain(conflicts.filter(|(of, _)| of == name)),
            );
        }
        diagnostics
    }

    /// Takes each directory from `--dir` for the one that it is meant to replace, so that what it lacks is
    /// judged as the daemon would judge it. That is the directory from which its objects are live under the
    /// same relative paths, else the one in the same place among those `configured`.
    pub fn stand_in_for_directories(&mut self, configured: &[Arc<str>]) {
        let mut replaced = BTreeMap::<Arc<str>, Arc<str>>::new();
        for entry in self.entries.values() {
            let Some((wanted, live)) = entry.wanted.as_ref().zip(entry.live.as_ref()) else {
                continue;
            };
            let source = &wanted.object.origin.source;
            let Some((_, given, _)) = self.directory_of(source) else {
                continue;
            };
            let original = source
                .strip_prefix(&**given)
                .and_then(|relative| live.source.strip_suffix(relative));
            if let Some(original) =
                original.filter(|original| self.directory_of(original).is_none())
            {
                replaced.insert(original.into(), given.clone());
            }
        }
        let is_given = |path: &Arc<str>| self.directories.iter().any(|(given, _)| given == path);
        let supplied = |path: &Arc<str>| {
            self.pruner
                .orphans()
                .any(|(id, _)| self.is_live_from(id, path))
        };
        let originals = configured
            .iter()
            .filter(|path| !is_given(path) && !replaced.contains_key(*path) && supplied(path));
        let unmatched = self.directories.iter().map(|(path, _)| path);
        let unmatched = unmatched.filter(|path| {
            !configured.contains(path) && !replaced.values().any(|given| given == *path)
        });
        let by_place: Vec<_> = originals
            .rev()
            .cloned()
            .zip(unmatched.rev().cloned())
            .collect();
        for (original, given) in replaced.into_iter().chain(by_place) {
            self.rename_directory(&original, &given);
        }
        self.track_covers();
        self.touch_all();
    }

    fn is_live_from(&self, id: &ObjectId, directory: &str) -> bool {
        let live = self.entries.get(id).and_then(|entry| entry.live.as_ref());
        live.is_some_and(|live| Path::new(&*live.source).starts_with(directory))
    }

    fn rename_directory(&mut self, from: &str, to: &Arc<str>) {
        let sources = self
            .entries
            .values_mut()
            .filter_map(|entry| Some(&mut entry.live.as_mut()?.source));
        for path in sources.chain(self.record.removals.covers.values_mut()) {
            if let Some(rest) = path
                .strip_prefix(from)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'))
            {
                *path = format!("{to}{rest}").into();
            }
        }
        self.record.removals.losses.rename_directory(from, to);
    }

    /// Past every gate and delay, but no hold.
    pub fn intents(
        &mut self,
        only: Option<&str>,
    ) -> Result<Vec<(ObjectId, StackName, Intent)>, String> {
        self.settle_now();
        let mut intents = Vec::new();
        for (id, entry) in &self.entries {
            let Some(wanted) = entry
                .wanted
                .as_ref()
                .filter(|wanted| !self.is_left_alone(entry, wanted))
            else {
                continue;
            };
            let shielded = entry
                .live
                .as_ref()
                .is_some_and(|live| self.shield(id, entry, wanted, live).is_some());
            let Some(purpose) = self.difference(id, entry, wanted).filter(|_| !shielded) else {
                continue;
            };
            let intent = match self.write(id, entry, wanted, purpose) {
                Some(action) => Intent::Write(action),
                None if self.definers.contains_key(id.kind()) => Intent::CreateLater,
                None => Intent::Blocked(
                    self.decide(id, entry, wanted)
                        .why
                        .map(|why| why.message)
                        .unwrap_or_default(),
                ),
            };
            intents.push((id.clone(), wanted.stack.clone(), intent));
        }
        let is_free = |id: &ObjectId| {
            self.pruner.pending(id, &self.options.prune).is_some() && !self.is_pruned(id)
        };
        let free = self.pruner.orphans().filter(|(id, _)| is_free(id));
        intents.extend(free.map(|(id, stack)| (id.clone(), stack.clone(), Intent::Delete)));
        intents.retain(|(_, stack, _)| only.is_none_or(|only| *only == **stack));
        intents.sort_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
        match only.filter(|only| !self.is_known_stack(only)) {
            Some(unknown) => Err(self.no_such_stack(unknown)),
            None => Ok(intents),
        }
    }

    /// Whether the same pass would first create or change the Namespace or CRD of this object.
    pub fn home_comes_first(&self, id: &ObjectId) -> bool {
        self.homes_of(id).any(|home| {
            let entry = self.entries.get(&home);
            entry.and_then(|entry| self.difference(&home, entry, entry.wanted.as_ref()?))
                == Some(super::Purpose::Apply)
        })
    }
}
