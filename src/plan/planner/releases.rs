//! Carries out what `decide` says about charts: orders renders, moves releases on, and sends their hooks' requests.

use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::action::{Action, FailureKind, Outcome, Work};
use crate::plan::agenda::{Agenda, Need, Subject};
use crate::plan::charts::{Charts, Enforced};
use crate::plan::conditions::Conditions;
use crate::plan::decide::hooks::{self, Step};
use crate::plan::decide::phases;
use crate::plan::decide::renders::{self, RenderState};
use crate::plan::desired::Desired;
use crate::plan::effect::Effect;
use crate::plan::live::{Kinds, Live};
use crate::plan::prune::Pruner;
use crate::plan::record::Record;
use crate::plan::release::Advance;
use crate::plan::rollout::{Gate, Rollouts};
use crate::plan::running::{Nodes, Pods};
use crate::plan::scheduler::Scheduler;
use crate::plan::table::{Indexer, Table, take_outcome};
use crate::plan::view::View;
use crate::plan::windows::Admissions;
use crate::stack::{Reading, StackName};
use crate::status::{Change, ChangeKind};

/// The planner's parts, of which it changes only those that a release concerns.
pub struct Releaser<'a> {
    pub agenda: &'a mut Agenda,
    pub charts: &'a mut Charts,
    pub record: &'a mut Record,
    pub kinds: &'a mut Kinds,
    pub table: &'a mut Table,
    pub scheduler: &'a mut Scheduler,
    pub admissions: &'a mut Admissions,
    pub conditions: &'a Conditions,
    pub desired: &'a Desired,
    pub rollouts: &'a Rollouts,
    pub pruner: &'a Pruner,
    pub nodes: &'a Nodes,
    pub pods: &'a Pods,
}

impl Releaser<'_> {
    fn view(&self) -> View<'_> {
        View {
            agenda: self.agenda,
            conditions: self.conditions,
            desired: self.desired,
            kinds: self.kinds,
            table: self.table,
            rollouts: self.rollouts,
            charts: self.charts,
            pruner: self.pruner,
            nodes: self.nodes,
            pods: self.pods,
            admissions: self.admissions,
            record: self.record,
        }
    }

    fn indexer(&mut self) -> Indexer<'_> {
        Indexer {
            table: self.table,
            kinds: self.kinds,
            record: self.record,
            agenda: self.agenda,
        }
    }
}

/// Renders.
impl Releaser<'_> {
    pub fn note_reading(&mut self, name: &StackName, reading: &Reading) {
        match reading {
            Reading::Read(content) => {
                let answers = content.release.as_ref().and_then(|release| release.order);
                self.charts.note_reading(name, answers);
            }
            Reading::Unrendered(_) => self.charts.note_reading(name, None),
            Reading::Failed(_) | Reading::Pending { .. } => {}
        }
    }

    /// Call it after whatever may make a stack a chart or end that, which changes what its hooks are.
    pub fn follow_format(&mut self, name: &StackName, was_chart: bool) {
        let may_have_hooks = self.record.releases.get(name).is_some()
            || self.table.tally(name).objects > 0
            || self.pruner.orphans().next().is_some();
        if phases::is_chart(&self.view(), name) != was_chart && may_have_hooks {
            self.agenda.touch(Subject::Everything);
        }
    }

    /// Orders a render if one is due. Returns the gate at which the stack waits for it.
    pub fn follow_render(&mut self, name: &StackName) -> Option<Gate> {
        let chart = self.desired.stack(name)?.chart()?;
        self.record.releases.follow_rename(name, chart);
        let gate = match renders::render_state(&self.view(), name) {
            RenderState::Settled | RenderState::Fresh | RenderState::Provisional => return None,
            RenderState::Waits(gate, need) => {
                if let Some(need) = need {
                    self.agenda.wait_for(need, Subject::Stack(name.clone()));
                }
                gate
            }
            RenderState::Due {
                order,
                recorded_next,
            } => {
                self.charts.order(name, order, recorded_next, self.agenda);
                if order.has_crds {
                    self.admissions.pass_on_to_next_render(name);
                }
                Gate::Checking
            }
        };
        self.view().lost_cover(name).is_none().then_some(gate)
    }
}

/// Releases.
impl Releaser<'_> {
    /// Once the stack's files are enforced, begins their release if they need one.
    pub fn follow_release(&mut self, name: &StackName) {
        let Some(declared) = self.desired.stack(name) else {
            return;
        };
        let enforced = self
            .rollouts
            .get(name)
            .and_then(|rollout| rollout.enforced());
        let files = declared
            .current()
            .filter(|files| enforced.is_some_and(|enforced| Arc::ptr_eq(enforced, files)));
        let Some(revision) = files
            .cloned()
            .filter(|_| !self.conditions.options().preview)
        else {
            return;
        };
        let Some(release) = declared.release.clone() else {
            if self.charts.get(name).is_some() {
                self.charts.remove(name);
                self.follow_format(name, true);
            }
            return;
        };
        let state = renders::render_state(&self.view(), name);
        let known = self
            .charts
            .enforced(name)
            .filter(|known| Arc::ptr_eq(&known.release, &release));
        let was_provisional = known.is_some_and(|known| known.is_provisional);
        let is_provisional = was_provisional || matches!(state, RenderState::Provisional);
        let has_changed = known.is_none() || is_provisional != was_provisional;
        let begins = matches!(state, RenderState::Fresh) && self.conditions.may_write();
        if begins {
            let progress = renders::beginning(&self.view(), name, &release);
            self.record.releases.begin(name, progress);
            self.charts.note_begun(name);
        }
        self.charts.enforce(
            name,
            Enforced {
                release,
                revision,
                is_provisional,
            },
        );
        if begins || has_changed {
            self.agenda.wake(&Need::Progress(name.clone()));
        }
    }

    /// Takes the release as far as it goes with no request. The stack's tally must be up to date.
    pub fn advance_release(&mut self, name: &StackName) {
        while !self.agenda.may_change_tally(name) {
            match hooks::next_step(&self.view(), name) {
                Step::Done => return,
                Step::Advance(advance) => self.advance(name, advance),
                Step::AwaitHealth => self.charts.note_applied(name, self.agenda.now().instant),
                Step::Request(_) => {
                    self.scheduler.give_turn(name);
                    return;
                }
                Step::Wait(wait) => {
                    if let Some(need) = wait.need {
                        self.agenda.wait_for(need, Subject::Stack(name.clone()));
                    }
                    if let Some(wake) = wait.wake {
                        self.agenda.touch_at(wake, Subject::Stack(name.clone()));
                    }
                    return;
                }
            }
        }
    }

    fn advance(&mut self, name: &StackName, advance: Advance) {
        match &advance {
            Advance::Failed(failure) => {
                let error = Diagnostic {
                    object: Some(failure.hook.to_string()),
                    ..Diagnostic::new(format!("the hook failed: {}", failure.why))
                };
                self.agenda.emit(Effect::error(name, error));
            }
            Advance::Finished(hook) => {
                self.charts
                    .note_success(name, None, self.agenda.now().instant);
                if hook.kind().is_crd() {
                    self.kinds.definition_changed(hook, false, self.agenda);
                }
            }
            Advance::Enter(_) => {
                self.agenda.wake(&Need::Progress(name.clone()));
                self.agenda.touch(Subject::Removals);
            }
            Advance::Started(_) | Advance::Interrupted(_) | Advance::Retry(_) => {}
        }
        self.record.releases.advance(name, advance);
    }

    pub fn note_hook_deleted(&mut self, id: &ObjectId, last: &Live) {
        if last.is_hook
            && self.conditions.may_write()
            && let Some(advance) = hooks::after_deletion(&self.view(), id, last)
        {
            self.advance(&last.stack, advance);
            self.agenda.touch_stack(&last.stack);
        }
    }

    pub fn forget_uninstalled(&mut self) {
        for name in renders::uninstalled(&self.view()) {
            self.record.releases.forget(&name);
        }
    }
}

/// Requests.
impl Releaser<'_> {
    pub fn next_hook_request(&mut self, name: &StackName) -> Option<Action> {
        let Step::Request(action) = hooks::next_step(&self.view(), name) else {
            return None;
        };
        self.table.get_mut(&action.id)?.start_request();
        self.charts.request_started(&action.id);
        Some(*action)
    }

    pub fn finish_hook_request(&mut self, action: &Action, outcome: Outcome) {
        let (stack, now) = (&action.stack, self.agenda.now());
        let is_delete = matches!(action.work, Work::Delete { .. });
        // The table hears of neither a prune nor a failure, since the release keeps the backoff.
        let for_table = match outcome {
            Outcome::Failed(failure) => {
                if let Some(failure) = self.charts.note_failure(stack, failure, now.instant) {
                    let diagnostic = Diagnostic {
                        object: Some(action.id.to_string()),
                        remedy: failure.remedy,
                        ..Diagnostic::new(failure.message)
                    };
                    match failure.kind {
                        FailureKind::Invalid | FailureKind::Foreign => {
                            self.agenda.emit(Effect::error(stack, diagnostic))
                        }
                        FailureKind::Obstacle => self.agenda.emit(Effect::Waiting {
                            stack: stack.clone(),
                            diagnostic,
                        }),
                        _ => {}
                    }
                }
                None
            }
            Outcome::Deleted if is_delete => {
                self.note_cleanup(action);
                Some(Outcome::Gone)
            }
            outcome => Some(outcome),
        };
        match for_table {
            Some(outcome) => {
                let created = (!is_delete).then_some(&action.id);
                self.charts.note_success(stack, created, now.instant);
                take_outcome(&mut self.indexer(), action, outcome, None);
            }
            None => self.table.end_request(&action.id, self.agenda),
        }
        self.agenda.touch_stack(stack);
    }

    /// A delete that makes room for the next run shows when that is created, as `recreated`.
    fn note_cleanup(&mut self, action: &Action) {
        let has_ended = self
            .record
            .releases
            .get(&action.stack)
            .is_some_and(|progress| {
                progress.has_finished(&action.id) || progress.failure().is_some()
            });
        if !has_ended {
            return;
        }
        let change = Change {
            time: self.agenda.now().wall,
            action: ChangeKind::Pruned,
            stack: action.stack.clone(),
            object: Some(action.id.to_string()),
            by: None,
            detail: Some("the hook has ended, and its delete policy says so".into()),
        };
        self.agenda.emit(Effect::Changed {
            change,
            subject: None,
        });
    }
}
