//! The layers, and the latest reading of each stack.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::arrivals::Arrivals;
use super::covers::Covers;
use super::dependencies::{self, Ranked};
use crate::diagnostic::Diagnostic;
use crate::plan::agenda::{Agenda, Subject};
use crate::plan::effect::Effect;
use crate::stack::{
    Chart, Content, Inputs, LayerRank, Layers, Reading, Release, Revision, StackName,
};
use crate::status::Timestamp;

/// How many members of a cycle its error names.
const NAMED_MEMBERS: usize = 8;

/// What one stack's files say. Only [`Desired`] changes it.
#[derive(Default)]
pub struct Declaration {
    pub path: Arc<str>,
    pub layer: LayerRank,
    pub may_adopt: bool,
    /// The last reading that had no error.
    pub files: Option<Arc<Revision>>,
    /// Set if `files` are a chart's output.
    pub release: Option<Arc<Release>>,
    /// The dependencies of `files`, or of a newer chart that waits to be rendered.
    depends_on: Vec<StackName>,
    /// Why `files` is not what the files say now.
    pub unread: Option<Unread>,
    /// Its files and folders that have a `.skip`.
    pub frozen: Vec<Arc<str>>,
    pub warnings: Vec<Diagnostic>,
    /// Its place in the `dependsOn` order.
    pub depth: u32,
    /// A `dependsOn` that names no stack, or forms a cycle.
    pub order_error: Option<Box<Diagnostic>>,
}

pub enum Unread {
    Failed(Vec<Diagnostic>),
    /// Being written or rendered; a result follows with no one's help.
    Working(String),
    /// It waits for something outside, such as files that match `SHA256SUMS`.
    Waiting(String),
    /// It is a chart that waits for its order, and its gate says why.
    Unrendered(Box<Chart>),
}

#[derive(Default)]
pub struct Desired {
    has_read_files: bool,
    layers: Layers,
    layers_since: Timestamp,
    inputs: Arc<Inputs>,
    /// What they were when every stack was last converged.
    converged_inputs: Option<Arc<Inputs>>,
    /// How often the inputs have changed.
    edits: u64,
    stacks: BTreeMap<StackName, Box<Declaration>>,
    /// Stacks with a `dependsOn`.
    dependents: BTreeSet<StackName>,
    /// A stack came or went, or changed its `dependsOn`, in this batch.
    must_reorder: bool,
    /// The `dependsOn` depth of stacks that are gone, which orders their deletions.
    former_depths: HashMap<StackName, u32>,
    /// The files and folders with a `.skip`, in all stacks together.
    frozen: HashSet<Arc<str>>,
    covers: Covers,
    arrivals: Arrivals,
}

impl Desired {
    pub fn begin_batch(&mut self, now: Instant) {
        self.arrivals.forget_quiet(now);
    }

    pub fn end_batch(&mut self, agenda: &mut Agenda) {
        if self.must_reorder {
            self.must_reorder = false;
            self.reorder(agenda);
        }
        self.has_read_files = true;
    }

    pub fn set_layers(&mut self, layers: Layers, agenda: &mut Agenda) {
        if self.layers == layers {
            return;
        }
        self.layers = layers;
        self.layers_since = agenda.now().wall;
        for stack in self.stacks.values_mut() {
            stack.layer = self.layers.rank_of(&stack.path);
        }
        agenda.touch(Subject::Everything);
    }

    pub fn set_inputs(&mut self, inputs: Arc<Inputs>) {
        self.inputs = inputs;
        self.edits += 1;
    }

    pub fn note_converged(&mut self) {
        self.converged_inputs = Some(self.inputs.clone());
    }

    pub fn converged_inputs(&self) -> Option<&Inputs> {
        self.converged_inputs.as_deref()
    }

    pub fn read_stack(
        &mut self,
        name: &StackName,
        path: Arc<str>,
        reading: Reading,
        may_adopt: bool,
        agenda: &mut Agenda,
    ) {
        let layer = self.layers.rank_of(&path);
        match self.stacks.get(name) {
            None => self.must_reorder = true,
            Some(stack) if stack.layer != layer => agenda.touch(Subject::Everything),
            Some(_) => {}
        }
        let stack = self.stacks.entry(name.clone()).or_default();
        stack.path = path;
        stack.layer = layer;
        stack.may_adopt = may_adopt;
        match reading {
            Reading::Read(content) => self.take_content(name, content, agenda),
            Reading::Failed(errors) => {
                for error in errors
                    .iter()
                    .filter(|error| !stack.errors().contains(error))
                {
                    agenda.emit(Effect::error(name, error.clone()));
                }
                stack.unread = Some(Unread::Failed(errors));
            }
            Reading::Pending {
                reason,
                working: true,
            } => stack.unread = Some(Unread::Working(reason)),
            Reading::Pending {
                reason,
                working: false,
            } => stack.unread = Some(Unread::Waiting(reason)),
            Reading::Unrendered(unrendered) => {
                stack.unread = Some(Unread::Unrendered(Box::new(unrendered.chart)));
                self.set_depends_on(name, unrendered.depends_on);
            }
        }
        agenda.touch_stack(name);
    }

    /// Returns its path, if there was such a stack.
    pub fn remove_stack(&mut self, name: &StackName, agenda: &mut Agenda) -> Option<Arc<str>> {
        let stack = self.stacks.remove(name)?;
        self.dependents.remove(name);
        self.must_reorder = true;
        if stack.depth > 0 {
            self.former_depths.insert(name.clone(), stack.depth);
        }
        if !stack.frozen.is_empty() {
            self.collect_frozen(agenda);
        }
        if stack.unread.is_some() {
            // Other stacks left its live objects alone while it could not be read.
            agenda.touch(Subject::NotableObjects);
        }
        Some(stack.path)
    }

    pub fn set_cover(&mut self, stack: StackName, path: Option<Arc<str>>) {
        self.covers.set(stack, path);
    }

    pub fn lift_cover(&mut self, stack: &StackName, agenda: &mut Agenda) {
        self.covers.lift(stack.clone());
        agenda.touch_stack(stack);
        agenda.touch(Subject::NotableObjects);
    }

    /// A file has changed in the stack's folder.
    pub fn note_arrival(&mut self, stack: &StackName, now: Instant) {
        self.arrivals.note(stack, now);
    }

    /// Forgets the depth of every former stack but these.
    pub fn keep_former(&mut self, stacks: &BTreeSet<&StackName>) {
        self.former_depths.retain(|name, _| stacks.contains(name));
    }

    pub fn has_read_files(&self) -> bool {
        self.has_read_files
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn edits(&self) -> u64 {
        self.edits
    }

    pub fn layers_since(&self) -> Timestamp {
        self.layers_since
    }

    pub fn stack(&self, name: &str) -> Option<&Declaration> {
        self.stacks.get(name).map(Box::as_ref)
    }

    /// The stacks, sorted by name.
    pub fn stacks(&self) -> impl ExactSizeIterator<Item = (&StackName, &Declaration)> {
        self.stacks.iter().map(|(name, stack)| (name, &**stack))
    }

    pub fn layer_of(&self, stack: &str) -> LayerRank {
        self.stack(stack)
            .map(|stack| stack.layer)
            .unwrap_or_default()
    }

    /// Also of a stack that is gone.
    pub fn depth_of(&self, stack: &str) -> u32 {
        match self.stack(stack) {
            Some(declared) => declared.depth,
            None => self.former_depths.get(stack).copied().unwrap_or(0),
        }
    }

    pub fn is_frozen(&self, source: &str) -> bool {
        let is_listed = |path: &Path| path.to_str().is_some_and(|path| self.frozen.contains(path));
        !self.frozen.is_empty() && Path::new(source).ancestors().any(is_listed)
    }

    pub fn covers(&self) -> &Covers {
        &self.covers
    }

    /// When the stack's folder will count as quiet, if it does not now.
    pub fn quiet_at(&self, stack: &str, now: Instant) -> Option<Instant> {
        self.arrivals.quiet_at(stack, now)
    }

    fn set_depends_on(&mut self, name: &StackName, depends_on: Vec<StackName>) {
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        if stack.depends_on != depends_on {
            self.must_reorder = true;
        }
        if depends_on.is_empty() {
            stack.order_error = None;
            stack.depth = 0;
            self.dependents.remove(name);
        } else {
            self.dependents.insert(name.clone());
        }
        stack.depends_on = depends_on;
    }

    fn take_content(&mut self, name: &StackName, content: Content, agenda: &mut Agenda) {
        self.set_depends_on(name, content.settings.depends_on.clone());
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        stack.release = content.release;
        if stack.unread.is_some() {
            stack.unread = None;
            // Other stacks left its live objects alone while it could not be read.
            agenda.touch(Subject::NotableObjects);
        }
        let unknown_keys = content
            .objects
            .iter()
            .filter_map(|object| object.unknown_key_warning());
        stack.warnings = content.warnings.into_iter().chain(unknown_keys).collect();
        let files = Revision::after(stack.files.as_deref(), content.objects, content.settings);
        stack.files = Some(Arc::new(files.read_from(Some(self.inputs.clone()))));
        if stack.frozen != content.frozen {
            stack.frozen = content.frozen;
            self.collect_frozen(agenda);
        }
    }

    fn collect_frozen(&mut self, agenda: &mut Agenda) {
        self.frozen = self
            .stacks
            .values()
            .flat_map(|stack| &stack.frozen)
            .cloned()
            .collect();
        agenda.touch(Subject::Everything);
    }

    fn reorder(&mut self, agenda: &mut Agenda) {
        let needs = |name: &StackName| Some((name.clone(), self.stacks.get(name)?.depends_on()));
        let graph = self.dependents.iter().filter_map(needs).collect();
        for (name, ranked) in dependencies::rank(&graph) {
            let error = self.order_error(&name, &ranked).map(Box::new);
            let Some(stack) = self.stacks.get_mut(&name) else {
                continue;
            };
            if let Some(error) = error.as_ref().filter(|_| error != stack.order_error) {
                agenda.emit(Effect::error(&name, (**error).clone()));
            }
            stack.order_error = error;
            stack.depth = ranked.depth;
            agenda.touch_stack(&name);
        }
    }

    fn order_error(&self, name: &str, ranked: &Ranked) -> Option<Diagnostic> {
        let stack = self.stack(name)?;
        let unknown = stack
            .depends_on()
            .iter()
            .find(|need| !self.stacks.contains_key(*need));
        let error = match unknown {
            Some(unknown) => Diagnostic::new(format!(
                "dependsOn names `{unknown}`, and there is no such stack"
            ))
            .with_remedy("correct the name, or add that stack"),
            None => {
                let members = name_the_first(ranked.cycle.as_ref()?);
                Diagnostic::new(format!("dependsOn forms a cycle among: {members}"))
                    .with_remedy("remove one of these dependencies")
            }
        };
        Some(error.in_file(Path::new(&*stack.path).join("trueup.yaml")))
    }
}

/// Each member gets the error, so naming them all would take the square of their number.
fn name_the_first(members: &[StackName]) -> String {
    match members.split_at_checked(NAMED_MEMBERS) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => members.join(", "),
    }
}

impl Declaration {
    /// `files`, if they are what the stack says now.
    pub fn current(&self) -> Option<&Arc<Revision>> {
        self.files.as_ref().filter(|_| self.unread.is_none())
    }

    pub fn depends_on(&self) -> &[StackName] {
        &self.depends_on
    }

    /// The chart that its files are now, unless they are being read or cannot be.
    pub fn chart(&self) -> Option<&Chart> {
        match &self.unread {
            None => Some(&self.release.as_ref()?.chart),
            Some(Unread::Unrendered(chart)) => Some(chart),
            Some(_) => None,
        }
    }

    /// Why its files cannot be read.
    pub fn errors(&self) -> &[Diagnostic] {
        match &self.unread {
            Some(Unread::Failed(errors)) => errors,
            _ => &[],
        }
    }
}
