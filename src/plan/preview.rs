//! Plans that are only looked at: the desired set with no cluster, and what a pass would do.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::action::{Action, Purpose};
use super::agenda::Subject;
use super::conditions::Options;
use super::desired::Unread;
use super::error::CommandError;
use super::input::Input;
use super::memory::Memory;
use super::objects::decision::{decide, protected_by_layer};
use super::objects::difference::{difference, is_left_alone};
use super::objects::write::write;
use super::planner::Planner;
use super::release::hooks::still_to_create;
use super::release::renders;
use super::rollout::denial::Denial;
use super::rollout::permits;
use super::table::Entry;
use super::view::View;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Object, ObjectId};
use crate::stack::{Chart, LayerState, ReleaseOrder, SourceUpdate, StackName};
use crate::status::Now;

/// The desired set.
pub struct Resolved {
    /// The objects, sorted by stack and then as the files have them.
    pub objects: Vec<(ObjectId, StackName, Arc<Object>)>,
    pub stacks: Vec<StackName>,
    /// An error of a whole directory has an empty stack name.
    pub diagnostics: Vec<(StackName, Diagnostic)>,
    pub warnings: Vec<Diagnostic>,
    /// The checksum that the status shows as `inputs`.
    pub inputs: Checksum,
}

/// What a pass would do about one object.
pub enum Intent {
    Write(Box<Action>),
    /// Its kind is not served yet, and the same pass would add its CRD. Or it is a hook that would run.
    CreateLater,
    Delete,
    Blocked(String),
}

/// The desired set of these sources, with no cluster.
pub fn resolve(updates: Vec<SourceUpdate>, now: Now) -> Resolved {
    let options = Options {
        preview: true,
        ..Options::default()
    };
    let mut planner = Planner::new(options, Memory::default(), now);
    planner.take(Input::Sources(updates));
    planner.settle();
    resolved(&planner.view())
}

impl Planner {
    /// For a preview: takes each directory from `--dir` for the configured one that it is meant to replace,
    /// so that what it lacks is judged as the daemon would judge it.
    pub(super) fn stand_in_for_directories(&mut self, configured: &[Arc<str>]) {
        for (original, given) in stand_ins(&self.view(), configured) {
            let removals = &mut self.record.removals;
            for source in self
                .table
                .live_sources_mut()
                .chain(removals.covers.values_mut())
            {
                let inside = source
                    .strip_prefix(&*original)
                    .filter(|rest| rest.is_empty() || rest.starts_with('/'));
                if let Some(inside) = inside {
                    *source = format!("{given}{inside}").into();
                }
            }
            removals.losses.rename_directory(&original, &given);
        }
        self.follow_covers();
        self.agenda.touch(Subject::Everything);
    }

    /// Once the cluster has been surveyed: the order that a stack's chart would get.
    pub fn render_orders(
        &self,
    ) -> impl Fn(&StackName, &Chart) -> ReleaseOrder + Send + Sync + use<> {
        renders::orders(&self.view())
    }

    /// Every error that can be found with no cluster.
    pub fn source_errors(&self) -> Vec<(StackName, Diagnostic)> {
        source_errors(&self.view())
    }

    /// False if its files have an error, or are not all there yet.
    pub fn has_read_stack(&self, name: &StackName) -> bool {
        let declared = self.desired.stack(name);
        declared.is_none_or(|declared| declared.unread.is_none())
    }

    /// What a pass would do, to one stack or to all.
    pub fn intents(
        &mut self,
        only: Option<&str>,
    ) -> Result<Vec<(ObjectId, StackName, Intent)>, CommandError> {
        self.settle_fully();
        let view = self.view();
        let mut intents = intents(&view);
        if let Some(only) = only {
            if !view.is_known_stack(only) {
                return Err(view.no_such_stack(only));
            }
            intents.retain(|(_, stack, _)| **stack == *only);
        }
        Ok(intents)
    }

    /// For a preview: whether the same pass may lift this denial of the object.
    pub fn pass_may_lift(&self, id: &ObjectId, denial: &Denial) -> bool {
        permits::pass_may_lift(&self.view(), id, denial)
    }

    /// Whether the same pass would first create or change the Namespace or CRD of this object.
    pub fn prerequisite_comes_first(&self, id: &ObjectId) -> bool {
        prerequisite_comes_first(&self.view(), id)
    }
}

fn resolved(view: &View) -> Resolved {
    let mut resolved = Resolved {
        objects: Vec::new(),
        stacks: Vec::new(),
        diagnostics: source_errors(view),
        warnings: Vec::new(),
        inputs: view.desired.inputs().checksum,
    };
    for (name, declared) in view.desired.stacks() {
        resolved.stacks.push(name.clone());
        resolved.warnings.extend(declared.warnings.iter().cloned());
        // Only here: there is nothing to fix, so the status would show them for ever.
        resolved.warnings.extend(
            declared
                .release
                .iter()
                .flat_map(|release| release.skipped.clone()),
        );
        let Some(enforced) = view
            .rollouts
            .get(name)
            .and_then(|rollout| rollout.enforced())
        else {
            continue;
        };
        for object in &enforced.objects {
            let id = view.kinds.identify(object);
            let wanted = view.table.wanted(&id);
            if wanted
                .is_some_and(|wanted| Arc::ptr_eq(&wanted.object, object) && wanted.stack == *name)
            {
                resolved.objects.push((id, name.clone(), object.clone()));
            }
        }
    }
    resolved
}

/// Every error that can be found with no cluster.
fn source_errors(view: &View) -> Vec<(StackName, Diagnostic)> {
    let mut errors = Vec::new();
    for directory in view.desired.layers().directories() {
        if let LayerState::Unreadable(error) = &directory.state {
            errors.push((StackName::default(), error.clone()));
        }
    }
    for (name, declared) in view.desired.stacks() {
        let mut own = declared.errors().to_vec();
        if let Some(Unread::Working(reason) | Unread::Waiting(reason)) = &declared.unread {
            own.push(Diagnostic::new(reason).in_file(&*declared.path));
        }
        own.extend(declared.order_error.as_deref().cloned());
        let conflicts = view.table.conflicts().of_stack(name);
        own.extend(conflicts.map(|(_, error)| error.clone()));
        errors.extend(own.into_iter().map(|error| (name.clone(), error)));
    }
    errors
}

/// Past every gate and delay, but no hold. By stack, then by object.
fn intents(view: &View) -> Vec<(ObjectId, StackName, Intent)> {
    let mut intents = Vec::new();
    for (id, entry) in view.table.entries() {
        if let Some((stack, intent)) = intent(view, id, entry) {
            intents.push((id.clone(), stack.clone(), intent));
        }
    }
    for (name, declared) in view.desired.stacks() {
        if let Some(release) = &declared.release {
            let hooks = still_to_create(view, name, release).into_iter();
            intents.extend(hooks.map(|id| (id, name.clone(), Intent::CreateLater)));
        }
    }
    intents.sort_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
    intents
}

fn intent<'a>(view: &View, id: &ObjectId, entry: &'a Entry) -> Option<(&'a StackName, Intent)> {
    let Some(wanted) = entry.wanted() else {
        let is_unheld_orphan = view
            .pruner
            .pending(id, &view.conditions.options().prune)
            .is_some();
        let live = entry
            .live()
            .filter(|_| is_unheld_orphan && !entry.is_leaving())?;
        return Some((&live.stack, Intent::Delete));
    };
    if is_left_alone(view, entry, wanted) || protected_by_layer(view, id, entry, wanted).is_some() {
        return None;
    }
    let purpose = difference(view, id, entry, wanted)?;
    let intent = match write(view, id, entry, wanted, purpose) {
        Some(action) => Intent::Write(Box::new(action)),
        None if view.kinds.definition(id.kind()).is_some() => Intent::CreateLater,
        None => {
            let why = decide(view, id, entry, wanted).why;
            Intent::Blocked(why.map(|why| why.message).unwrap_or_default())
        }
    };
    Some((&wanted.stack, intent))
}

/// Whether the same pass would first create or change the Namespace or CRD of this object.
fn prerequisite_comes_first(view: &View, id: &ObjectId) -> bool {
    view.kinds.prerequisites(id).any(|prerequisite| {
        let entry = view.table.get(&prerequisite);
        let purpose =
            entry.and_then(|entry| difference(view, &prerequisite, entry, entry.wanted()?));
        purpose == Some(Purpose::Apply)
    })
}

/// For each directory that one from `--dir` is meant to replace, that one. It is the directory from which
/// its objects are live under the same relative paths, else the one in the same place among those
/// `configured`.
fn stand_ins(view: &View, configured: &[Arc<str>]) -> BTreeMap<Arc<str>, Arc<str>> {
    let layers = view.desired.layers();
    let mut stand_ins = BTreeMap::<Arc<str>, Arc<str>>::new();
    for (_, entry) in view.table.entries() {
        let (Some(wanted), Some(live)) = (entry.wanted(), entry.live()) else {
            continue;
        };
        let source = &wanted.object.origin.source;
        let Some((_, given)) = layers.directory_of(source) else {
            continue;
        };
        let original = source
            .strip_prefix(&*given.root)
            .and_then(|relative| live.source.strip_suffix(relative));
        if let Some(original) = original.filter(|original| layers.directory_of(original).is_none())
        {
            stand_ins.insert(original.into(), given.root.clone());
        }
    }
    let given: Vec<_> = layers.directories().map(|layer| &layer.root).collect();
    let is_unmatched_original = |path: &&Arc<str>| {
        !given.contains(path) && !stand_ins.contains_key(*path) && has_orphans_from(view, path)
    };
    let is_unmatched_given = |path: &&Arc<str>| {
        !configured.contains(path) && !stand_ins.values().any(|used| used == *path)
    };
    let originals = configured
        .iter()
        .filter(is_unmatched_original)
        .rev()
        .cloned();
    let unmatched = given
        .iter()
        .copied()
        .filter(is_unmatched_given)
        .rev()
        .cloned();
    let by_place: Vec<_> = originals.zip(unmatched).collect();
    stand_ins.extend(by_place);
    stand_ins
}

fn has_orphans_from(view: &View, directory: &str) -> bool {
    let mut orphans = view
        .pruner
        .orphans()
        .filter_map(|(id, _)| view.table.get(id)?.live());
    orphans.any(|live| Path::new(&*live.source).starts_with(directory))
}
