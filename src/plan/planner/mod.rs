//! The router: it hands each input to the part that owns it, and each judgement to the part that it changes.
//!
//! This file takes the inputs, `settle` works off the agenda, `releases` does so for charts, and
//! `queries` answers questions and commands.

mod queries;
mod releases;
mod settle;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use self::releases::Releaser;
use super::action::{Action, Outcome, Purpose, Work, Write, Written};
use super::agenda::{Agenda, Need, Subject};
use super::charts::Charts;
use super::conditions::{Access, Conditions, Options, Peers};
use super::decide::preview::{self, Resolved};
use super::decide::{permits, phases};
use super::desired::Desired;
use super::effect::Effect;
use super::hashes::ObjectKey;
use super::live::{KindEvent, KindState, Kinds};
use super::memory::Memory;
use super::pauses::Pauses;
use super::prune::{Dependent, PodUsage, Pruner};
use super::record::{Record, Runs};
use super::release::Releases;
use super::rollout::Rollouts;
use super::running::{NodeReport, Nodes, PodEvent, Pods, Unlisted};
use super::scheduler::Scheduler;
use super::table::{Entry, Indexer, Table, take_outcome};
use super::view::View;
use super::windows::Admissions;
use crate::object::{Checksum, GroupKind, ObjectId};
use crate::stack::{Content, Reading, Revision, SourceUpdate, StackName};
use crate::status::Now;

/// Decides what to write and delete, and when.
///
/// # Flow
///
/// Each turn of the loop calls, in this order:
///
/// 1. [`Self::set_time`], then any inputs;
/// 2. [`Self::next_action`] until it gives none, starting a request for each;
/// 3. [`Self::take_effects`], carrying out each.
///
/// It then sleeps until the next input, or until [`Self::next_timer`].
///
/// # Guarantees
///
/// - Inputs may come in any order, and an input alone does little work: it only touches the agenda.
/// - Nothing is judged before the first [`Self::update_sources`], and a batch of those is seen whole, so an
///   object that moves between two files is never an orphan.
/// - No action is handed out without [`Access::Write`].
///
/// # What the caller owes
///
/// Every action is answered with [`Self::finish`], also when its request was cancelled. Queries that take
/// `&self` are as of the last [`Self::settle`].
pub struct Planner {
    agenda: Agenda,
    conditions: Conditions,
    desired: Desired,
    cluster: Cluster,
    table: Table,
    stacks: Stacks,
    scheduler: Scheduler,
    pruner: Pruner,
    record: Record,
}

/// What the watches tell, besides our own objects.
struct Cluster {
    kinds: Kinds,
    nodes: Nodes,
    pods: Pods,
}

/// How far each stack's files have come on their way to being enforced.
struct Stacks {
    charts: Charts,
    admissions: Admissions,
    rollouts: Rollouts,
}

/// The desired set of these sources, with no cluster.
pub fn resolve(updates: Vec<SourceUpdate>, now: Now) -> Resolved {
    let options = Options {
        preview: true,
        ..Options::default()
    };
    let mut planner = Planner::new(options, Memory::default(), now);
    planner.update_sources(updates);
    planner.settle();
    preview::resolved(&planner.view())
}

impl Planner {
    pub fn new(options: Options, memory: Memory, now: Now) -> Self {
        let mut agenda = Agenda::new(now);
        let pauses = Pauses::restore(
            memory.overrides.all_paused,
            memory.overrides.paused,
            &mut agenda,
        );
        let mut kinds = Kinds::default();
        kinds.inherit(&memory.record.kinds);
        Self {
            agenda,
            conditions: Conditions::new(options, pauses),
            desired: Desired::default(),
            cluster: Cluster {
                kinds,
                nodes: Nodes::default(),
                pods: Pods::default(),
            },
            table: Table::new(memory.baselines),
            stacks: Stacks {
                charts: Charts::default(),
                admissions: Admissions::new(memory.heads.keys()),
                rollouts: Rollouts::restore(
                    memory.heads,
                    memory.overrides.rolled_back,
                    memory.rejected,
                    &memory.on_probation,
                ),
            },
            scheduler: Scheduler::default(),
            pruner: Pruner::default(),
            record: memory.record,
        }
    }

    pub fn set_time(&mut self, now: Now) {
        self.agenda.set_time(now);
        let zone = self.conditions.time_zone();
        self.stacks.admissions.follow_clock(zone, &mut self.agenda);
        let any_pause_ended = self.conditions.pauses_mut().end_expired(&mut self.agenda);
        if any_pause_ended {
            self.retry_everything();
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.agenda.next_timer()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.agenda.take_effects()
    }

    pub fn configure(&mut self, options: Options) {
        self.conditions.set_options(options, &mut self.agenda);
    }

    fn view(&self) -> View<'_> {
        View {
            agenda: &self.agenda,
            conditions: &self.conditions,
            desired: &self.desired,
            kinds: &self.cluster.kinds,
            nodes: &self.cluster.nodes,
            pods: &self.cluster.pods,
            table: &self.table,
            rollouts: &self.stacks.rollouts,
            charts: &self.stacks.charts,
            pruner: &self.pruner,
            record: &self.record,
            admissions: &self.stacks.admissions,
        }
    }

    fn releaser(&mut self) -> Releaser<'_> {
        Releaser {
            agenda: &mut self.agenda,
            charts: &mut self.stacks.charts,
            record: &mut self.record,
            kinds: &mut self.cluster.kinds,
            table: &mut self.table,
            scheduler: &mut self.scheduler,
            conditions: &self.conditions,
            desired: &self.desired,
            rollouts: &self.stacks.rollouts,
            pruner: &self.pruner,
            nodes: &self.cluster.nodes,
            pods: &self.cluster.pods,
            admissions: &mut self.stacks.admissions,
        }
    }

    fn indexer(&mut self) -> Indexer<'_> {
        Indexer {
            table: &mut self.table,
            kinds: &mut self.cluster.kinds,
            record: &mut self.record,
            agenda: &mut self.agenda,
        }
    }
}

/// From the sources and the store.
impl Planner {
    pub fn update_sources(&mut self, updates: Vec<SourceUpdate>) {
        self.desired.begin_batch(self.agenda.now().instant);
        for update in updates {
            self.agenda.touch(Subject::Removals);
            match update {
                SourceUpdate::Layers(layers) => self.desired.set_layers(layers, &mut self.agenda),
                SourceUpdate::Inputs(inputs) => self.desired.set_inputs(inputs),
                SourceUpdate::Stack {
                    name,
                    path,
                    reading,
                    may_adopt,
                } => {
                    self.add_rollout(&name, &path);
                    let was_chart = phases::is_chart(&self.view(), &name);
                    self.releaser().note_reading(&name, &reading);
                    self.follow_crd_policy(&name, &reading);
                    self.desired
                        .read_stack(&name, path, reading, may_adopt, &mut self.agenda);
                    self.note_reading(&name);
                    self.releaser().follow_format(&name, was_chart);
                    self.update_claims(&name);
                }
                SourceUpdate::Removed(name) => self.remove_stack(&name),
                SourceUpdate::Cover { name, path } => self.desired.set_cover(name, path),
                SourceUpdate::Activity { path, stack } => self.note_activity(&path, stack.as_ref()),
            }
        }
        self.desired.end_batch(&mut self.agenda);
        self.stacks.admissions.end_batch(&self.desired);
        self.follow_covers();
    }

    /// `helm.crds` changes no object, so nothing else would have the chart's CRDs judged again.
    fn follow_crd_policy(&mut self, name: &StackName, reading: &Reading) {
        let Reading::Read(Content {
            release: Some(new), ..
        }) = reading
        else {
            return;
        };
        let old = self
            .desired
            .stack(name)
            .and_then(|old| old.release.as_ref());
        if old.is_some_and(|old| old.crd_policy == new.crd_policy) {
            return;
        }
        let crds: Vec<_> = new
            .crds
            .iter()
            .map(|crd| ObjectId::new(crd.kind().clone(), None, crd.name()))
            .collect();
        self.table.retry_now(&crds, &mut self.agenda);
        self.agenda.touch_objects(&crds);
    }

    fn note_reading(&mut self, name: &StackName) {
        let is_gated = !self.view().windows_of(name).is_empty();
        if let Some(declared) = self.desired.stack(name) {
            self.stacks
                .admissions
                .note_reading(name, declared, is_gated);
        }
    }

    /// Lets the files as they are now go out, whatever the windows say.
    pub fn admit_now(&mut self) {
        for (name, declared) in self.desired.stacks() {
            self.stacks.admissions.admit_revision(name, declared);
        }
        let removed = self.pruner.orphans().map(|(_, stack)| stack.clone());
        self.stacks.admissions.admit_removals(removed.collect());
        self.agenda.wake(&Need::Minute);
    }

    /// The answer to [`Effect::Rescan`]: a reading of all files that began at `started` has been taken in.
    pub fn scanned(&mut self, started: Instant) {
        self.pruner.scanned(started, &mut self.agenda);
    }

    /// The answer to [`Effect::Load`]; `None` if the store no longer has that revision.
    pub fn loaded(&mut self, name: &StackName, number: u32, revision: Option<Revision>) {
        if let Some((declared, rollout)) = self
            .desired
            .stack(name)
            .zip(self.stacks.rollouts.get_mut(name))
        {
            rollout.loaded(number, revision, declared, &mut self.agenda);
        }
    }

    fn add_rollout(&mut self, name: &StackName, path: &str) {
        let view = self.view();
        let is_dormant = self.stacks.rollouts.is_dormant(name);
        // What an earlier run knew, and is there at the start, has not just arrived.
        let has_arrived = self.desired.has_read_files() || !is_dormant;
        let was_pruned = is_dormant
            && self.desired.has_read_files()
            && view.has_surveyed()
            && self.pruner.orphans().all(|(_, stack)| stack != name);
        self.note_activity(path, has_arrived.then_some(name));
        if was_pruned {
            self.stacks
                .rollouts
                .add_afresh(name, self.agenda.now().wall);
        } else {
            self.stacks.rollouts.add(name, self.agenda.now().wall);
        }
    }

    fn remove_stack(&mut self, name: &StackName) {
        let was_chart = phases::is_chart(&self.view(), name);
        let Some(path) = self.desired.remove_stack(name, &mut self.agenda) else {
            return;
        };
        self.stacks.rollouts.remove(name);
        self.stacks.admissions.forget(name);
        self.stacks.charts.remove(name);
        self.releaser().follow_format(name, was_chart);
        self.update_claims(name);
        self.note_activity(&path, None);
    }

    fn note_activity(&mut self, path: &str, stack: Option<&StackName>) {
        let Some((_, directory)) = self.desired.layers().directory_of(path) else {
            return;
        };
        self.pruner.note_activity(&directory.root, &mut self.agenda);
        if let Some(stack) = stack {
            self.desired.note_arrival(stack, self.agenda.now().instant);
        }
    }

    /// For a preview: takes each directory from `--dir` for the configured one that it is meant to replace,
    /// so that what it lacks is judged as the daemon would judge it.
    pub fn stand_in_for_directories(&mut self, configured: &[Arc<str>]) {
        for (original, given) in preview::stand_ins(&self.view(), configured) {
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
}

/// From the cluster.
impl Planner {
    pub fn set_access(&mut self, access: Access) {
        if access == self.conditions.access() {
            return;
        }
        if access == Access::None {
            self.cluster.kinds.forget_watches();
        }
        self.conditions.set_access(access, &mut self.agenda);
        self.retry_everything();
    }

    /// The connection is gone, and with it the watches that outlast a mere loss of access.
    pub fn disconnect(&mut self) {
        self.set_access(Access::None);
        self.conditions.set_autoscaled(None);
        self.conditions.forget_followed();
        self.pruner.disconnect(&mut self.agenda);
    }

    pub fn set_peers(&mut self, peers: Peers) {
        self.conditions.set_peers(peers, &mut self.agenda);
    }

    pub fn set_nodes(&mut self, reports: Result<Vec<NodeReport>, Unlisted>) {
        self.cluster.nodes.set(reports, &mut self.agenda);
    }

    /// The answer to following [`super::Collection::StorageClasses`]: those that bind a claim for its first consumer.
    pub fn set_late_binding_classes(&mut self, classes: BTreeSet<String>) {
        self.conditions
            .set_late_binding_classes(classes, &mut self.agenda);
    }

    /// The answer to following [`super::Collection::Pods`].
    pub fn take_pod_event(&mut self, event: PodEvent) {
        if matches!(event, PodEvent::Listed(_) | PodEvent::Unlisted(_)) {
            self.agenda.touch(Subject::Everything);
        }
        let is_ours = |id: &ObjectId| self.table.get(id).and_then(Entry::live).is_some();
        let changes = self
            .cluster
            .pods
            .take_event(event, self.agenda.now().instant, is_ours);
        for workload in &changes.workloads {
            if let Some(wanted) = self.table.wanted(workload) {
                self.agenda.touch_object(workload);
                // Its clock can start or stop with no change of any object's readiness.
                self.agenda.touch_stack(&wanted.stack);
            }
        }
        if let Some(pod) = &changes.crashed {
            self.note_crash(pod);
        }
    }

    pub fn set_failed_creates(&mut self, kind: GroupKind, failed: super::FailedCreates) {
        self.conditions.set_failed_creates(kind, failed);
    }

    /// No workload is written outside these namespaces, until this is called with `None`.
    pub fn hold_pods_outside(&mut self, exempt: Option<Arc<[String]>>) {
        self.conditions.hold_pods_outside(exempt, &mut self.agenda);
    }

    /// The workloads that the cluster's autoscalers scale.
    pub fn set_autoscaled(&mut self, targets: BTreeSet<ObjectId>) {
        self.conditions
            .set_autoscalers_hidden(false, &mut self.agenda);
        self.replace_autoscaled(targets);
    }

    /// We may not list autoscalers. That must not stop every write, so their traces on workloads have to do.
    pub fn hide_autoscalers(&mut self) {
        self.conditions
            .set_autoscalers_hidden(true, &mut self.agenda);
        self.replace_autoscaled(BTreeSet::new());
    }

    fn replace_autoscaled(&mut self, targets: BTreeSet<ObjectId>) {
        let Some(earlier) = self.conditions.set_autoscaled(Some(targets)) else {
            // Every write has been waiting for this first list.
            for kind in self.cluster.kinds.all() {
                self.agenda.wake(&Need::Kind(kind.clone()));
            }
            return;
        };
        for id in &earlier {
            if !self.conditions.is_autoscaled(id) && !self.table.is_scale_target(id) {
                // Its replicas are the file's again.
                self.table.suspect(id, &mut self.agenda);
            }
        }
    }

    /// The answer to [`Effect::WatchPods`], again on every change.
    pub fn set_pod_usage(&mut self, usage: Result<PodUsage, String>) {
        self.pruner.set_pod_usage(usage, &mut self.agenda);
    }

    /// The answer to the [`Effect::FindDependents`] that has this `started`.
    pub fn set_dependents(&mut self, started: Instant, found: Result<Vec<Dependent>, String>) {
        self.pruner.set_dependents(started, found, &mut self.agenda);
    }

    /// The answer to [`Effect::Watch`].
    pub fn take_kind_event(&mut self, kind: &GroupKind, event: KindEvent) {
        if let KindEvent::Deleted(id, last) = &event {
            self.releaser().note_hook_deleted(id, last);
        }
        let was_unavailable = matches!(self.cluster.kinds.state(kind), KindState::Unavailable(_));
        self.indexer().take_event(kind, event);
        if was_unavailable && self.cluster.kinds.state(kind).is_complete() {
            self.pruner.note_listed_kind();
        }
    }

    /// Joins our copy of the record with what the cluster of this uid holds.
    pub fn merge_record(&mut self, cluster: &str, theirs: Option<&Record>) {
        self.record.move_to(cluster);
        if let Some(theirs) = theirs {
            self.record
                .merge(theirs, |id| Some(self.table.wanted(id)?.object.checksum));
            self.cluster.kinds.inherit(&theirs.kinds);
        }
        self.cluster.kinds.survey(&self.record.kinds);
        // Lists can run while the files are still being read.
        self.review_kinds();
        if self.desired.has_read_files() {
            self.follow_covers();
        }
        self.agenda.touch(Subject::Everything);
    }

    /// The kinds that the cluster's record lists; no object is written before its kind is among them.
    pub fn confirm_recorded(&mut self, kinds: &BTreeSet<GroupKind>) {
        self.cluster
            .kinds
            .confirm_recorded(kinds, &self.record.kinds, &mut self.agenda);
    }

    /// The runs as the cluster's record has them, while no write of it is under way.
    pub fn confirm_runs(&mut self, stored: &Runs) {
        // A crash between this and the creation leaves a run that never began, so the Job waits in no queue.
        for id in self.table.launches_mut().confirm(stored, &self.record.runs) {
            self.scheduler.push_urgent(&id);
        }
    }

    /// The releases as the cluster's record has them.
    pub fn confirm_releases(&mut self, stored: &Releases) {
        self.stacks.charts.set_stored(stored, &mut self.agenda);
    }

    /// Holds the deletion of every present orphan, because the last leader's files may have wanted it.
    pub fn dispute_orphans(&mut self) {
        self.record
            .disputed
            .extend(self.pruner.orphans().map(|(id, _)| ObjectKey::of(id)));
        self.agenda.touch(Subject::Removals);
    }

    /// The answer to [`Self::next_action`].
    pub fn finish(&mut self, action: &Action, outcome: Outcome) {
        self.scheduler
            .request_ended(&action.stack, &outcome, &mut self.agenda);
        match &action.work {
            Work::Write(
                write @ Write {
                    purpose: Purpose::DryRun(digest),
                    ..
                },
            ) => {
                self.finish_dry_run(action, write, *digest, &outcome);
                return;
            }
            _ if self.stacks.charts.request_ended(&action.id) => {
                self.releaser().finish_hook_request(action, outcome);
                return;
            }
            Work::Write(_) => {}
            Work::Delete { .. } => {
                self.pruner.deletion_ended(&mut self.agenda);
                self.retry_denied_by(action);
            }
        }
        let id = &action.id;
        let created_namespace =
            id.kind().is_namespace() && matches!(outcome, Outcome::Written(Written::Created, _));
        let quiet_at = self
            .desired
            .quiet_at(&action.stack, self.agenda.now().instant);
        take_outcome(&mut self.indexer(), action, outcome, quiet_at);
        if created_namespace {
            self.retry_where(|waiting| waiting.namespace() == Some(id.name()));
        }
    }

    fn retry_denied_by(&mut self, deletion: &Action) {
        let denied: Vec<_> = permits::denied_by(&self.view(), &deletion.stack, &deletion.id)
            .cloned()
            .collect();
        for id in &denied {
            if let Some(entry) = self.table.get_mut(id) {
                entry.retry_afresh(self.agenda.now().instant);
            }
            self.agenda.touch_object(id);
        }
    }

    fn finish_dry_run(
        &mut self,
        action: &Action,
        write: &Write,
        digest: Checksum,
        outcome: &Outcome,
    ) {
        let dry_run = self
            .stacks
            .rollouts
            .get_mut(&action.stack)
            .and_then(|rollout| rollout.dry_run_mut());
        let Some(dry_run) = dry_run.filter(|dry_run| dry_run.digest() == digest) else {
            return;
        };
        if let Some(backoff) = dry_run.take_outcome(&action.id, &write.object, outcome) {
            self.scheduler.give_turn(&action.stack);
            self.scheduler.rest(backoff, &mut self.agenda);
        }
        self.agenda.touch_stack(&action.stack);
    }

    /// The slow checks: objects whose version moved with nothing else to show for it get a dry run.
    pub fn resync(&mut self) {
        self.table.suspect_unexplained_versions(&mut self.agenda);
    }

    /// Tries everything that is backing off, now.
    pub fn retry_everything(&mut self) {
        self.retry_where(|_| true);
        self.stacks.rollouts.retry_dry_runs(&mut self.agenda);
        self.pruner.renew_dependents();
        self.agenda.touch(Subject::Removals);
    }

    fn retry_where(&mut self, concerns: impl Fn(&ObjectId) -> bool) {
        let orphans = self.pruner.orphans().map(|(id, _)| id);
        let ids: Vec<_> = self
            .table
            .notable()
            .chain(orphans)
            .filter(|id| concerns(id))
            .cloned()
            .collect();
        self.table.retry_now(&ids, &mut self.agenda);
        self.stacks.charts.retry_now(&mut self.agenda);
    }
}
