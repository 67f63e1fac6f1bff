//! The planner's parts, and the order in which they are judged and get their turn.

use std::time::Instant;

use super::action::{Action, Outcome, Purpose, Work, Write, Written};
use super::agenda::{Agenda, Due, Subject};
use super::conditions::{Access, Conditions, Options};
use super::desired::Desired;
use super::effect::Effect;
use super::health::{Crashes, Nodes, Pods};
use super::live::Kinds;
use super::memory::Memory;
use super::pauses::Pauses;
use super::prune::Pruner;
use super::record::Record;
use super::release::charts::Charts;
use super::rollout::Rollouts;
use super::rollout::windows::WindowPasses;
use super::scheduler::Scheduler;
use super::table::{Indexer, Table, take_outcome};
use super::view::View;
use crate::object::ObjectId;
use crate::status::Now;

/// Decides what to write and delete, and when.
///
/// # Flow
///
/// Each turn of the loop calls, in this order:
///
/// 1. [`Self::take`] with `Input::Time`, then with any other inputs;
/// 2. [`Self::next_action`] until it gives none, starting a request for each;
/// 3. [`Self::take_effects`], carrying out each.
///
/// It then sleeps until the next input, or until [`Self::next_timer`].
///
/// # Guarantees
///
/// - Inputs may come in any order, and an input alone does little work: it only touches the agenda.
/// - Nothing is judged before the first `Input::Sources`, and a batch of those is seen whole, so an
///   object that moves between two files is never an orphan.
/// - No action is handed out without [`Access::Write`].
///
/// # What the caller owes
///
/// Every action is answered with `Input::Finished`, also when its request was cancelled. Queries that take
/// `&self` are as of the last [`Self::settle`].
pub struct Planner {
    pub(super) agenda: Agenda,
    pub(super) conditions: Conditions,
    pub(super) desired: Desired,
    pub(super) kinds: Kinds,
    pub(super) nodes: Nodes,
    pub(super) pods: Pods,
    pub(super) crashes: Crashes,
    pub(super) table: Table,
    pub(super) charts: Charts,
    pub(super) window_passes: WindowPasses,
    pub(super) rollouts: Rollouts,
    pub(super) scheduler: Scheduler,
    pub(super) pruner: Pruner,
    pub(super) record: Record,
}

impl Planner {
    pub fn new(options: Options, memory: Memory, now: Now) -> Self {
        let mut agenda = Agenda::new(now);
        let pauses = Pauses::restore(
            memory.overrides.all_paused,
            memory.overrides.paused,
            &mut agenda,
        );
        let mut uninstalled = memory.uninstalled;
        uninstalled.retain(|name| !memory.heads.contains_key(name));
        let mut kinds = Kinds::default();
        kinds.inherit(&memory.record.kinds);
        Self {
            agenda,
            conditions: Conditions::new(options, pauses),
            desired: Desired::default(),
            kinds,
            nodes: Nodes::default(),
            pods: Pods::default(),
            crashes: Crashes::default(),
            table: Table::new(memory.baselines),
            charts: Charts::default(),
            window_passes: WindowPasses::new(memory.heads.keys(), uninstalled),
            rollouts: Rollouts::restore(
                memory.heads,
                memory.overrides.rolled_back,
                memory.rejected,
                &memory.on_probation,
            ),
            scheduler: Scheduler::default(),
            pruner: Pruner::default(),
            record: memory.record,
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.agenda.next_timer()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.agenda.take_effects()
    }

    pub(super) fn view(&self) -> View<'_> {
        View {
            agenda: &self.agenda,
            conditions: &self.conditions,
            desired: &self.desired,
            kinds: &self.kinds,
            nodes: &self.nodes,
            pods: &self.pods,
            crashes: &self.crashes,
            table: &self.table,
            rollouts: &self.rollouts,
            charts: &self.charts,
            pruner: &self.pruner,
            record: &self.record,
            window_passes: &self.window_passes,
        }
    }

    pub(super) fn indexer(&mut self) -> Indexer<'_> {
        Indexer {
            table: &mut self.table,
            kinds: &mut self.kinds,
            record: &mut self.record,
            agenda: &mut self.agenda,
        }
    }
}

/// Working off the agenda.
impl Planner {
    /// Judges everything that the inputs since the last call touched.
    pub fn settle(&mut self) {
        while self.desired.has_read_files() {
            match self.agenda.next_due() {
                Some(due) => self.judge(due),
                None => {
                    self.review_kinds();
                    if self.rollouts.totals().unconverged == 0 && self.view().has_read_everything()
                    {
                        self.desired.note_converged();
                    }
                    if !self.pruner.is_review_due(&mut self.agenda) {
                        return;
                    }
                    self.review_removals();
                }
            }
        }
    }

    /// As [`Self::settle`], but a review of many removals is not put off. For answers to commands.
    pub(super) fn settle_fully(&mut self) {
        self.settle();
        while self.desired.has_read_files() && self.agenda.has_removals_due() {
            self.review_removals();
            self.settle();
        }
    }

    fn judge(&mut self, due: Due) {
        match due {
            Due::Everything => {
                self.agenda
                    .touch_objects(self.table.entries().map(|(id, _)| id));
                for (name, _) in self.desired.stacks() {
                    self.agenda.touch_stack(name);
                }
            }
            Due::NotableObjects => self.agenda.touch_objects(self.table.notable()),
            Due::DryRun(name) => {
                if let Some(dry_run) = self
                    .rollouts
                    .get_mut(&name)
                    .and_then(|rollout| rollout.dry_run_mut())
                {
                    dry_run.retry_now(&name, &mut self.agenda);
                }
            }
            Due::Objects(ids) => {
                for id in &ids {
                    self.judge_object(id);
                }
            }
            Due::Stack(name) => self.judge_stack(&name),
        }
    }

    pub(super) fn review_kinds(&mut self) {
        let may_watch = self.conditions.access() != Access::None;
        let is_coming = |crd: &ObjectId| self.table.is_coming(crd);
        self.kinds.review(
            may_watch,
            is_coming,
            &mut self.record.kinds,
            &mut self.agenda,
        );
    }
}

/// Requests.
impl Planner {
    /// The next request to start, if there is room. Each must be answered with `Input::Finished`.
    pub fn next_action(&mut self) -> Option<Action> {
        self.settle();
        if !self.conditions.may_write() {
            return None;
        }
        let action = self.next_in_line();
        match &action {
            Some(action) => self
                .scheduler
                .request_started(&action.stack, self.agenda.now().instant),
            None => self.scheduler.wait_for_a_place(&mut self.agenda),
        }
        action
    }

    fn next_in_line(&mut self) -> Option<Action> {
        if !self.scheduler.has_room(self.agenda.now().instant) {
            return None;
        }
        self.next_urgent()
            .or_else(|| self.next_deletion())
            .or_else(|| self.next_in_rotation())
    }

    fn next_in_rotation(&mut self) -> Option<Action> {
        loop {
            let stack = self.scheduler.next_stack(self.agenda.now().instant)?;
            if let Some(action) = self
                .next_dry_run(&stack)
                .or_else(|| self.next_hook_request(&stack))
                .or_else(|| self.next_write(&stack))
            {
                self.scheduler.give_turn(&stack);
                return Some(action);
            }
        }
    }

    /// The answer to [`Self::next_action`].
    pub(super) fn finish(&mut self, action: &Action, outcome: Outcome) {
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
            _ if self.charts.request_ended(&action.id) => {
                self.finish_hook_request(action, outcome);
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

    /// Tries everything that is backing off, now.
    pub(super) fn retry_everything(&mut self) {
        self.retry_where(|_| true);
        self.rollouts.retry_dry_runs(&mut self.agenda);
        self.pruner.renew_dependents();
        self.agenda.touch(Subject::Removals);
    }

    pub(super) fn retry_where(&mut self, concerns: impl Fn(&ObjectId) -> bool) {
        let orphans = self.pruner.orphans().map(|(id, _)| id);
        let ids: Vec<_> = self
            .table
            .notable()
            .chain(orphans)
            .filter(|id| concerns(id))
            .cloned()
            .collect();
        self.table.retry_now(&ids, &mut self.agenda);
        self.charts.retry_now(&mut self.agenda);
    }
}

#[cfg(test)]
impl Planner {
    /// Checks every running count against a recount.
    pub(in crate::plan) fn assert_counts(&self) {
        use crate::object::Checksum;

        self.table.assert_counts(&self.kinds);
        self.rollouts.assert_counts();
        let view = self.view();
        let mut content = Checksum::default();
        for latest in self
            .desired
            .stacks()
            .filter_map(|(name, _)| view.latest_revision(name))
        {
            content.include(&latest.content);
        }
        assert_eq!(self.files_checksum(), Checksum::of(content));
    }

    pub(in crate::plan) fn touch_everything(&mut self) {
        self.agenda.touch(Subject::Everything);
    }
}
