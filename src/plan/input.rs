//! What the loop tells the planner, and the part that each input goes to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Outcome};
use super::agenda::Subject;
use super::conditions::{Access, FailedCreates, Options, Peers, StorageClasses};
use super::health::{LogTail, NodeReport, PodEvent, Unlisted};
use super::live::{KindEvent, KindState};
use super::planner::Planner;
use super::prune::{Dependent, PodUsage};
use super::record::{Record, Runs};
use super::release::{Releases, phases};
use super::rollout::ImageVerdict;
use crate::object::{Checksum, GroupKind, ObjectId};
use crate::stack::{Revision, SourceUpdate, StackName};
use crate::status::Now;

/// One thing that the planner is told. A command that has an answer is a method of [`Planner`].
pub enum Input<'a> {
    /// The time of this turn. The planner reads no clock.
    Time(Now),
    Options(Box<Options>),
    /// One batch of changes, which is seen whole.
    Sources(Vec<SourceUpdate>),
    /// The answer to `Effect::Rescan`: a reading of all files that began at this time has been taken in.
    Scanned(Instant),
    /// The answer to `Effect::Load`, which is `None` if the store no longer has that revision.
    Loaded(StackName, u32, Option<Box<Revision>>),
    /// The answer to [`Planner::next_action`].
    Finished(&'a Action, Box<Outcome>),
    /// The answer to the one of [`Planner::image_requests`] that has this id.
    Images(&'a StackName, Checksum, ImageVerdict),

    Access(Access),
    Peers(Peers),
    /// The connection is gone, and with it the watches that outlast a mere loss of access.
    Disconnected,
    /// The answer to `Effect::Watch`.
    Kind(GroupKind, KindEvent),
    FailedCreates(GroupKind, FailedCreates),
    Nodes(Result<Vec<NodeReport>, Unlisted>),
    /// The answer to following `Collection::Pods`.
    Pod(PodEvent),
    /// The answer to following `Collection::StorageClasses`, or `None` if they cannot be listed.
    StorageClasses(Option<StorageClasses>),
    /// The answer to `Effect::ReadLog`.
    LogTail(Box<LogTail>),
    /// The answer to `Effect::WatchPods`, again on every change.
    PodUsage(Result<PodUsage, String>),
    /// The answer to the `Effect::FindDependents` that started at this time.
    Dependents(Instant, Result<Vec<Dependent>, String>),
    /// The workloads that the cluster's autoscalers scale.
    Autoscaled(BTreeSet<ObjectId>),
    /// We may not list autoscalers. That must not stop every write, so their traces on workloads have to do.
    AutoscalersHidden,
    /// The only namespaces in which workloads may be written, or `None` for all.
    PodNamespaces(Option<Arc<[String]>>),

    /// The uid of the cluster, and the record that it holds.
    Record(&'a str, Option<&'a Record>),
    /// The kinds that the cluster's record lists. No object is written before its kind is among them.
    StoredKinds(&'a BTreeSet<GroupKind>),
    /// The runs as the cluster's record has them, while no write of it is under way.
    StoredRuns(&'a Runs),
    /// The releases as the cluster's record has them.
    StoredReleases(&'a Releases),
    /// The last leader's files may have wanted the present orphans, so their deletion is held.
    OrphansDisputed,

    /// The slow check: objects whose version moved with nothing else to show for it get a dry run.
    Resync,
    /// Everything that is backing off is to be tried now.
    Retry,
    /// The files as they are now may go out, whatever the windows say.
    SkipWindows,
    /// For a preview: the recorded kinds are to be listed before any file is read.
    Survey,
    /// For a preview: the configured directories, which those from `--dir` are meant to replace.
    ReplacedDirectories(&'a [Arc<str>]),
}

impl Planner {
    pub fn take(&mut self, input: Input) {
        let agenda = &mut self.agenda;
        match input {
            Input::Time(now) => self.set_time(now),
            Input::Options(options) => self.conditions.set_options(*options, agenda),
            Input::Sources(updates) => self.update_sources(updates),
            Input::Scanned(started) => self.pruner.scanned(started, agenda),
            Input::Loaded(stack, number, revision) => {
                self.loaded(&stack, number, revision.map(|it| *it))
            }
            Input::Finished(action, outcome) => self.finish(action, *outcome),
            Input::Images(stack, id, verdict) => {
                self.rollouts.images.set_verdict(stack, id, verdict, agenda)
            }
            Input::Access(access) => self.set_access(access),
            Input::Peers(peers) => self.conditions.set_peers(peers, agenda),
            Input::Disconnected => self.disconnect(),
            Input::Kind(kind, event) => self.take_kind_event(&kind, event),
            Input::FailedCreates(kind, failed) => self.conditions.set_failed_creates(kind, failed),
            Input::Nodes(reports) => self.nodes.set(reports, agenda),
            Input::Pod(event) => self.take_pod_event(event),
            Input::StorageClasses(all) => self.conditions.set_storage_classes(all, agenda),
            Input::LogTail(tail) => {
                self.take_log_tail(*tail);
            }
            Input::PodUsage(usage) => self.pruner.set_pod_usage(usage, agenda),
            Input::Dependents(started, found) => self.pruner.set_dependents(started, found, agenda),
            Input::Autoscaled(targets) => self.set_autoscaled(Some(targets)),
            Input::AutoscalersHidden => self.set_autoscaled(None),
            Input::PodNamespaces(exempt) => self.conditions.hold_pods_outside(exempt, agenda),
            Input::Record(cluster, theirs) => self.merge_record(cluster, theirs),
            Input::StoredKinds(all) => self.kinds.confirm_recorded(all, &self.record.kinds, agenda),
            Input::StoredRuns(runs) => self.confirm_runs(runs),
            Input::StoredReleases(releases) => self.charts.set_stored(releases, agenda),
            Input::OrphansDisputed => self.dispute_orphans(),
            Input::Resync => self.table.suspect_unexplained_versions(agenda),
            Input::Retry => self.retry_everything(),
            Input::SkipWindows => self.skip_windows(),
            Input::Survey => self.review_kinds(),
            Input::ReplacedDirectories(configured) => self.stand_in_for_directories(configured),
        }
    }

    fn set_time(&mut self, now: Now) {
        self.agenda.set_time(now);
        let zone = self.conditions.time_zone();
        self.window_passes.follow_clock(zone, &mut self.agenda);
        let any_pause_ended = self.conditions.pauses_mut().end_expired(&mut self.agenda);
        if any_pause_ended {
            self.retry_everything();
        }
    }

    fn update_sources(&mut self, updates: Vec<SourceUpdate>) {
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
                    self.note_chart_reading(&name, &reading);
                    self.follow_crd_policy(&name, &reading);
                    self.desired
                        .read_stack(&name, path, reading, may_adopt, &mut self.agenda);
                    self.note_reading(&name);
                    self.follow_format(&name, was_chart);
                    self.update_claims(&name);
                }
                SourceUpdate::Removed(name) => self.remove_stack(&name),
                SourceUpdate::Cover { name, path } => self.desired.set_cover(name, path),
                SourceUpdate::Activity { path, stack } => self.note_activity(&path, stack.as_ref()),
            }
        }
        self.desired.end_batch(&mut self.agenda);
        self.window_passes.end_batch(&self.desired);
        self.follow_covers();
    }

    fn remove_stack(&mut self, name: &StackName) {
        let was_chart = phases::is_chart(&self.view(), name);
        let Some(path) = self.desired.remove_stack(name, &mut self.agenda) else {
            return;
        };
        self.rollouts.remove(name);
        self.window_passes.forget(name);
        self.window_passes.end_install(name);
        self.charts.remove(name);
        self.follow_format(name, was_chart);
        self.update_claims(name);
        self.note_activity(&path, None);
    }

    fn set_access(&mut self, access: Access) {
        if access == self.conditions.access() {
            return;
        }
        if access == Access::None {
            self.kinds.forget_watches();
        }
        self.conditions.set_access(access, &mut self.agenda);
        self.retry_everything();
    }

    fn disconnect(&mut self) {
        self.set_access(Access::None);
        self.conditions.set_autoscaled(None);
        self.conditions.forget_followed();
        self.pruner.disconnect(&mut self.agenda);
    }

    fn take_kind_event(&mut self, kind: &GroupKind, event: KindEvent) {
        if let KindEvent::Deleted(id, last) = &event {
            self.note_hook_deleted(id, last);
        }
        let was_unavailable = matches!(self.kinds.state(kind), KindState::Unavailable(_));
        self.indexer().take_event(kind, event);
        if was_unavailable && self.kinds.state(kind).is_complete() {
            self.pruner.note_listed_kind();
        }
    }

    /// Joins our copy of the record with what the cluster of this uid holds.
    fn merge_record(&mut self, cluster: &str, theirs: Option<&Record>) {
        self.record.move_to(cluster);
        if let Some(theirs) = theirs {
            self.record
                .merge(theirs, |id| Some(self.table.wanted(id)?.object.checksum));
            self.kinds.inherit(&theirs.kinds);
        }
        self.kinds.survey(&self.record.kinds);
        // Lists can run while the files are still being read.
        self.review_kinds();
        if self.desired.has_read_files() {
            self.follow_covers();
        }
        self.agenda.touch(Subject::Everything);
    }
}
