//! The status of single objects.

use super::difference::{ceded_fields, is_left_alone};
use super::problems::{apply_problem, object_error, short_path};
use super::winner::winner;
use crate::object::{ObjectId, ObjectRef};
use crate::plan::error::CommandError;
use crate::plan::health::Health;
use crate::plan::health::status::explain_health;
use crate::plan::health::verdict::health;
use crate::plan::planner::Planner;
use crate::plan::prune::Removal;
use crate::plan::release::phases::is_hook;
use crate::plan::release::status::{hook_problem, hook_state};
use crate::plan::table::{Claim, Entry, Progress};
use crate::plan::view::View;
use crate::stack::StackName;
use crate::status::{Edition, HandEdit, ObjectState, ObjectStatus};

impl Planner {
    /// The status of the objects of a stack, or of those that a reference such as `Deployment/web` matches.
    pub fn object_statuses(&self, target: &str) -> Result<Vec<ObjectStatus>, CommandError> {
        let view = &self.view();
        let reference = target.parse::<ObjectRef>().ok();
        let mut found = Vec::new();
        for (id, entry) in view.table.entries() {
            let Some(stack) = stack_of(view, id, entry) else {
                continue;
            };
            if **stack == *target
                || reference
                    .as_ref()
                    .is_some_and(|reference| reference.matches(id))
            {
                found.push((id, entry, stack));
            }
        }
        if found.is_empty() && view.desired.stack(target).is_none() {
            return Err(match reference {
                Some(_) => CommandError::NotDeclared(target.into()),
                None => view.no_such_stack(target),
            });
        }
        found.sort_by_key(|(id, ..)| *id);
        Ok(found
            .into_iter()
            .map(|(id, entry, stack)| object_status(view, id, entry, stack))
            .collect())
    }
}

/// The hand edits of all objects, sorted by stack.
pub fn hand_edits(view: &View) -> Vec<HandEdit> {
    let notable = view
        .desired
        .stacks()
        .flat_map(|(name, _)| &view.table.tally(name).notable);
    notable.flat_map(|id| hand_edits_of(view, id)).collect()
}

fn foremost_claim<'a>(view: &View, entry: &'a Entry) -> Option<&'a Claim> {
    winner(view, entry).or(entry.claims().first())
}

fn stack_of<'a>(view: &View<'a>, id: &ObjectId, entry: &'a Entry) -> Option<&'a StackName> {
    match foremost_claim(view, entry) {
        Some(claim) => Some(&claim.stack),
        None => view.pruner.stack_of(&Removal::Object(id.clone())),
    }
}

fn object_status(view: &View, id: &ObjectId, entry: &Entry, stack: &StackName) -> ObjectStatus {
    let origin = foremost_claim(view, entry).map(|claim| &claim.object.origin);
    let source = origin
        .map(|origin| &origin.source)
        .or(entry.live().map(|live| &live.source));
    let health = entry
        .wanted()
        .and_then(|wanted| health(view, id, entry, wanted));
    let conflict = view.table.conflicts().foremost(id);
    let problem = entry
        .wanted()
        .and_then(|wanted| apply_problem(view, id, entry, wanted));
    let state = state(view, id, entry, stack);
    let as_hook = hook_problem(view, stack).filter(|at| at.hook == *id);
    let converged = matches!(state, ObjectState::Applied | ObjectState::Ignored);
    ObjectStatus {
        object: id.to_string(),
        stack: stack.clone(),
        file: source
            .map(|source| short_path(view, source))
            .unwrap_or_default(),
        line: origin.map(|origin| origin.line).filter(|line| *line > 0),
        converged,
        healthy: converged
            && as_hook.is_none()
            && health
                .as_ref()
                .is_none_or(|health| *health == Health::Ready),
        running: entry.share().is_some_and(|share| !share.is_down),
        state,
        health: health.map(|health| match health.reason() {
            Some(reason) => explain_health(view, id, reason),
            None => "ready".into(),
        }),
        problem: as_hook
            .map(|at| at.problem)
            .or(problem)
            .or(conflict.map(|(_, error)| object_error(view, entry, error.clone()))),
        last_change: entry
            .baseline()
            .map(|baseline| baseline.changed)
            .filter(|time| time.0 > 0),
        last_drift: entry.drift().cloned(),
        hand_edits: hand_edits_of(view, id),
        held: view.pruner.held(&Removal::Object(id.clone())),
        reachable_from: None,
        edition: entry.live().map(|live| Edition {
            uid: live.uid.to_string(),
            generation: live.generation,
        }),
    }
}

fn state(view: &View, id: &ObjectId, entry: &Entry, stack: &StackName) -> ObjectState {
    if !entry.is_claimed() {
        return ObjectState::Unwanted;
    }
    if entry
        .wanted()
        .is_some_and(|wanted| is_hook(view, stack, &wanted.object))
    {
        return hook_state(view, stack, id);
    }
    if entry
        .wanted()
        .is_some_and(|wanted| is_left_alone(view, entry, wanted))
    {
        return ObjectState::Ignored;
    }
    let progress = entry.share().map(|share| share.progress);
    let is_in_conflict = entry.share().is_some_and(|share| share.conflict);
    let is_gated_edit = |claim: &Claim| {
        let differs = entry
            .wanted()
            .is_none_or(|wanted| wanted.object.checksum != claim.object.checksum);
        !claim.enforced && claim.stack == *stack && differs
    };
    if progress == Some(Progress::Done)
        && !is_in_conflict
        && !entry.claims().iter().any(is_gated_edit)
    {
        ObjectState::Applied
    } else if view.conditions.is_paused(stack) {
        ObjectState::Paused
    } else if progress == Some(Progress::Failed) || is_in_conflict {
        ObjectState::Failed
    } else if progress == Some(Progress::Due) {
        ObjectState::Applying
    } else {
        ObjectState::Waiting
    }
}

/// Fields that we leave to others are no hand edits.
fn hand_edits_of(view: &View, id: &ObjectId) -> Vec<HandEdit> {
    let mut edits = Vec::new();
    let Some((live, wanted)) = view
        .table
        .get(id)
        .and_then(|entry| entry.live().zip(entry.wanted()))
    else {
        return edits;
    };
    let ceded: Vec<_> = ceded_fields(view, id, wanted)
        .iter()
        .map(|pointer| pointer[1..].replace('/', "."))
        .collect();
    for editor in &live.hand_editors {
        let mut fields = editor.fields.clone();
        fields.retain(|field| !ceded.iter().any(|ceded| field.starts_with(ceded)));
        if !fields.is_empty() {
            edits.push(HandEdit {
                object: id.to_string(),
                stack: wanted.stack.clone(),
                manager: editor.name.to_string(),
                fields,
            });
        }
    }
    edits
}
