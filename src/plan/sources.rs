//! Takes in what the files and components declare.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::stack::{Stack, Unread};
use super::{Effect, Planner, order};
use crate::object::{Diagnostic, LayerState, Reading, Revision, SourceUpdate, StackName};

pub const BUILTIN: &str = "builtin:";

impl Planner {
    pub fn update_sources(&mut self, updates: Vec<SourceUpdate>) {
        let mut reorder = false;
        self.arrivals.forget_quiet(self.now.instant);
        for update in updates {
            self.pruner.invalidate();
            match update {
                SourceUpdate::Layers(layers) => {
                    let directories = layers
                        .directories()
                        .map(|layer| (layer.root.clone(), layer.state.clone()));
                    self.set_directories(directories.collect())
                }
                SourceUpdate::Stack {
                    name,
                    path,
                    reading,
                    may_adopt,
                } => {
                    reorder |= self.read_stack(name.clone(), path, reading);
                    if let Some(stack) = self.stacks.get_mut(&name) {
                        stack.may_adopt = may_adopt;
                    }
                }
                SourceUpdate::Removed(name) => reorder |= self.remove_stack(&name),
                SourceUpdate::Cover { name, path } => self.covers.set(name, path),
                SourceUpdate::Activity { path, stack } => self.note_activity(&path, stack.as_ref()),
            }
        }
        if reorder {
            self.order_stacks();
        }
        self.track_covers();
        self.has_read_files = true;
    }

    fn note_activity(&mut self, path: &str, stack: Option<&StackName>) {
        let Some(directory) = self
            .directory_of(path)
            .map(|(_, directory, _)| directory.clone())
        else {
            return;
        };
        self.pruner.note_activity(&directory, self.now.instant);
        if let Some(stack) = stack {
            self.arrivals.note(stack, self.now.instant);
        }
    }

    /// The layer and state of the configured directory in which a source lies.
    pub(super) fn directory_of(&self, source: &str) -> Option<(usize, &Arc<str>, &LayerState)> {
        let directories = self.directories.iter().enumerate();
        let holding = directories.filter(|(_, (path, _))| Path::new(source).starts_with(&**path));
        let (index, (path, state)) = holding.max_by_key(|(_, (path, _))| path.len())?;
        Some((index + 1, path, state))
    }

    pub(super) fn layer_of(&self, source: &str) -> usize {
        self.directory_of(source).map_or(0, |(layer, ..)| layer)
    }

    pub(super) fn is_frozen(&self, source: &str) -> bool {
        let is_listed = |path: &Path| path.to_str().is_some_and(|path| self.frozen.contains(path));
        !self.frozen.is_empty() && Path::new(source).ancestors().any(is_listed)
    }

    fn set_directories(&mut self, directories: Vec<(Arc<str>, LayerState)>) {
        if self.directories != directories {
            (self.directories, self.directories_since) = (directories, self.now.wall);
            let layers: Vec<_> = self
                .stacks
                .values()
                .map(|stack| self.layer_of(&stack.path))
                .collect();
            self.stacks
                .values_mut()
                .zip(layers)
                .for_each(|(stack, layer)| stack.layer = layer);
            self.touch_all();
        }
    }

    /// Returns whether the order among stacks may have changed.
    fn read_stack(&mut self, name: StackName, path: Arc<str>, reading: Reading) -> bool {
        let layer = self.layer_of(&path);
        let is_new = !self.stacks.contains_key(&name);
        // A stack that was pruned to the end starts afresh: its last revision is history, not a fallback.
        let left_nothing = || {
            self.has_read_files
                && self.has_surveyed()
                && self.pruner.orphans().all(|(_, stack)| *stack != name)
        };
        let restored = is_new && self.dormant.contains_key(&name) && left_nothing();
        // What an earlier run knew, and is there at the start, has not just arrived.
        let has_arrived = self.has_read_files || !self.dormant.contains_key(&name);
        self.note_activity(&path, has_arrived.then_some(&name));
        let stack = self.stacks.entry(name.clone()).or_insert_with(|| {
            Box::new(Stack {
                head: self.dormant.remove(&name),
                restored,
                since: self.now.wall,
                ..Stack::default()
            })
        });
        let moved = !is_new && stack.layer != layer;
        let (was_unread, depended_on) = (stack.unread.is_some(), stack.depends_on().to_vec());
        (stack.path, stack.layer) = (path, layer);
        let mut frozen = None;
        match reading {
            Reading::Read(content) => {
                self.files.exclude(&stack.content());
                let earlier = stack.files.as_deref();
                let unknown_keys = content
                    .objects
                    .iter()
                    .filter_map(|object| object.unknown_key_warning());
                stack.warnings = content.warnings.into_iter().chain(unknown_keys).collect();
                stack.files = Some(Arc::new(Revision::after(
                    earlier,
                    content.objects,
                    content.settings,
                )));
                self.files.include(&stack.content());
                stack.unread = None;
                frozen = Some(content.frozen);
            }
            Reading::Failed(diagnostics) => {
                let is_known = |diagnostic| matches!(&stack.unread, Some(Unread::Failed(old)) if old.contains(diagnostic));
                for diagnostic in diagnostics
                    .iter()
                    .filter(|diagnostic| !is_known(diagnostic))
                {
                    self.effects.push(Effect::Trouble {
                        stack: name.clone(),
                        diagnostic: diagnostic.clone(),
                        waiting: false,
                    });
                }
                stack.unread = Some(Unread::Failed(diagnostics));
            }
            Reading::Pending { reason, working } => {
                stack.unread = Some(Unread::Pending { reason, working })
            }
        }
        let reorder = is_new || stack.depends_on() != depended_on;
        if stack.depends_on().is_empty() {
            (stack.order_error, stack.depth) = (None, 0);
            self.dependents.remove(&name);
        } else {
            self.dependents.insert(name.clone());
        }
        if was_unread && stack.unread.is_none() {
            self.touch_troubled();
        }
        if moved {
            self.touch_all();
        }
        if let Some(frozen) = frozen {
            self.freeze(&name, frozen);
            self.claim_proposal(&name);
        }
        self.dirty_stacks.insert(name);
        reorder
    }

    fn remove_stack(&mut self, name: &StackName) -> bool {
        let Some(stack) = self.stacks.get_mut(name) else {
            return false;
        };
        self.files.exclude(&stack.content());
        if stack.depth > 0 {
            self.former_depths.insert(name.clone(), stack.depth);
        }
        let was_unread = stack.unread.is_some();
        stack.files = None;
        let touched_before = self.dirty_objects.len();
        self.enforce(name, None);
        // Now, while there is a tally to leave: a stack of the same name would start a new one.
        self.dirty_objects
            .split_off(touched_before)
            .iter()
            .for_each(|id| self.leave_tally(id, name));
        self.freeze(name, Vec::new());
        if let Some(stack) = self.stacks.remove(name) {
            self.totals.count(stack.standing, -1);
            self.dormant
                .extend(stack.head.map(|head| (name.clone(), head)));
            self.note_activity(&stack.path, None);
        }
        self.dependents.remove(name);
        if was_unread {
            self.touch_troubled();
        }
        true
    }

    /// Objects may have been shielded by a stack that could not be read.
    pub(super) fn touch_troubled(&mut self) {
        self.dirty_objects.extend(
            self.stacks
                .values()
                .flat_map(|stack| &stack.tally.troubled)
                .cloned(),
        );
    }

    fn freeze(&mut self, name: &StackName, frozen: Vec<Arc<str>>) {
        if let Some(stack) = self
            .stacks
            .get_mut(name)
            .filter(|stack| stack.frozen != frozen)
        {
            stack.frozen = frozen;
            self.frozen = self
                .stacks
                .values()
                .flat_map(|stack| &stack.frozen)
                .cloned()
                .collect();
            self.touch_all();
        }
    }

    fn order_stacks(&mut self) {
        let needs = |name: &StackName| Some((name.clone(), self.stacks.get(name)?.depends_on()));
        let graph: BTreeMap<_, _> = self.dependents.iter().filter_map(needs).collect();
        for (name, ranked) in order::rank(&graph) {
            let stack = &self.stacks[&name];
            let unknown = stack
                .depends_on()
                .iter()
                .find(|need| !self.stacks.contains_key(*need));
            let diagnostic = match (unknown, ranked.cycle) {
                (Some(unknown), _) => Some(
                    Diagnostic::new(format!(
                        "dependsOn names `{unknown}`, and there is no such stack"
                    ))
                    .with_remedy("correct the name, or add that stack"),
                ),
                (None, Some(cycle)) => Some(
                    Diagnostic::new(format!(
                        "dependsOn forms a cycle among: {}",
                        cycle.join(", ")
                    ))
                    .with_remedy("remove one of these dependencies"),
                ),
                (None, None) => None,
            };
            let diagnostic = diagnostic.map(|diagnostic| {
                Box::new(diagnostic.in_file(Path::new(&*stack.path).join("trueup.yaml")))
            });
            if let Some(diagnostic) = diagnostic
                .as_ref()
                .filter(|_| diagnostic != stack.order_error)
            {
                self.effects.push(Effect::Trouble {
                    stack: name.clone(),
                    diagnostic: (**diagnostic).clone(),
                    waiting: false,
                });
            }
            if let Some(stack) = self.stacks.get_mut(&name) {
                (stack.order_error, stack.depth) = (diagnostic, ranked.depth);
            }
            self.dirty_stacks.insert(name);
        }
    }
}
