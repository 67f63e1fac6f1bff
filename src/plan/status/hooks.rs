//! A release's hooks in the words of the status.

use super::problems::with_short_path;
use crate::object::ObjectId;
use crate::plan::decide::hooks::{Step, next_step, still_to_create};
use crate::plan::release::Standing;
use crate::plan::view::View;
use crate::stack::StackName;
use crate::status::{ObjectState, Problem};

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
