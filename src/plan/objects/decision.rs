//! What to do about one wanted object, now.

use std::time::Instant;

use super::difference::{difference, is_left_alone};
use super::winner::layer_of;
use crate::object::ObjectId;
use crate::plan::action::{Failure, FailureKind, Purpose};
use crate::plan::agenda::Need;
use crate::plan::live::KindState;
use crate::plan::order::Tier;
use crate::plan::prune::Removal;
use crate::plan::release::phases;
use crate::plan::rollout::{Gate, Rollout};
use crate::plan::table::{Claim, Entry, Progress, Wanted};
use crate::plan::view::View;

pub struct Decision {
    pub progress: Progress,
    pub task: Option<Task>,
    /// Why it is gated, waiting or failed.
    pub why: Option<Failure>,
    /// Decide again when this happens, or at `wake`.
    pub need: Option<Need>,
    pub wake: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Write(Purpose),
    /// Put back the content that was live before the wanted one was held up.
    RepairSuperseded,
}

impl Decision {
    const DONE: Self = Self {
        progress: Progress::Done,
        task: None,
        why: None,
        need: None,
        wake: None,
    };
    const DUE: Self = Self {
        progress: Progress::Due,
        task: None,
        why: None,
        need: None,
        wake: None,
    };

    fn waiting(why: impl Into<String>) -> Self {
        Self::because(Failure::new(FailureKind::Obstacle, why))
    }

    /// Behind an earlier wave or phase of its own stack.
    fn gated(why: impl Into<String>, wanted: &Wanted) -> Self {
        Self {
            progress: Progress::Gated,
            ..Self::waiting(why).behind(Need::Progress(wanted.stack.clone()))
        }
    }

    fn because(failure: Failure) -> Self {
        let progress = match failure.kind {
            FailureKind::Left => Progress::Done,
            FailureKind::Invalid | FailureKind::Foreign => Progress::Failed,
            FailureKind::Obstacle => Progress::Waiting,
            FailureKind::Raced
            | FailureKind::Outage
            | FailureKind::Throttled(_)
            | FailureKind::TooEarly => Progress::Due,
        };
        Self {
            progress,
            why: Some(failure),
            ..Self::DONE
        }
    }

    fn behind(self, need: Need) -> Self {
        Self {
            need: Some(need),
            ..self
        }
    }

    fn until(self, wake: Instant) -> Self {
        Self {
            wake: Some(wake),
            ..self
        }
    }
}

pub fn decide(view: &View, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Decision {
    if is_left_alone(view, entry, wanted) {
        return Decision::DONE;
    }
    if phases::is_lent_to_a_hook(view, id, entry, wanted) {
        return Decision::gated("waits for the hooks, one of which has its name", wanted);
    }
    if let Some(blocked) = blocked_by_kind(view, id, wanted) {
        return blocked;
    }
    if let Some(protection) = protected_by_layer(view, id, entry, wanted) {
        return Decision::because(protection);
    }
    if entry.live().is_some_and(|live| live.deleting) {
        return Decision::waiting(
            "it is being deleted, and will be created again once its finalizers let it go",
        );
    }
    if entry.is_leaving() {
        return Decision::DUE;
    }
    let Some(purpose) = difference(view, id, entry, wanted) else {
        return Decision::DONE;
    };
    if purpose == Purpose::Apply
        && view
            .rollouts
            .get(&wanted.stack)
            .is_some_and(Rollout::may_be_stale)
    {
        return Decision::waiting("left as it is: the cluster may be ahead of the stored revision")
            .behind(Need::Progress(wanted.stack.clone()));
    }
    let decision = match purpose {
        // A dry run that finds nothing is no drift, so the object counts as applied meanwhile.
        Purpose::Verify if !entry.is_drifted() => permit_routine_check(view, entry, wanted),
        _ => permit(view, id, entry, wanted, purpose),
    };
    let is_held_up = decision.task.is_none() && decision.progress != Progress::Due;
    if is_held_up && entry.superseded().is_some() && entry.is_drifted() {
        return repair_superseded(view, entry, wanted, decision);
    }
    decision
}

/// No stack overwrites what came from a higher layer, or from another stack, while that cannot speak for it.
pub fn protected_by_layer(
    view: &View,
    id: &ObjectId,
    entry: &Entry,
    wanted: &Wanted,
) -> Option<Failure> {
    let live = entry
        .live()
        .filter(|live| live.source != wanted.object.origin.source)?;
    let left = |which: &str| format!("left as it is: it came from {}, {which}", live.source);
    let lost_override = Removal::Override(id.clone());
    if view.pruner.stands(&lost_override) {
        return Some(standing_removal(
            view,
            &lost_override,
            &left("which no longer declares it"),
        ));
    }
    let (theirs, _) = view.desired.layers().directory_of(&live.source)?;
    let ours = view.desired.stack(&wanted.stack)?.layer;
    if theirs < ours || (theirs == ours && live.stack == wanted.stack) {
        return None;
    }
    if view
        .desired
        .stack(&live.stack)
        .is_some_and(|owner| owner.unread.is_some())
    {
        return Some(
            Failure::new(FailureKind::Obstacle, left("which cannot be read"))
                .with_remedy("fix that stack"),
        );
    }
    let outranks = |claim: &Claim| claim.stack == live.stack || layer_of(view, claim) > ours;
    if entry
        .claims()
        .iter()
        .any(|claim| !claim.enforced && outranks(claim))
    {
        return Some(
            Failure::new(FailureKind::Obstacle, left("whose revision waits"))
                .with_remedy("see that stack"),
        );
    }
    None
}

/// Why a lower directory does not take over yet.
pub fn standing_removal(view: &View, removal: &Removal, what: &str) -> Failure {
    match view.pruner.held(removal) {
        Some(held) => Failure::new(FailureKind::Obstacle, format!("{what}; {}", held.reason))
            .with_remedy(held.remedy),
        None => Failure::new(
            FailureKind::Obstacle,
            format!("{what}; the lower directory takes over after prune.delay"),
        ),
    }
}

fn blocked_by_kind(view: &View, id: &ObjectId, wanted: &Wanted) -> Option<Decision> {
    let kind = id.kind();
    let decision = match view.kinds.state(kind) {
        KindState::Watching => return None,
        KindState::Unknown | KindState::Listing => Decision::DUE,
        KindState::Unavailable(why) => Decision::waiting(why),
        KindState::Missing { patient } => {
            let crd = view
                .kinds
                .definition(kind)
                .and_then(|crd| Some((crd, view.table.progress_of(crd)?)));
            match crd {
                Some((crd, Progress::Due)) => {
                    return Some(Decision::DUE.behind(Need::Object(crd.clone())));
                }
                Some((_, Progress::Done)) if *patient => Decision::DUE,
                Some((crd, _)) => {
                    Decision::waiting(format!("waits for {crd} to be applied and established"))
                }
                None => {
                    let api_version = kind.api_version(&wanted.object.version);
                    let message = format!("the cluster has no {} in {api_version}", kind.kind());
                    let remedy = "install its CRD, or correct kind and apiVersion";
                    Decision::because(
                        Failure::new(FailureKind::Obstacle, message).with_remedy(remedy),
                    )
                }
            }
        }
    };
    Some(decision.behind(Need::Kind(kind.clone())))
}

fn may_write(view: &View, wanted: &Wanted) -> bool {
    view.conditions.may_write() && !view.conditions.is_paused(&wanted.stack)
}

/// The dry run of an object that shows no drift. Whatever stands in its way is not worth a word.
fn permit_routine_check(view: &View, entry: &Entry, wanted: &Wanted) -> Decision {
    let now = view.agenda.now().instant;
    if !may_write(view, wanted) {
        return Decision::DONE;
    }
    let backoff = entry.retry().map(|retry| retry.at).filter(|at| *at > now);
    if let Some(end) = backoff.or(entry.checks_resume_at(now)) {
        return Decision::DONE.until(end);
    }
    slowed_by_fight(entry, now).unwrap_or(Decision {
        task: Some(Task::Write(Purpose::Verify)),
        ..Decision::DONE
    })
}

/// Lets a write go ahead, or says what stands in its way.
fn permit(
    view: &View,
    id: &ObjectId,
    entry: &Entry,
    wanted: &Wanted,
    purpose: Purpose,
) -> Decision {
    let now = view.agenda.now().instant;
    let is_check = purpose == Purpose::Verify;
    if !view.conditions.may_write() {
        let why = "this node is a standby, and the leader has not applied it";
        return if is_check {
            Decision::DONE
        } else {
            Decision::waiting(why)
        };
    }
    if view.conditions.is_paused(&wanted.stack) {
        return Decision::waiting("paused");
    }
    if let Some(retry) = entry.retry().filter(|retry| retry.at > now) {
        return Decision::because(retry.failure.clone()).until(retry.at);
    }
    if let Some(slowed) = slowed_by_fight(entry, now).filter(|_| purpose != Purpose::Apply) {
        return slowed;
    }
    let task = Some(Task::Write(purpose));
    if is_check {
        return Decision {
            task,
            ..Decision::DONE
        };
    }
    if let Some(behind) = blocked_by_order(view, id, entry, wanted, purpose) {
        return behind;
    }
    if view.conditions.awaits_admission(id) {
        return Decision::waiting("waits until the SCCs are enforced");
    }
    match entry.retry() {
        // While it is tried again, it still stands as it last failed.
        Some(retry) => Decision {
            task,
            ..Decision::because(retry.failure.clone())
        },
        None => Decision {
            task,
            ..Decision::DUE
        },
    }
}

fn slowed_by_fight(entry: &Entry, now: Instant) -> Option<Decision> {
    let end = entry.repairs_resume_at(now)?;
    let writer = entry
        .drift()
        .and_then(|drift| drift.by.as_deref())
        .unwrap_or("someone");
    let failure = Failure::new(
        FailureKind::Obstacle,
        format!("{writer} keeps changing it; repairs are slowed"),
    )
    .with_remedy("stop that writer, or leave the field to it with trueup/ignore-fields");
    Some(Decision::because(failure).until(end))
}

fn repair_superseded(
    view: &View,
    entry: &Entry,
    wanted: &Wanted,
    mut held_up: Decision,
) -> Decision {
    match entry.superseded_resumes_at(view.agenda.now().instant) {
        Some(resumes) => {
            held_up.wake = Some(held_up.wake.map_or(resumes, |wake| wake.min(resumes)))
        }
        None if may_write(view, wanted) => held_up.task = Some(Task::RepairSuperseded),
        None => {}
    }
    held_up
}

/// What has to happen before this write.
fn blocked_by_order(
    view: &View,
    id: &ObjectId,
    entry: &Entry,
    wanted: &Wanted,
    purpose: Purpose,
) -> Option<Decision> {
    let tally = view.table.tally(&wanted.stack);
    let stack_progress = || Need::Progress(wanted.stack.clone());
    if let Some(why) = phases::holds_back(view, entry, wanted, purpose) {
        return Some(Decision::gated(why, wanted));
    }
    if let Some(wave) = tally
        .current_wave()
        .filter(|wave| *wave < wanted.object.annotations.wave)
        && purpose == Purpose::Apply
        && *view.rollouts.get(&wanted.stack)?.gate() != Gate::RolledBack
        && !view.rollouts.get(&wanted.stack)?.is_trying_permits()
    {
        return Some(Decision::gated(
            format!("waits for wave {wave} to be applied and healthy"),
            wanted,
        ));
    }
    // Without the autoscalers, a write could reset the replicas that one of them chose.
    if !view.conditions.knows_autoscalers() || !view.kinds.is_recorded(id.kind()) {
        return Some(Decision::DUE.behind(Need::Kind(id.kind().clone())));
    }
    if purpose == Purpose::Apply
        && let Some(behind) = blocked_by_config(view, wanted)
    {
        return Some(behind);
    }
    if let Some(behind) = blocked_by_prerequisite(view, id, wanted) {
        return Some(behind);
    }
    let has_earlier_tier = Tier::of(id.kind())
        .follows()
        .iter()
        .any(|tier| tally.has_due(*tier));
    (has_earlier_tier && !entry.is_urgent()).then(|| Decision::DUE.behind(stack_progress()))
}

/// Pods that restart before their config has landed would not restart again.
fn blocked_by_config(view: &View, wanted: &Wanted) -> Option<Decision> {
    for config in &wanted.references.as_ref()?.config {
        let decision = match view.table.progress_of(config) {
            None if view.kinds.is_being_listed(config.kind()) => {
                return Some(Decision::DUE.behind(Need::Kind(config.kind().clone())));
            }
            None | Some(Progress::Done) => continue,
            Some(Progress::Due) => Decision::DUE,
            Some(_) => Decision::waiting(format!(
                "waits for {config}, which must not be in a later wave"
            )),
        };
        return Some(decision.behind(Need::Object(config.clone())));
    }
    None
}

/// Its Namespace, its CRD and its ServiceAccount come first.
fn blocked_by_prerequisite(view: &View, id: &ObjectId, wanted: &Wanted) -> Option<Decision> {
    let account = wanted
        .references
        .as_ref()
        .and_then(|references| references.account.clone());
    for needed in view.kinds.prerequisites(id).chain(account) {
        // A Namespace that someone else made is in no watch of ours; only the server knows if it is there.
        let is_absent = || {
            view.table.get(&needed).and_then(Entry::live).is_none() && !needed.kind().is_namespace()
        };
        let decision = match view.table.progress_of(&needed) {
            Some(Progress::Due) => Decision::DUE,
            Some(Progress::Gated) if is_absent() => {
                Decision::waiting(format!("waits for {needed}, which is in a later wave"))
            }
            _ => continue,
        };
        return Some(decision.behind(Need::Object(needed)));
    }
    None
}
