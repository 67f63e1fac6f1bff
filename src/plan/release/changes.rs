//! Makes the changes that `renders` and `hooks` return, and hands out the requests for hooks.

use super::renders::{self, Enforcement, RenderState};
use super::step::Step;
use super::{Advance, hooks, phases, status};
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::action::{Action, Outcome, Work};
use crate::plan::agenda::{Need, Subject};
use crate::plan::effect::Effect;
use crate::plan::error::CommandError;
use crate::plan::live::Live;
use crate::plan::planner::Planner;
use crate::plan::rollout::Gate;
use crate::plan::table::take_outcome;
use crate::stack::{Content, Reading, StackName};

/// Renders.
impl Planner {
    pub(in crate::plan) fn note_chart_reading(&mut self, name: &StackName, reading: &Reading) {
        match reading {
            Reading::Read(content) => {
                let answers = content.release.as_ref().and_then(|release| release.order);
                self.charts.note_reading(name, answers);
            }
            Reading::Unrendered(_) => self.charts.note_reading(name, None),
            Reading::Failed(_) | Reading::Pending { .. } => {}
        }
    }

    /// `helm.crds` changes no object, so nothing else would have the chart's CRDs judged again.
    pub(in crate::plan) fn follow_crd_policy(&mut self, name: &StackName, reading: &Reading) {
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

    /// Call it after whatever may make a stack a chart or end that, which changes what its hooks are.
    pub(in crate::plan) fn follow_format(&mut self, name: &StackName, was_chart: bool) {
        let may_have_hooks = self.record.releases.get(name).is_some()
            || self.table.tally(name).objects > 0
            || self.pruner.orphans().next().is_some();
        if phases::is_chart(&self.view(), name) != was_chart && may_have_hooks {
            self.agenda.touch(Subject::Everything);
        }
    }

    /// Orders a render if one is due. Returns the gate at which the stack waits for it.
    pub(in crate::plan) fn follow_render(&mut self, name: &StackName) -> Option<Gate> {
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
                self.charts
                    .order(name, order, recorded_next, &mut self.agenda);
                if order.has_crds {
                    self.window_passes.pass_on_to_next_render(name);
                }
                Gate::Checking
            }
        };
        self.view().lost_cover(name).is_none().then_some(gate)
    }

    /// Has the stack's program run again. For a chart that is an upgrade.
    pub fn render_again(&mut self, name: &StackName) -> Result<(), CommandError> {
        let view = self.view();
        if self.desired.stack(name).is_none() {
            return Err(view.no_such_stack(name));
        }
        let is_chart = phases::is_chart(&view, name);
        self.charts.render_again(name, is_chart, &mut self.agenda);
        Ok(())
    }
}

/// Releases.
impl Planner {
    /// Once the stack's files are enforced, begins their release if they need one.
    pub(in crate::plan) fn follow_release(&mut self, name: &StackName) {
        match renders::enforcement(&self.view(), name) {
            None => {}
            Some(Enforcement::NoLongerAChart) => {
                self.charts.remove(name);
                self.follow_format(name, true);
            }
            Some(Enforcement::Output {
                enforced,
                begins,
                is_news,
            }) => {
                if let Some(progress) = begins {
                    self.record.releases.begin(name, *progress);
                    self.charts.note_begun(name);
                }
                self.charts.enforce(name, enforced);
                if is_news {
                    self.agenda.wake(&Need::Progress(name.clone()));
                }
            }
        }
    }

    /// Takes the release as far as it goes with no request. The stack's tally must be up to date.
    pub(in crate::plan) fn advance_release(&mut self, name: &StackName) {
        while !self.agenda.may_change_tally(name) {
            match hooks::next_step(&self.view(), name) {
                Step::Done => return,
                Step::Advance(advance) => self.record_advance(name, advance),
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

    fn record_advance(&mut self, name: &StackName, advance: Advance) {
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
                    self.kinds.definition_changed(hook, false, &mut self.agenda);
                }
            }
            Advance::Enter(_) => {
                self.agenda.wake(&Need::Progress(name.clone()));
                self.agenda.touch(Subject::Removals);
            }
            Advance::Announced(hook) => self.charts.set_announced(name, Some(hook)),
            Advance::Started(_) => self.charts.set_announced(name, None),
            Advance::Interrupted(_) | Advance::Retry(_) => {}
        }
        self.record.releases.advance(name, advance);
    }

    pub(in crate::plan) fn note_hook_deleted(&mut self, id: &ObjectId, last: &Live) {
        if last.is_hook
            && self.conditions.may_write()
            && let Some(advance) = hooks::after_deletion(&self.view(), id, last)
        {
            self.record_advance(&last.stack, advance);
            self.agenda.touch_stack(&last.stack);
        }
    }

    pub(in crate::plan) fn forget_uninstalled(&mut self) {
        for name in renders::uninstalled(&self.view()) {
            self.record.releases.forget(&name);
        }
    }
}

/// Requests.
impl Planner {
    pub(in crate::plan) fn next_hook_request(&mut self, name: &StackName) -> Option<Action> {
        let Step::Request(action) = hooks::next_step(&self.view(), name) else {
            return None;
        };
        self.table.get_mut(&action.id)?.start_request();
        self.charts.request_started(&action.id);
        Some(*action)
    }

    /// The table hears of neither a prune nor a failure, since the release keeps the backoff.
    pub(in crate::plan) fn finish_hook_request(&mut self, action: &Action, outcome: Outcome) {
        let (stack, now) = (&action.stack, self.agenda.now().instant);
        let is_delete = matches!(action.work, Work::Delete { .. });
        let effect = match outcome {
            Outcome::Failed(failure) => {
                self.table.end_request(&action.id, &mut self.agenda);
                let news = self.charts.note_failure(stack, failure, now);
                news.and_then(|failure| status::refused_request(action, failure))
            }
            Outcome::Deleted if is_delete => {
                self.charts.note_success(stack, None, now);
                take_outcome(&mut self.indexer(), action, Outcome::Gone, None);
                status::cleanup(&self.view(), action)
            }
            outcome => {
                if matches!(outcome, Outcome::Written(..)) {
                    self.charts.set_announced(stack, None);
                }
                let created = (!is_delete).then_some(&action.id);
                self.charts.note_success(stack, created, now);
                take_outcome(&mut self.indexer(), action, outcome, None);
                None
            }
        };
        if let Some(effect) = effect {
            self.agenda.emit(effect);
        }
        self.agenda.touch_stack(stack);
    }
}
