//! Makes the changes that verdicts call for: watches, the replacement of stuck pods, and automatic rollbacks.

use super::detail::cron_job_of;
use super::verdict::{health_clock, stack_health, stuck_pods, worst_pod};
use super::{Detail, LogTail, PodEvent, runs_pods};
use crate::object::ObjectId;
use crate::plan::agenda::Subject;
use crate::plan::conditions::Access;
use crate::plan::effect::{Collection, Effect};
use crate::plan::hashes::ObjectKey;
use crate::plan::planner::Planner;
use crate::plan::rollout::status::first_problem;
use crate::plan::table::Entry;
use crate::stack::StackName;
use crate::status::{Change, ChangeKind};

impl Planner {
    pub(in crate::plan) fn take_pod_event(&mut self, event: PodEvent) {
        if matches!(event, PodEvent::Listed(_) | PodEvent::Unlisted(_)) {
            self.agenda.touch(Subject::Everything);
        }
        let is_ours = |id: &ObjectId| self.table.get(id).and_then(Entry::live).is_some();
        let changes = self
            .pods
            .take_event(event, self.agenda.now().instant, is_ours);
        let cron_jobs = changes.workloads.iter().filter_map(cron_job_of);
        for workload in changes.workloads.iter().cloned().chain(cron_jobs) {
            if let Some(wanted) = self.table.wanted(&workload) {
                self.agenda.touch_object(&workload);
                // Its clock can start or stop with no change of any object's readiness.
                self.agenda.touch_stack(&wanted.stack);
            }
        }
        if let Some(pod) = &changes.crashed {
            self.note_crash(pod);
        }
    }

    /// Asks for what the object's health depends on, and clears what keeps it from turning healthy.
    pub(in crate::plan) fn tend_health(&mut self, id: &ObjectId) {
        let Some(entry) = self.table.get(id) else {
            return;
        };
        let detail = entry.live().and_then(|live| live.detail.as_deref());
        let needed = match detail {
            Some(Detail::UnusedClaim { .. }) => Collection::StorageClasses,
            _ if runs_pods(id.kind()) || id.kind().pair() == ("batch", "CronJob") => {
                Collection::Pods
            }
            _ => return,
        };
        if entry.live().is_none() {
            self.pods.forget(id);
            self.crashes.forget(id);
        }
        let is_judged = entry.wanted().is_some()
            && self.conditions.access() != Access::None
            && !self.conditions.options().preview;
        if is_judged {
            self.conditions.follow(needed, &mut self.agenda);
            self.replace_stuck_pods(id);
            if let Some(pod) = worst_pod(&self.view(), id).map(|pod| pod.report().id.clone()) {
                self.ask_for_last_lines(id, &pod);
            }
        }
    }

    fn ask_for_last_lines(&mut self, workload: &ObjectId, pod: &ObjectId) -> Option<()> {
        let query = self.crashes.query(workload, self.pods.get(pod)?.report())?;
        self.agenda.emit(Effect::ReadLog(query));
        Some(())
    }

    pub(in crate::plan) fn take_log_tail(&mut self, tail: LogTail) -> Option<()> {
        let stack = self.table.wanted(&tail.query.workload)?.stack.clone();
        // It is not known which values of a decrypted object are the secret ones, so they cannot be masked.
        let is_decrypted = |id: &ObjectId| self.record.decrypted.contains(&ObjectKey::of(id));
        if tail
            .used
            .iter()
            .chain([&tail.query.workload])
            .any(is_decrypted)
        {
            return None;
        }
        self.crashes.keep(tail);
        self.keep_last_lines(&stack)
    }

    /// Gives a rollback the last lines of the crash that it was for. Either may come first.
    fn keep_last_lines(&mut self, stack: &StackName) -> Option<()> {
        let rollout = self.rollouts.get_mut(stack)?;
        let lines = self.crashes.told_of(&rollout.rollback()?.story)?;
        rollout.keep_last_lines(lines, &mut self.agenda);
        Some(())
    }

    fn replace_stuck_pods(&mut self, id: &ObjectId) -> Option<()> {
        let entry = self.table.get(id)?;
        let wanted = entry.wanted()?;
        let stuck = stuck_pods(&self.view(), id, entry, wanted)?;
        let now = self.agenda.now();
        for pod in stuck.pods {
            let Some(again_at) = self
                .pods
                .begin_replacement(&pod, &stuck.revision, now.instant)
            else {
                continue;
            };
            let change = Change {
                time: now.wall,
                action: ChangeKind::Recreated,
                stack: wanted.stack.clone(),
                object: Some(pod.to_string()),
                by: None,
                detail: Some("it was stuck on another revision of its StatefulSet".into()),
            };
            let uid = self.pods.get(&pod)?.report().uid.clone();
            self.agenda.emit(Effect::DeletePod { pod, uid, change });
            self.agenda.touch_at(again_at, Subject::Object(id.clone()));
        }
        Some(())
    }

    fn note_crash(&mut self, id: &ObjectId) -> Option<()> {
        let pod = self.pods.get(id)?;
        // A Job may retry, and is healthy only once it has succeeded.
        let workload = Some(&pod.report().workload).filter(|it| !it.kind().is_job())?;
        let wanted = self.table.wanted(workload)?;
        if let Some(time) = pod.recovers_at(self.agenda.now().instant) {
            self.agenda
                .touch_at(time, Subject::Object(workload.clone()));
        }
        let story = format!(
            "{workload}: {}",
            pod.describe_trouble(wanted.object.sensitive)?
        );
        let clock = health_clock(&self.view(), &wanted.stack);
        let rollout = self.rollouts.get_mut(&wanted.stack)?;
        rollout.note_crash(story, clock, &mut self.agenda);
        self.ask_for_last_lines(&workload.clone(), id)
    }

    pub(in crate::plan) fn review_health(&mut self, name: &StackName) {
        let clock = health_clock(&self.view(), name);
        let health = stack_health(&self.view(), name);
        let Some(rollout) = self.rollouts.get_mut(name) else {
            return;
        };
        let Some(failed) = rollout.review_health(health, clock, &mut self.agenda) else {
            return;
        };
        let cause = first_problem(&self.view(), name);
        if let Some(rollout) = self.rollouts.get_mut(name) {
            rollout.roll_back_unhealthy(failed, cause, &mut self.agenda);
        }
        self.keep_last_lines(name);
    }
}
