//! Plans that are only looked at: the desired set with no cluster, and what a pass would do.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::difference::{difference, is_left_alone};
use super::hooks::still_to_create;
use super::object::{decide, protected_by_layer};
use super::write::write;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Object, ObjectId};
use crate::plan::action::{Action, Purpose};
use crate::plan::desired::Unread;
use crate::plan::table::Entry;
use crate::plan::view::View;
use crate::stack::{LayerState, StackName};

/// The desired set.
pub struct Resolved {
    /// By stack, then as the files have them.
    pub objects: Vec<(ObjectId, StackName, Arc<Object>)>,
    pub stacks: Vec<StackName>,
    /// An error of a whole directory has an empty stack name.
    pub diagnostics: Vec<(StackName, Diagnostic)>,
    pub warnings: Vec<Diagnostic>,
    /// As in the status.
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

pub fn resolved(view: &View) -> Resolved {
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
pub fn source_errors(view: &View) -> Vec<(StackName, Diagnostic)> {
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
pub fn intents(view: &View) -> Vec<(ObjectId, StackName, Intent)> {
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
pub fn prerequisite_comes_first(view: &View, id: &ObjectId) -> bool {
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
pub fn stand_ins(view: &View, configured: &[Arc<str>]) -> BTreeMap<Arc<str>, Arc<str>> {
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
