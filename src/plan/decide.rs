//! What to do about one desired object, now. Reads the planner and changes nothing.

use std::time::Instant;

use super::entry::{Claim, Entry, Wanted};
use super::kinds::KindState;
use super::order::Tier;
use super::prune::Removal;
use super::sources::BUILTIN;
use super::stack::{Gate, Progress};
use super::{Access, Failure, FailureKind, Live, Need, Planner, Purpose};
use crate::object::{HandEdits, Mode, ObjectId};

pub struct Decision {
    pub progress: Progress,
    pub task: Option<Task>,
    /// Why it is gated, waiting or failed.
    pub why: Option<Failure>,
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

    fn behind(need: Need) -> Self {
        Self {
            need: Some(need),
            ..Self::DUE
        }
    }

    fn waiting(why: impl Into<String>) -> Self {
        Self::because(Failure::new(FailureKind::Obstacle, why))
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

    fn until(self, wake: Instant) -> Self {
        Self {
            wake: Some(wake),
            ..self
        }
    }
}

impl Planner {
    pub(super) fn decide(&self, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Decision {
        if self.is_left_alone(entry, wanted) {
            return Decision::DONE;
        }
        if let Some(blocked) = self.check_kind(id, wanted) {
            return blocked;
        }
        if let Some(shield) = entry
            .live
            .as_ref()
            .and_then(|live| self.shield(id, entry, wanted, live))
        {
            return shield;
        }
        if entry.is_leaving() {
            let by_us = entry.live.as_ref().is_some_and(|live| !live.deleting);
            let why =
                "it is being deleted, and will be created again once its finalizers let it go";
            return if by_us {
                Decision::DUE
            } else {
                Decision::waiting(why)
            };
        }
        let Some(purpose) = self.difference(id, entry, wanted) else {
            return Decision::DONE;
        };
        let may_be_stale = self
            .stacks
            .get(&wanted.stack)
            .is_some_and(|stack| stack.from_store);
        if may_be_stale && purpose == Purpose::Apply {
            let waiting =
                Decision::waiting("left as it is: the cluster may be ahead of the stored revision");
            return Decision {
                need: Some(Need::Progress(wanted.stack.clone())),
                ..waiting
            };
        }
        let mut decision = self.permit(id, entry, wanted, purpose);
        let held_up = decision.task.is_none() && decision.progress != Progress::Due;
        let now = self.now.instant;
        let resting = entry.past().and_then(|past| {
            let retry_at = past
                .repair_setback
                .as_ref()
                .map(|setback| setback.retry_at)
                .filter(|retry| *retry > now);
            past.repairs.resting_until(now).max(retry_at)
        });
        if held_up
            && entry.past().is_some_and(|past| past.superseded.is_some())
            && entry.is_drifted()
        {
            let allowed =
                self.access == Access::Write && !self.is_paused(&wanted.stack) && resting.is_none();
            decision.task = allowed.then_some(Task::RepairSuperseded);
            decision.wake = decision.wake.into_iter().chain(resting).min();
        }
        decision
    }

    pub(super) fn is_left_alone(&self, entry: &Entry, wanted: &Wanted) -> bool {
        let untouchable = |live: &Live| {
            let theirs =
                !live.source.starts_with(BUILTIN) && self.directory_of(&live.source).is_none();
            live.mode == Mode::Ignore
                || self.is_frozen(&live.source)
                || (self.options.other_files && wanted.stack.starts_with(BUILTIN) && theirs)
        };
        wanted.object.annotations.mode == Mode::Ignore
            || self.is_frozen(&wanted.object.origin.source)
            || entry.live.as_ref().is_some_and(untouchable)
    }

    /// No stack overwrites what came from a higher layer, or from its owner, while that cannot speak for it.
    pub(super) fn shield(
        &self,
        id: &ObjectId,
        entry: &Entry,
        wanted: &Wanted,
        live: &Live,
    ) -> Option<Decision> {
        if live.source == wanted.object.origin.source {
            return None;
        }
        let lost_override = Removal::Override(id.clone());
        if self.pruner.stands(&lost_override) {
            let why = format!(
                "left as it is: it came from {}, which no longer declares it",
                live.source
            );
            return Some(Decision::because(
                self.standing_removal(&lost_override, why),
            ));
        }
        let (layer, ..) = self.directory_of(&live.source)?;
        let ours = self.stacks.get(&wanted.stack)?.layer;
        if layer < ours || (layer == ours && live.stack == wanted.stack) {
            return None;
        }
        let unread = self
            .stacks
            .get(&live.stack)
            .is_some_and(|stack| stack.unread.is_some());
        let outranks =
            |claim: &Claim| claim.stack == live.stack || self.layer_of_claim(claim) > ours;
        let proposed = entry
            .claims
            .iter()
            .any(|claim| !claim.enforced && outranks(claim));
        let (which, remedy) = if unread {
            ("which cannot be read", "fix that stack")
        } else if proposed {
            ("whose revision waits", "see that stack")
        } else {
            return None;
        };
        let why = format!("left as it is: it came from {}, {which}", live.source);
        Some(Decision::because(
            Failure::new(FailureKind::Obstacle, why).with_remedy(remedy),
        ))
    }

    /// Why a lower directory does not take over yet.
    pub(super) fn standing_removal(&self, removal: &Removal, what: String) -> Failure {
        match self.pruner.held(removal) {
            Some(held) => Failure::new(FailureKind::Obstacle, format!("{what}; {}", held.reason))
                .with_remedy(held.remedy),
            None => Failure::new(
                FailureKind::Obstacle,
                format!("{what}; the lower directory takes over after prune.delay"),
            ),
        }
    }

    fn check_kind(&self, id: &ObjectId, wanted: &Wanted) -> Option<Decision> {
        let need = Need::Kind(id.kind().clone());
        let decision = match self.kind_state(id.kind()) {
            KindState::Watching => return None,
            KindState::Unknown | KindState::Listing => Decision::DUE,
            KindState::Unavailable(why) => Decision::waiting(why),
            KindState::Missing { patient } => {
                let definer = self
                    .definers
                    .get(id.kind())
                    .filter(|crd| self.progress_of(crd).is_some());
                match definer.map(|crd| (crd, self.progress_of(crd))) {
                    Some((crd, Some(Progress::Due))) => {
                        return Some(Decision::behind(Need::Object(crd.clone())));
                    }
                    Some((_, Some(Progress::Done))) if *patient => Decision::DUE,
                    Some((crd, _)) => {
                        Decision::waiting(format!("waits for {crd} to be applied and established"))
                    }
                    None => {
                        let (kind, api) = (
                            id.kind().kind(),
                            id.kind().api_version(&wanted.object.version),
                        );
                        let failure = Failure::new(
                            FailureKind::Obstacle,
                            format!("the cluster has no {kind} in {api}"),
                        );
                        Decision::because(
                            failure.with_remedy("install its CRD, or correct kind and apiVersion"),
                        )
                    }
                }
            }
        };
        Some(Decision {
            need: Some(need),
            ..decision
        })
    }

    pub(super) fn progress_of(&self, id: &ObjectId) -> Option<Progress> {
        Some(self.entries.get(id)?.counted.as_ref()?.progress)
    }

    /// How the live object differs from the wanted one, as the kind of write that would mend it.
    pub(super) fn difference(
        &self,
        id: &ObjectId,
        entry: &Entry,
        wanted: &Wanted,
    ) -> Option<Purpose> {
        let baseline = entry
            .baseline
            .filter(|baseline| baseline.stamp == wanted.stamp);
        let Some(live) = &entry.live else {
            let runs_once = wanted
                .traits
                .as_ref()
                .is_some_and(|traits| traits.runs_once);
            let ran = self
                .record
                .runs
                .get(id)
                .is_some_and(|run| run.content == wanted.object.checksum);
            let purpose = if baseline.is_some() {
                Purpose::Repair
            } else {
                Purpose::Apply
            };
            return (!(runs_once && ran)).then_some(purpose);
        };
        if wanted.object.annotations.mode == Mode::CreateOnly {
            let annotations = &wanted.object.annotations;
            let marked = (live.mode, live.prune, &live.source)
                == (
                    annotations.mode,
                    annotations.prune,
                    &wanted.object.origin.source,
                );
            return (!marked && baseline.is_none()).then_some(Purpose::Apply);
        }
        let Some(baseline) = baseline else {
            return match self.access {
                _ if live.stamp != wanted.stamp => Some(Purpose::Apply),
                // A standby has no replies of its own to judge by.
                Access::Read if !self.options.preview && live.fields.is_some() => None,
                _ => Some(Purpose::Repair),
            };
        };
        if self.reverts_hand_edits(wanted) && !live.hand_editors.is_empty() {
            Some(Purpose::Repair)
        } else if live.fingerprint() != baseline.fingerprint {
            let shared = live.ca_injected || !self.ceded(id, wanted).is_empty();
            Some(if shared {
                Purpose::Verify
            } else {
                Purpose::Repair
            })
        } else {
            (entry.suspect || live.generation != baseline.generation).then_some(Purpose::Verify)
        }
    }

    pub(super) fn reverts_hand_edits(&self, wanted: &Wanted) -> bool {
        let own = self
            .stacks
            .get(&wanted.stack)
            .and_then(|stack| stack.settings()?.hand_edits);
        own.unwrap_or(self.options.hand_edits) == HandEdits::Revert
    }

    pub(super) fn ceded(&self, id: &ObjectId, wanted: &Wanted) -> Vec<String> {
        let replicas = self
            .autoscalers
            .scale(id)
            .then(|| "/spec/replicas".to_owned());
        wanted
            .object
            .annotations
            .ignore_fields
            .iter()
            .cloned()
            .chain(replicas)
            .collect()
    }

    /// Lets a write go ahead, or says what stands in its way.
    fn permit(&self, id: &ObjectId, entry: &Entry, wanted: &Wanted, purpose: Purpose) -> Decision {
        let now = self.now.instant;
        // A check that finds nothing is no drift, so the object counts as applied meanwhile.
        let only_checking = purpose == Purpose::Verify;
        let pending = if only_checking {
            Decision::DONE
        } else {
            Decision::DUE
        };
        match self.access {
            Access::Write if !self.is_paused(&wanted.stack) => {}
            _ if only_checking && (self.access != Access::Write || !entry.is_drifted()) => {
                return pending;
            }
            Access::Write => return Decision::waiting("paused"),
            _ => {
                return Decision::waiting(
                    "this node is a standby, and the leader has not applied it",
                );
            }
        }
        if let Some(setback) = entry.setback().filter(|setback| setback.retry_at > now) {
            let quietly = only_checking && !entry.is_drifted();
            return if quietly {
                pending
            } else {
                Decision::because(setback.failure.clone())
            }
            .until(setback.retry_at);
        }
        if let Some(past) = entry.past() {
            if let Some(end) = past
                .checks
                .resting_until(now)
                .filter(|_| only_checking && !entry.is_drifted())
            {
                return pending.until(end);
            }
            if let Some(end) = past
                .repairs
                .resting_until(now)
                .filter(|_| purpose != Purpose::Apply)
            {
                let by = past
                    .drift
                    .as_ref()
                    .and_then(|drift| drift.by.as_deref())
                    .unwrap_or("someone");
                let failure = Failure::new(
                    FailureKind::Obstacle,
                    format!("{by} keeps changing it; repairs are slowed"),
                );
                let remedy = "stop that writer, or leave the field to it with trueup/ignore-fields";
                return Decision::because(failure.with_remedy(remedy)).until(end);
            }
        }
        if !only_checking && let Some(earlier) = self.check_order(id, entry, wanted, purpose) {
            return earlier;
        }
        // While it is tried again, it still stands as it last failed.
        let retried = entry.setback().filter(|_| !only_checking);
        let standing = retried.map_or(pending, |setback| {
            Decision::because(setback.failure.clone())
        });
        Decision {
            task: Some(Task::Write(purpose)),
            ..standing
        }
    }

    /// What has to happen before this write.
    fn check_order(
        &self,
        id: &ObjectId,
        entry: &Entry,
        wanted: &Wanted,
        purpose: Purpose,
    ) -> Option<Decision> {
        let stack = self.stacks.get(&wanted.stack)?;
        let progress = || Need::Progress(wanted.stack.clone());
        if let Some(wave) = stack
            .tally
            .current_wave()
            .filter(|wave| *wave < wanted.object.annotations.wave)
            && purpose == Purpose::Apply
            && stack.gate != Gate::RolledBack
        {
            let waiting =
                Decision::waiting(format!("waits for wave {wave} to be applied and healthy"));
            return Some(Decision {
                progress: Progress::Gated,
                need: Some(progress()),
                ..waiting
            });
        }
        if !self.may_write(id.kind()) {
            return Some(Decision::behind(Need::Kind(id.kind().clone())));
        }
        let account = wanted
            .traits
            .as_ref()
            .and_then(|traits| traits.account.clone());
        // Pods that restart before their config has landed would not restart again.
        for used in wanted
            .traits
            .iter()
            .flat_map(|traits| &traits.config)
            .filter(|_| purpose == Purpose::Apply)
        {
            let need = Need::Object(used.clone());
            match self.progress_of(used) {
                None if self.is_being_listed(used.kind()) => {
                    return Some(Decision::behind(Need::Kind(used.kind().clone())));
                }
                None | Some(Progress::Done) => {}
                Some(Progress::Due) => return Some(Decision::behind(need)),
                Some(_) => {
                    let waiting = Decision::waiting(format!(
                        "waits for {used}, which must not be in a later wave"
                    ));
                    return Some(Decision {
                        need: Some(need),
                        ..waiting
                    });
                }
            }
        }
        for needed in self.homes_of(id).chain(account) {
            let is_live = || {
                self.entries
                    .get(&needed)
                    .is_some_and(|other| other.live.is_some())
            };
            match self.progress_of(&needed) {
                Some(Progress::Due) => return Some(Decision::behind(Need::Object(needed))),
                // One that someone else made may be there all the same; only the server knows.
                Some(Progress::Gated) if !is_live() && !needed.kind().is_namespace() => {
                    let waiting =
                        Decision::waiting(format!("waits for {needed}, which is in a later wave"));
                    return Some(Decision {
                        need: Some(Need::Object(needed)),
                        ..waiting
                    });
                }
                _ => {}
            }
        }
        let earlier_due = Tier::of(id.kind())
            .follows()
            .iter()
            .any(|tier| stack.tally.due[*tier as usize] > 0);
        (earlier_due && !entry.urgent).then(|| Decision::behind(progress()))
    }

    /// The Namespace and the CRD in which an object lives.
    pub(super) fn homes_of(&self, id: &ObjectId) -> impl Iterator<Item = ObjectId> + use<> {
        let namespace = id.namespace().map(ObjectId::of_namespace);
        namespace
            .into_iter()
            .chain(self.definers.get(id.kind()).cloned())
    }
}
