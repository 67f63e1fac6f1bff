//! The next step of a chart's release. As in Helm, hooks run one at a time, and each phase ends by cleaning up.

use std::time::Duration;

use super::charts::Enforced;
use super::phases::{enforced, is_early, is_hook, progress_of};
use super::renders::{beginning, is_applied_and_ready};
use super::step::{Step, Wait};
use super::{Advance, HookFailure, Phase, ReleaseProgress, Standing};
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Mode, ObjectId};
use crate::plan::action::{Action, FailureKind, Purpose, Work};
use crate::plan::agenda::Need;
use crate::plan::health::Health;
use crate::plan::health::verdict::{UNSEEN_END, pod_trouble, remedy};
use crate::plan::live::{KindState, Live};
use crate::plan::objects::winner::wanted;
use crate::plan::objects::write::{is_deletable, write};
use crate::plan::table::{Claim, Entry, Progress, Wanted};
use crate::plan::view::View;
use crate::stack::{Hook, HookEvent, Release, StackName};

/// A Job's end is known to the second, and is seen a moment later.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// One hook in one phase.
struct Run<'a> {
    id: ObjectId,
    hook: &'a Hook,
    event: HookEvent,
    live: Option<&'a Live>,
}

/// Where a hook stands in the present attempt of its release.
enum HookState<'a> {
    /// A user's annotation, a `.skip` or another stack keeps us from writing it.
    NotOurs,
    /// Its kind is not watched, so nothing is known of its object.
    Unknown(Box<Wait>),
    /// It has yet to be created.
    Due,
    /// The object of an earlier run has its name.
    Leftover(&'a Live),
    /// It runs and will delete itself, and the record does not say so.
    RunningUnrecorded,
    Running,
    Succeeded,
    Failed(&'a str),
    /// It was started and is gone, and nobody saw how it ended. That is no success.
    Vanished,
}

impl Run<'_> {
    /// A wait whose message is, for example, "the pre-install hook" followed by `what`.
    fn wait(&self, standing: Standing, what: &str) -> Wait {
        let message = format!("the {} hook {what}", self.event.name());
        let problem = Diagnostic {
            object: Some(self.id.to_string()),
            ..Diagnostic::new(message).at(&self.hook.object.origin)
        };
        Wait {
            problem: Some(problem),
            hook: Some(self.id.clone()),
            ..Wait::new(standing).behind(Need::Live(self.id.clone()))
        }
    }

    fn with_pod_trouble(&self, what: &str, view: &View) -> String {
        let is_sensitive = self.hook.object.sensitive;
        match self
            .live
            .and_then(|live| pod_trouble(view, &self.id, live, is_sensitive))
        {
            Some(pod) => format!("{what}; {pod}"),
            None => what.into(),
        }
    }

    fn failure(&self, why: &str, view: &View) -> Advance {
        Advance::Failed(HookFailure {
            hook: self.id.clone(),
            content: self.hook.object.checksum,
            why: self.with_pod_trouble(why, view),
            seen: view.agenda.now().wall,
            was_gone: self.live.is_none(),
        })
    }
}

/// A release that has begun.
struct Runner<'a> {
    view: &'a View<'a>,
    name: &'a StackName,
    release: &'a Release,
    progress: &'a ReleaseProgress,
}

fn runner<'a>(view: &'a View<'a>, name: &'a StackName) -> Option<Runner<'a>> {
    let enforced = enforced(view, name)?;
    let progress = progress_of(view, name, enforced)?;
    Some(Runner {
        view,
        name,
        release: &enforced.release,
        progress,
    })
}

pub fn next_step(view: &View, name: &StackName) -> Step {
    let Some(enforced) = enforced(view, name) else {
        return Step::Done;
    };
    let Some(runner) = runner(view, name) else {
        return wait_for_early_objects(view, enforced)
            .unwrap_or(Wait::new(Standing::Blocked))
            .into();
    };
    let step = match runner.progress.phase() {
        Phase::Done => return Step::Done,
        Phase::Objects => runner.await_objects(enforced),
        phase => runner.run_hooks(phase, enforced),
    };
    match step {
        // Only the leader moves a release on.
        Step::Advance(_) | Step::AwaitHealth | Step::Request(_) if !view.conditions.may_write() => {
            Wait::new(Standing::Blocked).into()
        }
        step => step,
    }
}

fn wait_for_early_objects(view: &View, enforced: &Enforced) -> Option<Wait> {
    let early = enforced
        .revision
        .objects
        .iter()
        .filter(|object| is_early(&enforced.release, object));
    let id = early
        .map(|object| view.kinds.identify(object))
        .find(|id| !is_applied_and_ready(view, id))?;
    let health = view
        .table
        .get(&id)
        .and_then(Entry::live)
        .and_then(|live| live.health.as_ref());
    let is_about_to_be = match view.table.progress_of(&id) {
        Some(Progress::Due) => true,
        Some(Progress::Done) => id.kind().is_crd() && !health.is_some_and(Health::is_final),
        _ => false,
    };
    let standing = if is_about_to_be {
        Standing::Busy
    } else {
        Standing::Blocked
    };
    Some(Wait::new(standing).behind(Need::Object(id)))
}

impl<'a> Runner<'a> {
    /// The hooks of `phase`, in the order in which they run.
    fn runs(&self, phase: Phase) -> Vec<Run<'a>> {
        let run = |hook: &'a Hook| {
            let id = self.view.kinds.identify(&hook.object);
            let live = self.view.table.get(&id).and_then(Entry::live);
            let event = self.progress.event_of(phase, &id, hook, live.is_some())?;
            Some(Run {
                id,
                hook,
                event,
                live,
            })
        };
        self.release.hooks.iter().filter_map(run).collect()
    }

    fn await_objects(&self, enforced: &Enforced) -> Step {
        let post_hooks = self.runs(Phase::PostHooks);
        if post_hooks.is_empty() {
            return Step::Advance(Advance::Enter(Phase::Done));
        }
        let tally = self.view.table.tally(self.name);
        if tally.done < tally.objects {
            return Wait::new(Standing::Blocked).into();
        }
        let go_on = Step::Advance(Advance::Enter(Phase::PostHooks));
        let first = post_hooks
            .iter()
            .find(|run| !self.progress.has_inherited(&run.id));
        let Some(first) = first.filter(|_| self.release.wait && tally.ready < tally.with_health)
        else {
            return go_on;
        };
        let Some(applied_at) = self
            .view
            .charts
            .get(self.name)
            .and_then(|state| state.applied_at())
        else {
            return Step::AwaitHealth;
        };
        let limit = enforced.revision.settings.health_timeout;
        let deadline = applied_at.checked_add(limit);
        if deadline.is_some_and(|deadline| deadline <= self.view.agenda.now().instant) {
            return go_on;
        }
        let limit = humantime::format_duration(limit);
        let what = format!("waits for the other objects to be healthy, for {limit} at most");
        let remedy =
            "if they need the hook to become healthy, set `helm.wait: false` in trueup.yaml";
        Wait {
            wake: deadline,
            ..first
                .wait(Standing::Running, &what)
                .with_remedy(Some(remedy.into()))
        }
        .into()
    }

    fn run_hooks(&self, phase: Phase, enforced: &Enforced) -> Step {
        let runs = self.runs(phase);
        if let Some(unlisted) = runs
            .iter()
            .find(|run| self.view.kinds.state(run.id.kind()).is_pending())
        {
            return Wait::new(Standing::Busy)
                .behind(Need::Kind(unlisted.id.kind().clone()))
                .into();
        }
        let Some(index) = runs
            .iter()
            .position(|run| !self.progress.has_finished(&run.id))
        else {
            let next = if phase == Phase::PreHooks {
                Phase::Objects
            } else {
                Phase::Done
            };
            let cleanup = runs
                .iter()
                .rev()
                .find_map(|run| self.clean_up(run, run.hook.delete.on_success));
            return cleanup.unwrap_or(Step::Advance(Advance::Enter(next)));
        };
        let run = &runs[index];
        if let Some(failure) = self.progress.failure() {
            return self.after_failure(failure, run, &runs[..index]);
        }
        if let Some(wait) = wait_for_early_objects(self.view, enforced) {
            return wait.into();
        }
        match self.run_hook(run) {
            Step::Wait(wait)
                if wait.standing == Standing::Running
                    && self.writes_no_more(phase, &runs, index) =>
            {
                Wait {
                    standing: Standing::Finishing,
                    ..*wait
                }
                .into()
            }
            step => step,
        }
    }

    /// Whether nothing is left to create or delete once the hook at `index` has ended.
    fn writes_no_more(&self, phase: Phase, runs: &[Run], index: usize) -> bool {
        let is_inherited = |run: &Run| self.progress.has_inherited(&run.id);
        phase == Phase::PostHooks
            && runs[index + 1..].iter().all(is_inherited)
            && runs
                .iter()
                .all(|run| !run.hook.delete.on_success || is_inherited(run))
    }

    fn state_of(&self, run: &Run<'a>) -> HookState<'a> {
        if self.is_not_ours_to_write(run) {
            return HookState::NotOurs;
        }
        if let Some(wait) = self.wait_for_kind(run) {
            return HookState::Unknown(Box::new(wait));
        }
        let has_started = self.progress.has_started(&run.id);
        let Some(live) = run.live else {
            return if has_started && !self.view.charts.is_announced(self.name, &run.id) {
                HookState::Vanished
            } else if self.progress.has_inherited(&run.id) {
                HookState::Succeeded
            } else {
                HookState::Due
            };
        };
        match &live.health {
            _ if !self.is_of_this_run(&run.id, live) => HookState::Leftover(live),
            _ if !run.hook.runs_to_an_end() => HookState::Succeeded,
            Some(Health::Ready) => HookState::Succeeded,
            Some(Health::Failed(why)) => HookState::Failed(why),
            _ if run.hook.time_to_live.is_some() && !has_started && !live.deleting => {
                HookState::RunningUnrecorded
            }
            _ => HookState::Running,
        }
    }

    fn run_hook(&self, run: &Run<'a>) -> Step {
        match self.state_of(run) {
            HookState::NotOurs | HookState::Succeeded => {
                Step::Advance(Advance::Finished(run.id.clone()))
            }
            HookState::Unknown(wait) => Step::Wait(wait),
            HookState::Due => self.launch(run),
            HookState::Leftover(live) => self.replace(run, live),
            HookState::RunningUnrecorded => Step::Advance(Advance::Started(run.id.clone())),
            HookState::Running => {
                let what = run.with_pod_trouble("has not finished", self.view);
                run.wait(Standing::Running, &what)
                    .with_remedy(remedy(self.view, &run.id))
                    .into()
            }
            HookState::Failed(why) => Step::Advance(run.failure(why, self.view)),
            HookState::Vanished => Step::Advance(run.failure(UNSEEN_END, self.view)),
        }
    }

    /// Creates the hook. A Job that deletes itself can come and go while the daemon is down, so the record
    /// has its start first. The start is taken back while the Job cannot be created.
    fn launch(&self, run: &Run) -> Step {
        let has_started = self.progress.has_started(&run.id);
        match self.create(run) {
            Step::Request(_) if run.hook.time_to_live.is_some() && !has_started => {
                Step::Advance(Advance::Announced(run.id.clone()))
            }
            Step::Wait(wait)
                if has_started && (wait.standing != Standing::Busy || wait.wake.is_some()) =>
            {
                Step::Advance(Advance::Interrupted(run.id.clone()))
            }
            step => step,
        }
    }

    /// Whether an annotation or a `.skip` leaves the hook alone, or another stack declares it as an ordinary object.
    fn is_not_ours_to_write(&self, run: &Run) -> bool {
        let object = &run.hook.object;
        let is_of_another = self.view.table.wanted(&run.id).is_some_and(|wanted| {
            wanted.stack != *self.name && !is_hook(self.view, &wanted.stack, &wanted.object)
        });
        let is_marked = match run.live {
            Some(live) => live.mode == Mode::Ignore || object.annotations.mode != Mode::Enforce,
            None => object.annotations.mode == Mode::Ignore,
        };
        is_of_another || is_marked || self.view.desired.is_frozen(&object.origin.source)
    }

    fn wait_for_kind(&self, run: &Run) -> Option<Wait> {
        let kind = run.id.kind();
        let wait = match self.view.kinds.state(kind) {
            KindState::Watching => return None,
            KindState::Unknown | KindState::Listing => Wait::new(Standing::Busy),
            KindState::Unavailable(why) => run.wait(Standing::Blocked, &format!("waits: {why}")),
            KindState::Missing { .. } => {
                let api_version = kind.api_version(&run.hook.object.version);
                let what = format!("waits: the cluster has no {} in {api_version}", kind.kind());
                run.wait(Standing::Blocked, &what)
                    .with_remedy(Some("install its CRD".into()))
            }
        };
        Some(wait.behind(Need::Kind(kind.clone())))
    }

    /// The `trueup/checksum` of every hook in this run. It leaves out the content, which may be random.
    fn checksum(&self) -> Checksum {
        self.view.record.keyed(&self.progress.run())
    }

    fn is_of_this_run(&self, id: &ObjectId, live: &Live) -> bool {
        live.checksum == self.checksum().short() || self.progress.has_inherited(id)
    }

    /// Deletes what is left of another run, or applies over it where it may not be deleted.
    fn replace(&self, run: &Run, live: &Live) -> Step {
        let policy = run.hook.delete;
        let is_spent = run.hook.runs_to_an_end()
            && (policy.on_success || matches!(live.health, Some(Health::Failed(_))));
        if self.is_leaving(&run.id) {
            return self.await_deletion(run).into();
        }
        if (policy.before_creation || is_spent)
            && is_deletable(&run.id, &run.hook.object, Some(live))
        {
            return self.delete(run, live);
        }
        self.launch(run)
    }

    fn is_leaving(&self, id: &ObjectId) -> bool {
        self.view.table.get(id).is_some_and(Entry::is_leaving)
    }

    fn await_deletion(&self, run: &Run) -> Wait {
        if run.live.is_some_and(|live| live.deleting) {
            run.wait(
                Standing::Running,
                "waits for the object of its last run to be deleted",
            )
        } else {
            Wait::new(Standing::Busy).behind(Need::Live(run.id.clone()))
        }
    }

    /// The delete that a policy asks for, or the wait for the watch to show it.
    fn clean_up(&self, run: &Run, by_policy: bool) -> Option<Step> {
        let live = run
            .live
            .filter(|live| by_policy && live.is_hook && !live.deleting)?;
        let stays = self.progress.has_inherited(&run.id)
            || self.is_not_ours_to_write(run)
            || !is_deletable(&run.id, &run.hook.object, Some(live));
        if stays {
            return None;
        }
        Some(if self.is_leaving(&run.id) {
            self.await_deletion(run).into()
        } else {
            self.delete(run, live)
        })
    }

    /// Cleans up after a failed hook, and then waits for a reason to run it again.
    /// `earlier` are the hooks of this phase that finished.
    fn after_failure(&self, failure: &HookFailure, run: &Run, earlier: &[Run]) -> Step {
        let policy = run.hook.delete;
        let cleanup = self.clean_up(run, policy.on_failure).or_else(|| {
            earlier
                .iter()
                .find_map(|run| self.clean_up(run, run.hook.delete.on_success))
        });
        if let Some(cleanup) = cleanup {
            return cleanup;
        }
        let is_edited = failure.hook != run.id || failure.content != run.hook.object.checksum;
        // Neither its policy nor its time to live is a person's wish to run it again.
        let has_expired = run.hook.time_to_live.is_some_and(|time| {
            failure.seen.after(time) <= self.view.agenda.now().wall.after(CLOCK_SLACK)
        });
        let went_by_itself = failure.was_gone
            || has_expired
            || (policy.on_failure && !self.progress.has_inherited(&run.id));
        if is_edited || (run.live.is_none() && !went_by_itself) {
            let is_needed_again =
                |run: &&Run| run.hook.delete.on_success && !run.hook.runs_to_an_end();
            let cleaned_up = earlier
                .iter()
                .filter(is_needed_again)
                .map(|run| run.id.clone());
            return Step::Advance(Advance::Retry(cleaned_up.collect()));
        }
        let remedy = if run.live.is_some() && !went_by_itself {
            let (kind, name) = (run.id.kind().kind().to_lowercase(), run.id.name());
            let namespace = run.id.namespace().unwrap_or_default();
            format!(
                "fix the chart or its values, or run the hook again with `kubectl -n {namespace} delete {kind}/{name}`"
            )
        } else {
            format!(
                "fix the chart or its values, or try again with `trueup sync --render {}`",
                self.name
            )
        };
        run.wait(Standing::Failed, &format!("failed: {}", failure.why))
            .with_remedy(Some(remedy))
            .into()
    }

    fn create(&self, run: &Run) -> Step {
        let (view, object) = (self.view, &run.hook.object);
        let now = view.agenda.now().instant;
        if view.conditions.awaits_admission(&run.id) {
            return run
                .wait(Standing::Blocked, "waits until the SCCs are enforced")
                .into();
        }
        if let Some(end) = view
            .charts
            .get(self.name)
            .and_then(|state| state.creations_resume_at(&run.id, now))
        {
            return run
                .wait(
                    Standing::Blocked,
                    "keeps being deleted or changed, so it is created more slowly",
                )
                .until(end)
                .into();
        }
        let wanted = Wanted {
            config: None,
            ..wanted(view, &run.id, &Claim::proposed(self.name, object))
        };
        let entry = view.table.get(&run.id);
        let mut action =
            entry.and_then(|entry| write(view, &run.id, entry, &wanted, Purpose::Apply));
        if let Some(Action {
            work: Work::Write(write),
            ..
        }) = &mut action
        {
            let policy = run.hook.delete;
            write.checksum = self.checksum();
            // With neither policy Helm applies over the last run's Job, which then runs only if it has changed.
            let is_replaced = policy.before_creation || policy.on_success;
            let stamp = if is_replaced {
                write.checksum
            } else {
                view.record.keyed(&Checksum::default())
            };
            write.hook_stamp = Some(Box::new(stamp));
            write.may_recreate = is_deletable(&run.id, object, run.live);
        }
        self.request(run, action)
    }

    fn delete(&self, run: &Run, live: &Live) -> Step {
        let action = self
            .view
            .kinds
            .resource(run.id.kind())
            .map(|resource| Action {
                id: run.id.clone(),
                stack: self.name.clone(),
                resource: resource.clone(),
                work: Work::Delete {
                    uid: live.uid.clone(),
                },
            });
        self.request(run, action)
    }

    /// Lets the request go ahead, or says what stands in its way.
    fn request(&self, run: &Run, action: Option<Action>) -> Step {
        let view = self.view;
        let kind = run.id.kind();
        let busy = Wait::new(Standing::Busy);
        if view.conditions.is_paused(self.name) {
            return Wait::new(Standing::Blocked).into();
        }
        let Some(action) = action else {
            return self.wait_for_kind(run).unwrap_or(busy).into();
        };
        if view.table.get(&run.id).is_some_and(Entry::is_in_flight) {
            return busy.behind(Need::Live(run.id.clone())).into();
        }
        let retry = view.charts.get(self.name).and_then(|state| state.retry());
        if let Some(retry) = retry.filter(|retry| retry.at > view.agenda.now().instant) {
            let failure = &retry.failure;
            let verb = if matches!(action.work, Work::Write(_)) {
                "created"
            } else {
                "deleted"
            };
            let refused = |standing| {
                let what = format!("cannot be {verb}: {}", failure.message);
                run.wait(standing, &what)
                    .with_remedy(failure.remedy.clone())
            };
            let wait = match failure.kind {
                FailureKind::Left => return Step::Advance(Advance::Finished(run.id.clone())),
                FailureKind::Invalid | FailureKind::Foreign => refused(Standing::Failed),
                FailureKind::Obstacle => refused(Standing::Blocked),
                _ => busy,
            };
            return wait.until(retry.at).into();
        }
        if !view.kinds.is_recorded(kind) {
            return busy.behind(Need::Kind(kind.clone())).into();
        }
        if !view.charts.is_stored(self.name, self.progress) {
            return busy.into();
        }
        Step::Request(Box::new(action))
    }
}

/// How a hook ended, for one whose deletion comes before we have looked at it, as with a short time to live.
pub fn after_deletion(view: &View, id: &ObjectId, last: &Live) -> Option<Advance> {
    let runner = runner(view, &last.stack).filter(|runner| runner.progress.failure().is_none())?;
    let runs = runner.runs(runner.progress.phase());
    let run = runs
        .iter()
        .find(|run| !runner.progress.has_finished(&run.id))?;
    if run.id != *id || !run.hook.runs_to_an_end() || !runner.is_of_this_run(id, last) {
        return None;
    }
    Some(match &last.health {
        Some(Health::Ready) => Advance::Finished(id.clone()),
        Some(Health::Failed(why)) => run.failure(why, view),
        _ => Advance::Interrupted(id.clone()),
    })
}

/// The hooks that this output's release has yet to create, in order, whether or not it has begun.
pub fn still_to_create(view: &View, name: &StackName, release: &Release) -> Vec<ObjectId> {
    let progress = match view.record.releases.last_of(name, &release.chart) {
        Some(last) if last.is_of(release) => last.clone(),
        _ => beginning(view, name, release),
    };
    let runner = Runner {
        view,
        name,
        release,
        progress: &progress,
    };
    let mut ids = Vec::new();
    for phase in [Phase::PreHooks, Phase::PostHooks]
        .into_iter()
        .filter(|phase| *phase >= progress.phase())
    {
        for run in runner.runs(phase) {
            let is_made = progress.has_finished(&run.id)
                || run
                    .live
                    .is_some_and(|live| runner.is_of_this_run(&run.id, live));
            let is_past = progress.has_inherited(&run.id) || (phase == progress.phase() && is_made);
            if !is_past && !runner.is_not_ours_to_write(&run) && !ids.contains(&run.id) {
                ids.push(run.id);
            }
        }
    }
    ids
}

/// Whether a hook waits for something that may pass by itself, such as a webhook that is down.
pub fn has_obstacle(view: &View, name: &StackName) -> bool {
    matches!(next_step(view, name), Step::Wait(wait) if wait.standing == Standing::Blocked && wait.problem.is_some())
}
