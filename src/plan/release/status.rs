//! A release's hooks in the words of the status and the log.

use super::Standing;
use super::hooks::{next_step, still_to_create};
use super::step::Step;
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::action::{Action, Failure, FailureKind};
use crate::plan::effect::Effect;
use crate::plan::objects::problems::with_short_path;
use crate::plan::view::View;
use crate::stack::StackName;
use crate::status::{Change, ChangeKind, ObjectState, Problem};

/// The hook at which the stack's release stands.
pub struct HookProblem {
    pub hook: ObjectId,
    pub problem: Problem,
    /// It has been created, and has not ended.
    pub is_running: bool,
}

pub fn hook_problem(view: &View, name: &StackName) -> Option<HookProblem> {
    let Step::Wait(wait) = next_step(view, name) else {
        return None;
    };
    let problem = Problem {
        diagnostic: with_short_path(view, wait.problem?),
        waiting: wait.standing != Standing::Failed,
        since: view.rollouts.since(name),
        waits_for: None,
        next_try: wait.wake.map(|wake| view.agenda.now().wall_at(wake)),
    };
    Some(HookProblem {
        hook: wait.hook?,
        problem,
        is_running: matches!(wait.standing, Standing::Running | Standing::Finishing)
            && wait.wake.is_none(),
    })
}

/// One that this release does not run counts as applied, like one that has finished.
pub fn hook_state(view: &View, name: &StackName, id: &ObjectId) -> ObjectState {
    let has_failed =
        hook_problem(view, name).is_some_and(|at| at.hook == *id && !at.problem.waiting);
    let release = view
        .desired
        .stack(name)
        .and_then(|declared| declared.release.as_ref());
    if has_failed {
        ObjectState::Failed
    } else if release.is_some_and(|release| still_to_create(view, name, release).contains(id)) {
        ObjectState::Waiting
    } else {
        ObjectState::Applied
    }
}

/// The log's line about a request for a hook that failed, unless it will simply be tried again.
pub fn refused_request(action: &Action, failure: Failure) -> Option<Effect> {
    let stack = action.stack.clone();
    let diagnostic = Diagnostic {
        object: Some(action.id.to_string()),
        remedy: failure.remedy,
        ..Diagnostic::new(failure.message)
    };
    match failure.kind {
        FailureKind::Invalid | FailureKind::Foreign => Some(Effect::Failed { stack, diagnostic }),
        FailureKind::Obstacle => Some(Effect::Waiting { stack, diagnostic }),
        _ => None,
    }
}

/// The log's line about a hook that was deleted after its end. A delete that makes room for the next run has none:
/// it shows when that is created, as `recreated`.
pub fn cleanup(view: &View, action: &Action) -> Option<Effect> {
    let progress = view.record.releases.get(&action.stack)?;
    let has_ended = progress.has_finished(&action.id) || progress.failure().is_some();
    has_ended.then(|| Effect::Changed {
        change: Change {
            time: view.agenda.now().wall,
            action: ChangeKind::Pruned,
            stack: action.stack.clone(),
            object: Some(action.id.to_string()),
            by: None,
            detail: Some("the hook has ended, and its delete policy says so".into()),
        },
        subject: None,
    })
}
