//! Which revision of one stack is accepted, and which is enforced.

use std::collections::HashSet;
use std::sync::Arc;

use super::Gate;
use super::dry_run::{DryRun, DryRunState};
use super::history::History;
use super::probation::{HealthClock, Probation, StackHealth, Verdict};
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, Object};
use crate::plan::agenda::{Agenda, Need, Subject};
use crate::plan::desired::Declaration;
use crate::plan::desired::references::References;
use crate::plan::effect::Effect;
use crate::plan::error::CommandError;
use crate::plan::memory::Rollback;
use crate::stack::{Revision, StackName};
use crate::status::{Change, ChangeKind, LastLines};

pub struct Rollout {
    name: StackName,
    history: History,
    loading: Loading,
    /// The last revision that passed its gates.
    accepted: Option<Arc<Revision>>,
    provenance: Provenance,
    enforced: Option<Arc<Revision>>,
    /// The number of `enforced`, or of the revision that a rollback asked for and the store no longer has.
    number: Option<u32>,
    gate: Gate,
    dry_run: Option<Box<DryRun>>,
    /// The probation of the enforced revision, unless that is proven.
    probation: Option<Box<Probation>>,
    /// The last revision that counts as healthy only because an edit ended its probation early.
    unproven: Option<u32>,
}

/// What the store is being asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loading {
    /// What an earlier run accepted is still to be asked for.
    NotBegun,
    Head(u32),
    Rollback(u32),
    Nothing,
}

/// Where the accepted revision came from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Provenance {
    Files,
    /// The store, which a power cut may have left one revision behind the cluster.
    Store,
    /// The store, and there are newer files. It is enforced only if those are held up, since it could
    /// create what they no longer want.
    Fallback,
}

/// A revision has failed its probation.
pub struct FailedProbation {
    fault: Fault,
    last_good: u32,
    /// The digest of the failed revision. Newer files may be waiting at a gate, and they have not failed.
    digest: Checksum,
}

enum Fault {
    Crashed(String),
    NeverHealthy,
    Lapsed,
}

/// What is known.
impl Rollout {
    pub(super) fn new(name: StackName, history: History) -> Self {
        Self {
            name,
            history,
            loading: Loading::NotBegun,
            accepted: None,
            provenance: Provenance::Files,
            enforced: None,
            number: None,
            gate: Gate::Open,
            dry_run: None,
            probation: None,
            unproven: None,
        }
    }

    pub(super) fn history(&self) -> &History {
        &self.history
    }

    pub(super) fn into_history(self) -> History {
        self.history
    }

    pub fn enforced(&self) -> Option<&Arc<Revision>> {
        let on_trial = self.dry_run().and_then(DryRun::trial_revision);
        on_trial.or(self.enforced.as_ref())
    }

    /// The permits of an edit are enforced, while the rest of it waits for its dry run.
    pub fn is_trying_permits(&self) -> bool {
        self.dry_run().and_then(DryRun::trial_revision).is_some()
    }

    /// The files' last good reading, which after a restart may be the stored one.
    pub fn latest<'a>(&'a self, declared: &'a Declaration) -> Option<&'a Arc<Revision>> {
        declared.files.as_ref().or(self.accepted.as_ref())
    }

    /// The number of the enforced revision; the status shows 0 for none.
    pub fn number(&self) -> u32 {
        self.number.unwrap_or(0)
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub fn rollback(&self) -> Option<&Rollback> {
        self.history.rollback()
    }

    /// The newest revision, while an earlier one is enforced in its place.
    pub fn rolled_back_from(&self) -> Option<u32> {
        self.rollback()?;
        Some(self.history.head()?.number)
    }

    pub fn dry_run(&self) -> Option<&DryRun> {
        self.dry_run.as_deref()
    }

    pub fn dry_run_mut(&mut self) -> Option<&mut DryRun> {
        self.dry_run.as_deref_mut()
    }

    pub fn has_accepted(&self, digest: Checksum) -> bool {
        self.accepted
            .as_ref()
            .is_some_and(|accepted| accepted.digest() == digest)
    }

    pub fn is_loading(&self) -> bool {
        matches!(self.loading, Loading::Head(_) | Loading::Rollback(_))
    }

    /// The cluster may be ahead of what is enforced, so that only repairs what it is known to have applied.
    pub fn may_be_stale(&self) -> bool {
        self.provenance != Provenance::Files && !self.is_trying_permits()
    }
}

/// Loading stored revisions.
impl Rollout {
    /// The stack was pruned to the end, so its last revision is history and no fallback.
    pub(super) fn start_afresh(&mut self) {
        self.loading = Loading::Nothing;
    }

    /// Asks the store for what an earlier run accepted, then for the target of a rollback.
    pub fn load_what_is_missing(&mut self, declared: &Declaration, agenda: &mut Agenda) {
        if self.loading == Loading::NotBegun {
            self.loading = Loading::Nothing;
            if let Some(head) = self.history.head() {
                match declared
                    .files
                    .as_ref()
                    .filter(|files| files.digest() == head.digest)
                {
                    Some(files) => self.restore(head.number, files.clone(), declared),
                    None => self.load(Loading::Head, head.number, agenda),
                }
            }
        }
        if self.loading == Loading::Nothing
            && let Some(target) = self.rollback().map(|rollback| rollback.to)
            && self.number != Some(target)
        {
            self.load(Loading::Rollback, target, agenda);
        }
    }

    /// `revision` is `None` if the store no longer has it.
    pub fn loaded(
        &mut self,
        number: u32,
        revision: Option<Revision>,
        declared: &Declaration,
        agenda: &mut Agenda,
    ) {
        if self.loading == Loading::Head(number) {
            if let Some(revision) = revision {
                self.restore(number, Arc::new(revision), declared);
            }
        } else if self.loading == Loading::Rollback(number) {
            self.go_back_to(number, revision, declared, agenda);
        } else {
            return;
        }
        self.loading = Loading::Nothing;
        agenda.touch_stack(&self.name);
    }

    fn load(&mut self, purpose: fn(u32) -> Loading, number: u32, agenda: &mut Agenda) {
        self.loading = purpose(number);
        agenda.emit(Effect::Load {
            stack: self.name.clone(),
            number,
        });
    }

    fn restore(&mut self, number: u32, revision: Arc<Revision>, declared: &Declaration) {
        self.provenance = match declared.current() {
            None => Provenance::Store,
            Some(files) if files.digest() == revision.digest() => Provenance::Files,
            Some(_) => Provenance::Fallback,
        };
        if self.rollback().is_none() && self.provenance != Provenance::Fallback {
            self.number = Some(number);
            self.enforced = Some(revision.clone());
        }
        self.accepted = Some(revision);
    }
}

/// Going forward.
impl Rollout {
    /// Where the dry run of the revision with this digest stands.
    pub fn follow_dry_run(&mut self, digest: Checksum, agenda: &mut Agenda) -> DryRunState {
        match &mut self.dry_run {
            Some(dry_run) if dry_run.digest() == digest => dry_run.advance(&self.name, agenda),
            _ => {
                self.dry_run = None;
                DryRunState::Due
            }
        }
    }

    /// Call it when [`Self::follow_dry_run`] has said that one is due.
    pub fn start_dry_run(&mut self, digest: Checksum, objects: Vec<Arc<Object>>) -> Gate {
        let dry_run = self
            .dry_run
            .get_or_insert_with(|| Box::new(DryRun::new(digest)));
        dry_run.start_round(objects)
    }

    /// The files have passed every gate.
    pub fn accept(&mut self, files: &Arc<Revision>, agenda: &mut Agenda) {
        self.dry_run = None;
        self.trust_enforced(agenda);
        if self
            .enforced
            .as_ref()
            .is_some_and(|enforced| Arc::ptr_eq(enforced, files))
        {
            return;
        }
        if !self.has_accepted(files.digest()) {
            // Otherwise a bad edit soon after a good one would undo both.
            if let Some(number) = self.history.promising_head() {
                self.record_head_healthy(number, agenda);
                self.unproven = Some(number);
            }
            let number = self.history.add(files.digest(), agenda);
            self.probation = None;
            agenda.emit(Effect::Store {
                stack: self.name.clone(),
                number,
                revision: files.clone(),
                previous: self.accepted.clone(),
            });
        }
        self.history.end_rollback(agenda);
        self.number = self.history.head().map(|head| head.number);
        self.accepted = Some(files.clone());
        self.enforced = Some(files.clone());
    }

    /// Enforces the files for a preview, which passes every gate and stores nothing.
    pub fn enforce_unchecked(&mut self, files: Option<Arc<Revision>>) {
        self.enforced = files;
    }

    pub fn enforce_nothing(&mut self) {
        self.enforced = None;
    }

    pub fn set_gate(&mut self, gate: Gate, agenda: &mut Agenda) {
        if gate != Gate::Checking && self.is_trying_permits() {
            self.dry_run = None;
        }
        if self.provenance == Provenance::Fallback && gate != Gate::Checking {
            self.fall_back();
        }
        if self.gate == gate {
            return;
        }
        agenda.touch(Subject::Removals);
        // A rollback passes over waves; no other gate concerns single objects.
        if self.gate == Gate::RolledBack || gate == Gate::RolledBack {
            agenda.wake(&Need::Progress(self.name.clone()));
        }
        self.gate = gate;
    }

    fn fall_back(&mut self) {
        self.provenance = Provenance::Store;
        if let (None, Some(head)) = (&self.enforced, self.history.head()) {
            self.number = Some(head.number);
            self.enforced = self.accepted.clone();
        }
    }

    fn trust_enforced(&mut self, agenda: &mut Agenda) {
        if self.may_be_stale() {
            self.provenance = Provenance::Files;
            agenda.wake(&Need::Progress(self.name.clone()));
        }
    }
}

/// Going back.
impl Rollout {
    /// Asks the store for the revision that `trueup rollback` means. Nothing changes unless it is there.
    pub fn request_rollback(
        &mut self,
        asked: Option<u32>,
        agenda: &mut Agenda,
    ) -> Result<u32, CommandError> {
        let last_good = self.history.last_good_before(self.number());
        let previous = (1..self.number())
            .rev()
            .find(|number| !self.history.rejected().contains(number));
        let Some(number) = asked.or(last_good).or(previous) else {
            return Err(CommandError::NoEarlierRevision(self.name.clone()));
        };
        if self.loading != Loading::Nothing {
            return Err(CommandError::Loading(self.name.clone()));
        }
        self.load(Loading::Rollback, number, agenda);
        agenda.touch_stack(&self.name);
        Ok(number)
    }

    /// What crashed while the enforced revision was on probation.
    pub fn crash(&self) -> Option<&str> {
        self.probation.as_ref()?.crash()
    }

    /// A container of the stack has crashed.
    pub fn note_crash(&mut self, story: String, clock: HealthClock, agenda: &mut Agenda) {
        let Some(probation) = &mut self.probation else {
            return;
        };
        probation.note_crash(story, clock);
        if probation.has_lapsed() {
            self.set_promising(None, agenda);
        }
        agenda.touch_stack(&self.name);
    }

    /// Carries on the probation of the enforced revision. If that has failed and there is a way back, says so.
    pub fn review_health(
        &mut self,
        health: StackHealth,
        clock: HealthClock,
        agenda: &mut Agenda,
    ) -> Option<FailedProbation> {
        let now = agenda.now().instant;
        if let Some(probation) = &mut self.probation {
            probation.stop_clocks(now);
        }
        let (head, number) = self.history.head().zip(self.number)?;
        let rolled_back_files = self.rollback().map(|rollback| rollback.files);
        let is_newest = rolled_back_files.is_none();
        let is_on_probation = if is_newest {
            number == head.number && head.last_healthy != Some(number)
        } else {
            self.unproven == Some(number)
        };
        if !is_on_probation || self.gate == Gate::Checking {
            return None;
        }
        let settings = &self.enforced.as_ref()?.settings;
        let limit = settings.health_timeout;
        let may_go_back = settings.rollback;
        let probation = self.probation.get_or_insert_default();
        let verdict = probation.judge(health, clock, limit, now);
        let has_lapsed = probation.has_lapsed();
        let fault = match verdict {
            Verdict::Proven => {
                self.end_probation(is_newest.then_some(number), agenda);
                return None;
            }
            _ if probation.crash().is_some() => {
                probation.crash().map(|it| Fault::Crashed(it.into()))
            }
            // An earlier revision that does not come up again says more about the node than about itself.
            Verdict::TimedOut if !is_newest => None,
            Verdict::TimedOut if has_lapsed => Some(Fault::Lapsed),
            Verdict::TimedOut => Some(Fault::NeverHealthy),
            Verdict::Open(_) => None,
        };
        if let Verdict::Open(Some(left)) = verdict
            && let Some(deadline) = now.checked_add(left)
        {
            agenda.touch_at(deadline, Subject::Stack(self.name.clone()));
        }
        if has_lapsed {
            self.set_promising(None, agenda);
        } else if is_newest && health == StackHealth::Healthy && clock != HealthClock::Blind {
            self.set_promising(Some(number), agenda);
        }
        if !may_go_back || clock != HealthClock::Running {
            return None;
        }
        Some(FailedProbation {
            fault: fault?,
            last_good: self.history.last_good_before(number)?,
            digest: rolled_back_files.unwrap_or(head.digest),
        })
    }

    /// `head` is the revision's number if it is the newest.
    fn end_probation(&mut self, head: Option<u32>, agenda: &mut Agenda) {
        self.probation = None;
        self.unproven = None;
        if let Some(number) = head {
            self.record_head_healthy(number, agenda);
        }
    }

    fn record_head_healthy(&mut self, number: u32, agenda: &mut Agenda) {
        self.history.note_head_healthy();
        agenda.emit(Effect::RecordHealthy {
            stack: self.name.clone(),
            number,
        });
    }

    fn set_promising(&mut self, number: Option<u32>, agenda: &mut Agenda) {
        let earlier = self.history.promising_head();
        self.history.set_promising(number);
        // Only an automatic rollback needs it after a restart.
        let may_go_back = self
            .enforced
            .as_ref()
            .is_some_and(|it| it.settings.rollback);
        if may_go_back && self.history.promising_head() != earlier {
            agenda.emit(Effect::SaveProbation);
        }
    }

    /// `cause` says what is not healthy now.
    pub fn roll_back_unhealthy(
        &mut self,
        failed: FailedProbation,
        cause: Option<String>,
        agenda: &mut Agenda,
    ) {
        let limit = self.enforced.as_ref().map(|it| it.settings.health_timeout);
        let limit = humantime::format_duration(limit.unwrap_or_default());
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let why = match failed.fault {
            Fault::Crashed(crash) => {
                format!("because it crashed within {limit} of turning healthy ({crash})")
            }
            Fault::NeverHealthy => format!("because it was not healthy within {limit}{cause}"),
            Fault::Lapsed => format!("because it did not stay healthy for {limit}{cause}"),
        };
        self.begin_rollback(failed.last_good, failed.digest, &why, agenda);
    }

    /// Adds them to the present rollback, unless it has some.
    pub fn keep_last_lines(&mut self, lines: &LastLines, agenda: &mut Agenda) {
        self.history.keep_last_lines(lines, agenda);
    }

    /// Revision `to` is to be enforced for as long as the stack's files have the digest `files`.
    fn begin_rollback(&mut self, to: u32, files: Checksum, why: &str, agenda: &mut Agenda) {
        let from = self.number();
        let story = format!("rolled back from revision {from} to {to} {why}");
        self.history.roll_back(
            from,
            Rollback {
                to,
                files,
                story: story.clone(),
                last_lines: None,
            },
            agenda,
        );
        self.probation = None;
        let change = Change {
            time: agenda.now().wall,
            action: ChangeKind::RolledBack,
            stack: self.name.clone(),
            object: None,
            by: None,
            detail: Some(story),
        };
        agenda.emit(Effect::Changed {
            change,
            subject: None,
        });
        agenda.touch_stack(&self.name);
    }

    fn go_back_to(
        &mut self,
        number: u32,
        stored: Option<Revision>,
        declared: &Declaration,
        agenda: &mut Agenda,
    ) {
        let is_on_request = self.rollback().is_none_or(|rollback| rollback.to != number);
        if is_on_request {
            let Some(files) = self.latest(declared).filter(|_| stored.is_some()) else {
                return;
            };
            self.begin_rollback(number, files.digest(), "on request", agenda);
        }
        self.trust_enforced(agenda);
        self.number = Some(number);
        self.enforced =
            stored.map(|stored| Arc::new(safe_to_go_back_to(stored, self.accepted.as_deref())));
        if self.enforced.is_none() {
            // The files stay held back: they are known to be bad, and the cluster runs what was good.
            let message =
                format!("revision {number} is no longer stored, so its drift is not repaired");
            let error = Diagnostic::new(message)
                .in_file(&*declared.path)
                .with_remedy("change the stack's files");
            agenda.emit(Effect::error(&self.name, error));
        }
    }
}

/// The earlier revision, but with the present CRDs, Jobs and hooks: an older CRD can destroy stored data,
/// and an older Job would run again.
fn safe_to_go_back_to(earlier: Revision, present: Option<&Revision>) -> Revision {
    let present = present.map_or(&[][..], |present| &present.objects);
    let stays = |object: &&Arc<Object>| object.kind().is_crd() || is_job_or_hook(object);
    let mut objects: Vec<_> = present.iter().filter(stays).cloned().collect();
    let staying: HashSet<_> = objects
        .iter()
        .map(|object| object.declared.clone())
        .collect();
    let goes_back =
        |object: &Arc<Object>| !is_job_or_hook(object) && !staying.contains(&object.declared);
    objects.extend(earlier.objects.into_iter().filter(goes_back));
    Revision::after(None, objects, earlier.settings).read_from(earlier.inputs)
}

fn is_job_or_hook(object: &Object) -> bool {
    let runs_once =
        || References::of(&object.declared, object).is_some_and(|references| references.runs_once);
    object.kind().is_job() || (object.kind().pair() == ("", "Pod") && runs_once())
}
