//! The status of each stack.

use super::paused::pending_changes;
use super::{Gate, ImageVerdict, Rollout, windows};
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::desired::{Declaration, Unread};
use crate::plan::health::status::health_problem;
use crate::plan::objects::decision::standing_removal;
use crate::plan::objects::problems::{apply_problem, object_error, with_short_path};
use crate::plan::prune::Removal;
use crate::plan::release::crds;
use crate::plan::release::status::hook_problem;
use crate::plan::table::{Entry, Wanted};
use crate::plan::view::View;
use crate::stack::{Inputs, SourceRevision, StackName};
use crate::status::{Problem, SourceStatus, StackStatus};

/// A stack can have thousands of failing objects, and the first few tell the story.
const MOST_PROBLEMS: usize = 20;

/// The status of each stack, sorted by name.
pub fn stack_statuses(view: &View) -> Vec<StackStatus> {
    view.desired
        .stacks()
        .filter_map(|(name, _)| stack_status(view, name))
        .collect()
}

/// Each source, with the revision that was fetched and the one that is in force.
pub fn source_statuses(view: &View) -> Vec<SourceStatus> {
    let in_force = inputs_in_force(view);
    let status = |source: &SourceRevision| SourceStatus {
        in_force: in_force.and_then(|inputs| {
            let same = inputs.sources.iter().find(|it| it.name == source.name)?;
            same.revision.clone()
        }),
        ..source.into()
    };
    view.desired.inputs().sources.iter().map(status).collect()
}

/// Those with which every stack last converged, unless one was rolled back since. After a restart only the enforced
/// revisions tell, and each knows the inputs with which it was first read.
fn inputs_in_force<'a>(view: &View<'a>) -> Option<&'a Inputs> {
    let stacks = || {
        let declared = view.desired.stacks();
        declared.filter_map(|(name, declared)| Some((declared, view.rollouts.get(name)?)))
    };
    let read_from = |rollout: &'a Rollout| rollout.enforced()?.inputs.as_deref();
    if let Some((_, rollout)) = stacks().find(|(_, it)| it.rollback().is_some()) {
        return read_from(rollout);
    }
    view.desired.converged_inputs().or_else(|| {
        let is_behind = |(declared, rollout): &(&Declaration, &Rollout)| {
            is_held_back(rollout) || declared.unread.is_some()
        };
        stacks().filter(is_behind).find_map(|(_, it)| read_from(it))
    })
}

/// One line on why a stack is not healthy.
pub fn first_problem(view: &View, name: &StackName) -> Option<String> {
    let status = stack_status(view, name)?;
    let is_to_blame =
        |(_, entry, _): &(_, &Entry, _)| entry.share().is_some_and(|it| !it.is_unserved);
    let of_hook = hook_problem(view, name)
        .filter(|at| at.is_running)
        .map(|at| at.problem);
    let mut unready = notable(view, name).filter(is_to_blame);
    let first = of_hook
        .or_else(|| unready.find_map(|(id, entry, wanted)| health_problem(view, id, entry, wanted)))
        .or(status.errors.into_iter().next())?
        .diagnostic;
    Some(format!("{}: {}", first.object?, first.message))
}

fn stack_status(view: &View, name: &StackName) -> Option<StackStatus> {
    let declared = view.desired.stack(name)?;
    let rollout = view.rollouts.get(name)?;
    let tally = view.table.tally(name);
    let mut errors = stack_problems(view, name, declared, rollout);
    let mut unhealthy = unhealthy(view, name);
    match hook_problem(view, name) {
        Some(at) if at.is_running => unhealthy.insert(0, at.problem),
        Some(at) => errors.push(at.problem),
        None => {}
    }
    errors.extend(object_problems(view, name));
    errors.sort_by_key(|problem| (problem.waiting, problem.waits_for.is_some()));
    errors.truncate(MOST_PROBLEMS);
    let objects = match &declared.files {
        Some(files) if is_held_back(rollout) => files.objects.len(),
        _ => tally.objects as usize,
    };
    let warnings = declared
        .warnings
        .iter()
        .cloned()
        .chain(crds::warnings(view, name));
    let mut told = errors
        .iter()
        .chain(&unhealthy)
        .map(|it| it.diagnostic.to_string());
    let last_lines = (rollout.rollback().and_then(|it| it.last_lines.as_ref()))
        .or_else(|| told.find_map(|problem| view.crashes.told_of(&problem)))
        .cloned();
    Some(StackStatus {
        name: name.clone(),
        state: view.rollouts.summary(name).state,
        since: view.rollouts.since(name),
        running: view.rollouts.summary(name).running,
        awaits_window: *rollout.gate() == Gate::Window,
        revision: rollout.number(),
        objects,
        applied: objects.min(tally.done as usize),
        with_health: (tally.with_health + tally.unserved) as usize,
        ready: tally.ready as usize,
        note: note(declared, rollout),
        paused: view.conditions.pauses().of(name).cloned(),
        pending_changes: pending_changes(view, name),
        rolled_back_from: rollout.rolled_back_from(),
        images: Vec::new(),
        errors,
        unhealthy,
        last_lines,
        warnings: warnings
            .take(MOST_PROBLEMS)
            .map(|warning| with_short_path(view, warning))
            .collect(),
    })
}

fn is_held_back(rollout: &Rollout) -> bool {
    !matches!(rollout.gate(), Gate::Open | Gate::RolledBack)
}

/// What keeps the stack's files from being read or enforced.
fn stack_problems(
    view: &View,
    name: &StackName,
    declared: &Declaration,
    rollout: &Rollout,
) -> Vec<Problem> {
    let error = |diagnostic: &Diagnostic| Problem {
        diagnostic: with_short_path(view, diagnostic.clone()),
        waiting: false,
        since: view.rollouts.since(name),
        next_try: None,
        waits_for: None,
    };
    let wait = |diagnostic: Diagnostic| Problem {
        waiting: true,
        ..error(&diagnostic)
    };
    let mut problems: Vec<_> = declared
        .errors()
        .iter()
        .take(MOST_PROBLEMS)
        .map(error)
        .collect();
    if let Some(Unread::Waiting(reason)) = &declared.unread {
        problems.push(wait(Diagnostic::new(reason).in_file(&*declared.path)));
    }
    problems.extend(declared.order_error.as_deref().map(error));
    if let Gate::DependsOn(other) = rollout.gate() {
        let why = format!("waits for stack {other} to be applied and healthy");
        problems.push(Problem {
            waits_for: Some(other.clone()),
            ..wait(Diagnostic::new(why))
        });
    }
    match (rollout.gate(), view.rollouts.images.verdict(name)) {
        (Gate::Images, Some(ImageVerdict::Coming(waits))) => {
            problems.extend(waits.iter().cloned().map(wait))
        }
        (Gate::ImagesRefused, Some(ImageVerdict::Refused(errors))) => {
            problems.extend(errors.iter().map(error))
        }
        _ => {}
    }
    if *rollout.gate() == Gate::Window {
        let (message, next_try) = windows::describe_wait(
            view.windows_of(name),
            view.agenda.now().wall,
            view.conditions.time_zone(),
        );
        let remedy = "to let it in now, run: trueup sync --now";
        problems.push(Problem {
            next_try,
            ..wait(
                Diagnostic::new(format!("a new revision of stack {name} {message}"))
                    .with_remedy(remedy),
            )
        });
    }
    if let Some(cover) = view.lost_cover(name) {
        let what = format!("left as it is: {cover}, which masked or replaced this stack, is gone");
        let why = standing_removal(view, &Removal::Cover(name.clone()), &what);
        problems.push(wait(Diagnostic {
            remedy: why.remedy,
            ..Diagnostic::new(why.message)
        }));
    }
    if let Some(dry_run) = rollout
        .dry_run()
        .filter(|_| *rollout.gate() == Gate::Refused)
    {
        let next_try = dry_run
            .retry_at()
            .map(|retry| view.agenda.now().wall_at(retry));
        problems.extend(dry_run.errors().iter().map(|found| Problem {
            next_try,
            ..error(found)
        }));
    }
    problems
}

fn object_problems(view: &View, name: &StackName) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (id, conflict) in view.table.conflicts().of_stack(name) {
        problems.extend(
            view.table
                .get(id)
                .map(|entry| object_error(view, entry, conflict.clone())),
        );
    }
    for (id, entry, wanted) in notable(view, name).filter(|(_, entry, _)| is_failed_job(entry)) {
        problems.extend(health_problem(view, id, entry, wanted).map(|problem| {
            Problem {
                diagnostic: problem
                    .diagnostic
                    .or_remedy("edit the Job, which runs it again"),
                ..problem
            }
        }));
    }
    if !view.conditions.is_paused(name) {
        problems.extend(
            notable(view, name)
                .filter_map(|(id, entry, wanted)| apply_problem(view, id, entry, wanted)),
        );
    }
    problems
}

fn is_failed_job(entry: &Entry) -> bool {
    entry.share().is_some_and(|share| share.is_failed_job)
}

fn unhealthy(view: &View, name: &StackName) -> Vec<Problem> {
    notable(view, name)
        .filter_map(|(id, entry, wanted)| health_problem(view, id, entry, wanted))
        .take(MOST_PROBLEMS)
        .collect()
}

fn notable<'a>(
    view: &View<'a>,
    name: &StackName,
) -> impl Iterator<Item = (&'a ObjectId, &'a Entry, &'a Wanted)> + use<'a> {
    let table = view.table;
    table.tally(name).notable.iter().filter_map(move |id| {
        let entry = table.get(id)?;
        Some((id, entry, entry.wanted()?))
    })
}

fn note(declared: &Declaration, rollout: &Rollout) -> Option<String> {
    if let Some(Unread::Working(reason)) = &declared.unread {
        return Some(reason.clone());
    }
    if let Some(rollback) = rollout.rollback() {
        return Some(rollback.story.clone());
    }
    if rollout.enforced().is_some() && (is_held_back(rollout) || declared.unread.is_some()) {
        return Some(format!("enforcing revision {}", rollout.number()));
    }
    if let Some(crash) = rollout.crash() {
        return Some(format!(
            "revision {} crashed on probation ({crash})",
            rollout.number()
        ));
    }
    (!declared.frozen.is_empty()).then(|| "frozen by .skip".into())
}
