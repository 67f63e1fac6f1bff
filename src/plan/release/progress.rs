//! How far each stack's release has come. It is stored, in the record.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::object::{Checksum, ObjectId};
use crate::stack::{Chart, Hook, HookEvent, Release, StackName};
use crate::status::Timestamp;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Releases {
    stacks: BTreeMap<StackName, ReleaseProgress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    PreHooks,
    Objects,
    PostHooks,
    /// No hook is left to run.
    Done,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseProgress {
    chart: Chart,
    revision: u32,
    /// Counts the releases and retries of this stack, so that each run of a hook has a checksum of its own.
    attempt: u32,
    phase: Phase,
    /// Ordinary objects have been let through, so the next edit is an upgrade.
    installed: bool,
    /// The hooks of this phase that have finished.
    finished: BTreeSet<ObjectId>,
    /// A Job that deletes itself when it ends, from just before it is created.
    started: Option<ObjectId>,
    failure: Option<HookFailure>,
    inherited: BTreeSet<ObjectId>,
    /// Set if an upgrade overtook the install's post hooks. These are the ones that had finished.
    overtaken_install: Option<BTreeSet<ObjectId>>,
    /// What earlier releases made still names these, if the stack's folder was renamed.
    former_stacks: BTreeSet<StackName>,
    /// The record first heard of it at an upgrade, so Helm has installed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    taken_over: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookFailure {
    pub hook: ObjectId,
    /// The checksum of the hook as it failed.
    pub content: Checksum,
    pub why: String,
    pub seen: Timestamp,
    /// Its object had gone by itself when that was seen.
    #[serde(default)]
    pub was_gone: bool,
}

/// One change of a release's progress.
pub enum Advance {
    /// A Job that deletes itself is about to be created.
    Announced(ObjectId),
    /// Such a Job was found running.
    Started(ObjectId),
    /// The hook was deleted while it ran, or cannot be created after all.
    Interrupted(ObjectId),
    Finished(ObjectId),
    Failed(HookFailure),
    /// The failed hook is to run again, after these, which were cleaned up when it failed.
    Retry(Vec<ObjectId>),
    Enter(Phase),
}

impl Releases {
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    pub fn get(&self, stack: &str) -> Option<&ReleaseProgress> {
        self.stacks.get(stack)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&StackName, &ReleaseProgress)> {
        self.stacks.iter()
    }

    /// The last release of this name, which is under another stack if the folder was renamed.
    pub fn last_of(&self, stack: &str, chart: &Chart) -> Option<&ReleaseProgress> {
        let mut candidates = self.get(stack).into_iter().chain(self.stacks.values());
        candidates.find(|progress| progress.chart.is_same_release(chart))
    }

    /// Whether Helm has installed the release that this output belongs to.
    pub fn was_taken_over(&self, stack: &str, release: &Release) -> bool {
        let last = self.last_of(stack, &release.chart);
        last.map_or(release.revision > 1, |last| last.taken_over)
    }

    /// Gives the stack the release that [`Self::last_of`] finds under another.
    pub fn follow_rename(&mut self, stack: &StackName, chart: &Chart) {
        let is_it = |progress: &ReleaseProgress| progress.chart.is_same_release(chart);
        if self.get(stack).is_some_and(is_it) {
            return;
        }
        let Some((former, progress)) = self.iter().find(|(_, progress)| is_it(progress)) else {
            return;
        };
        let mut progress = progress.clone();
        progress.former_stacks.insert(former.clone());
        self.stacks.insert(stack.clone(), progress);
    }

    pub fn begin(&mut self, stack: &StackName, progress: ReleaseProgress) {
        self.stacks.insert(stack.clone(), progress);
    }

    pub fn advance(&mut self, stack: &str, advance: Advance) {
        if let Some(progress) = self.stacks.get_mut(stack) {
            progress.advance(advance);
        }
    }

    pub fn forget(&mut self, stack: &str) {
        self.stacks.remove(stack);
    }
}

impl ReleaseProgress {
    /// The start of a release that the record has not heard of.
    pub fn first(release: &Release, was_applied: bool, inherited: BTreeSet<ObjectId>) -> Self {
        Self {
            chart: release.chart.clone(),
            revision: release.revision,
            attempt: 0,
            phase: Phase::PreHooks,
            installed: was_applied || release.revision > 1,
            finished: BTreeSet::new(),
            started: None,
            failure: None,
            inherited,
            overtaken_install: None,
            former_stacks: BTreeSet::new(),
            taken_over: release.revision > 1,
        }
    }

    /// The start of the release that replaces this one, however far this one has come.
    pub fn followed_by(&self, release: &Release) -> Self {
        Self {
            attempt: self.attempt.wrapping_add(1),
            overtaken_install: self.unfinished_install().filter(|_| release.revision > 1),
            former_stacks: self.former_stacks.clone(),
            taken_over: self.taken_over,
            ..Self::first(release, self.installed, BTreeSet::new())
        }
    }

    /// If post-install hooks are still to run, those that need not.
    fn unfinished_install(&self) -> Option<BTreeSet<ObjectId>> {
        let mut done = match self.phase {
            Phase::Done => return None,
            _ if self.revision == 1 => self.inherited.clone(),
            _ => self.overtaken_install.clone()?,
        };
        if self.phase == Phase::PostHooks {
            done.extend(self.finished.iter().cloned());
        }
        Some(done)
    }

    pub fn is_of(&self, release: &Release) -> bool {
        self.chart == release.chart && self.revision == release.revision
    }

    /// An install that never got past its pre hooks is tried again as an install.
    pub fn next_revision(&self, chart: &Chart, is_upgrade_asked: bool) -> u32 {
        let is_unchanged = self.chart == *chart && !is_upgrade_asked;
        if is_unchanged || !self.installed {
            self.revision
        } else {
            self.revision.saturating_add(1)
        }
    }

    pub fn chart(&self) -> &Chart {
        &self.chart
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_installed(&self) -> bool {
        self.installed
    }

    /// The event for which the hook runs in `phase`, if it does. `exists` says whether its object is live.
    pub fn event_of(
        &self,
        phase: Phase,
        id: &ObjectId,
        hook: &Hook,
        exists: bool,
    ) -> Option<HookEvent> {
        let own = match (phase, self.revision) {
            (Phase::PreHooks, 1) => HookEvent::PreInstall,
            (Phase::PreHooks, _) => HookEvent::PreUpgrade,
            (Phase::PostHooks, 1) => HookEvent::PostInstall,
            (Phase::PostHooks, _) => HookEvent::PostUpgrade,
            (Phase::Objects | Phase::Done, _) => return None,
        };
        if hook.events.contains(&own) {
            return Some(own);
        }
        let done = self
            .overtaken_install
            .as_ref()
            .filter(|_| phase == Phase::PostHooks)?;
        // An account that was cleaned up is made again for the Job that still needs it.
        let is_done = done.contains(id) && (exists || hook.runs_to_an_end());
        (hook.events.contains(&HookEvent::PostInstall) && !is_done)
            .then_some(HookEvent::PostInstall)
    }

    /// Differs for each run of a hook. It covers the values, so it must be keyed before it is published.
    pub fn run(&self) -> Checksum {
        let numbers = [self.revision, self.attempt, self.phase as u32].map(u32::to_le_bytes);
        Checksum::of_parts([&self.chart.inputs.0, numbers.as_flattened()])
    }

    pub fn has_finished(&self, hook: &ObjectId) -> bool {
        self.finished.contains(hook)
    }

    pub fn has_started(&self, hook: &ObjectId) -> bool {
        self.started.as_ref() == Some(hook)
    }

    pub fn has_inherited(&self, hook: &ObjectId) -> bool {
        self.inherited.contains(hook)
    }

    pub fn failure(&self) -> Option<&HookFailure> {
        self.failure.as_ref()
    }

    pub fn was_once(&self, stack: &str) -> bool {
        self.former_stacks.contains(stack)
    }

    fn advance(&mut self, advance: Advance) {
        self.started = None;
        match advance {
            Advance::Announced(hook) | Advance::Started(hook) => self.started = Some(hook),
            Advance::Interrupted(hook) => {
                self.inherited.remove(&hook);
            }
            Advance::Finished(hook) => {
                self.finished.insert(hook);
            }
            Advance::Failed(failure) => self.failure = Some(failure),
            Advance::Retry(cleaned_up) => {
                if let Some(failure) = self.failure.take() {
                    self.inherited.remove(&failure.hook);
                }
                self.finished.retain(|hook| !cleaned_up.contains(hook));
                self.attempt = self.attempt.wrapping_add(1);
            }
            Advance::Enter(phase) => self.enter(phase),
        }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.installed = true;
        self.finished.clear();
        self.failure = None;
        if phase == Phase::Done {
            self.inherited.clear();
            self.overtaken_install = None;
        }
    }
}
