//! Orders the removals that nothing holds, and makes the last checks: the files once more, the dependents and
//! the pods.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::absence::after;
use super::dependents::Dependents;
use super::facts::{Deletability, Facts, ObjectFacts, Rank, Removal, Situation};
use super::rules::is_used_by_pods;
use super::switch::Rule;
use crate::object::ObjectId;
use crate::plan::agenda::{Agenda, Subject};
use crate::plan::effect::Effect;
use crate::plan::order::Tier;

/// How long a deleted custom resource keeps every lower rank waiting, and how long a deleted workload's pods get
/// to go before they count as staying.
const AFTERMATH: Duration = Duration::from_secs(5);
/// For how many delays a custom resource's finalizers keep what was removed with it, which may be its operator.
const FINALIZER_LIMIT: u32 = 20;
/// Objects that fall due this close together are ordered as one batch.
const BATCH: Duration = Duration::from_millis(500);
/// How long a reading of the files vouches for the deletions that follow it.
const SCAN_LIFE: Duration = Duration::from_secs(5);

/// Each ConfigMap, Secret and ServiceAccount that a pod uses, with one such pod.
pub type PodUsage = HashMap<ObjectId, ObjectId>;

/// A removal that nothing holds.
pub struct Unheld<'a> {
    pub facts: &'a Facts,
    pub since: Instant,
    pub due: Instant,
    pub started: Option<Instant>,
    /// The user named it, and so deletes it even from under a pod or a finalizer.
    pub is_named: bool,
}

/// What an object that is due still waits for.
#[derive(Clone, Debug)]
pub enum Wait {
    Pod(ObjectId),
    /// An object in this Namespace or of this CRD, which cannot be deleted yet.
    Resident(ObjectId),
    /// A custom resource that is being deleted.
    Finalizers(ObjectId),
}

#[derive(Default)]
pub struct Schedule {
    /// Overrides and covers whose time is up.
    pub lifted: Vec<Removal>,
    pub waits: HashMap<ObjectId, Wait>,
}

#[derive(Default)]
pub struct Deletions {
    queue: VecDeque<ObjectId>,
    running: usize,
    last_scan: Option<Scan>,
    scanning: bool,
    pods: Pods,
    /// When the last workload or custom resource was deleted.
    workload_deleted: Option<Instant>,
    finalizing: Option<Finalizing>,
}

/// The custom resource that was deleted last, among those that wait for their finalizers.
struct Finalizing {
    id: ObjectId,
    deleted: Instant,
    waited_for_until: Instant,
}

impl Finalizing {
    fn among(candidates: &[Unheld], delay: Duration) -> Option<Self> {
        let of = |candidate: &Unheld| {
            let object = candidate.facts.object.as_ref()?;
            if object.progress != Deletability::Terminating || object.rank.tier != Tier::Custom {
                return None;
            }
            // An earlier run of the daemon may have deleted it.
            let deleted = candidate.started.unwrap_or(candidate.since);
            Some(Self {
                id: candidate.facts.removal.object()?.clone(),
                deleted,
                waited_for_until: after(deleted, delay.saturating_mul(FINALIZER_LIMIT)),
            })
        };
        candidates.iter().filter_map(of).max_by_key(|it| it.deleted)
    }

    fn may_need(&self, candidate: &Unheld, tier: Tier) -> bool {
        matches!(tier, Tier::Workload | Tier::Config)
            && candidate.since <= self.deleted + AFTERMATH
            && !candidate.is_named
    }
}

#[derive(Clone, Copy)]
struct Scan {
    started: Instant,
    ended: Instant,
}

/// Pods are watched only while a deletion depends on them.
#[derive(Default)]
enum Pods {
    #[default]
    Unwatched,
    Listing,
    Listed(PodUsage),
    Unlisted(Arc<str>),
}

/// Where one candidate stands in its rank.
enum Readiness {
    Now,
    /// It keeps lower ranks waiting, until this time or until the pods are listed.
    Soon(Option<Instant>),
    /// It keeps nothing waiting.
    Later(Instant),
    Stuck(Option<Wait>),
    Over,
}

impl Deletions {
    pub fn scanned(&mut self, started: Instant, now: Instant) {
        self.last_scan = Some(Scan {
            started,
            ended: now,
        });
        self.scanning = false;
    }

    pub fn set_pod_usage(&mut self, usage: Result<PodUsage, String>) {
        if !matches!(self.pods, Pods::Unwatched) {
            self.pods = usage.map_or_else(|why| Pods::Unlisted(why.into()), Pods::Listed);
        }
    }

    pub fn forget_pods(&mut self) {
        self.pods = Pods::Unwatched;
    }

    pub fn pods_unlisted(&self) -> Option<&Arc<str>> {
        if let Pods::Unlisted(why) = &self.pods {
            Some(why)
        } else {
            None
        }
    }

    /// Queues the last-created rank of what may go; the next follows when that is done.
    pub fn schedule(
        &mut self,
        candidates: &[Unheld],
        awaits_pods: bool,
        dependents: &mut Dependents,
        situation: &Situation,
        agenda: &mut Agenda,
    ) -> Schedule {
        let now = agenda.now().instant;
        self.queue.clear();
        // Until every kind is listed, only part of a loss can be seen.
        if !situation.is_surveyed {
            return Schedule::default();
        }
        let objects = if situation.may_delete {
            candidates
        } else {
            &[]
        };
        let needs_pods = objects
            .iter()
            .any(|candidate| candidate.depends_on_pods() && candidate.due <= now + BATCH);
        self.watch_pods(situation.may_delete && (needs_pods || awaits_pods), agenda);

        self.finalizing = Finalizing::among(objects, situation.policy.delay)
            .filter(|finalizing| finalizing.waited_for_until > now);
        let mut wakes = Vec::from_iter(self.finalizing.as_ref().map(|it| it.waited_for_until));
        let (batch, waits) = self.next_batch(objects, &mut wakes, now);
        let lifts = candidates
            .iter()
            .filter(|it| it.facts.object.is_none() && it.started.is_none());
        let (lifts, later): (Vec<_>, Vec<_>) = lifts.partition(|candidate| candidate.due <= now);
        wakes.extend(later.iter().map(|candidate| candidate.due));
        if let Some(wake) = wakes.into_iter().min() {
            agenda.touch_at(wake, Subject::Removals);
        }

        // An object may have become an owner while its delay ran.
        let knows_dependents = batch.iter().all(|candidate| {
            let shortly_before = candidate
                .due
                .checked_sub(2 * BATCH)
                .unwrap_or(candidate.due);
            dependents.is_known_since(shortly_before, now)
        });
        if !knows_dependents {
            dependents.renew();
        }
        // An event may have been lost, so the files are read once more before anything goes.
        let is_confirmed = batch
            .iter()
            .chain(&lifts)
            .all(|candidate| self.is_confirmed(candidate, now));
        if !is_confirmed && !situation.is_preview {
            if !self.scanning {
                self.scanning = true;
                agenda.emit(Effect::Rescan(now));
            }
            return Schedule {
                lifted: Vec::new(),
                waits,
            };
        }
        // What a lower directory is about to bring may claim any of the batch.
        if lifts.is_empty() && knows_dependents {
            self.queue = batch
                .iter()
                .filter_map(|candidate| candidate.facts.removal.object().cloned())
                .collect();
        }
        let lifted = lifts
            .iter()
            .map(|candidate| candidate.facts.removal.clone())
            .collect();
        Schedule { lifted, waits }
    }

    fn next_batch<'a>(
        &self,
        candidates: &'a [Unheld<'a>],
        wakes: &mut Vec<Instant>,
        now: Instant,
    ) -> (Vec<&'a Unheld<'a>>, HashMap<ObjectId, Wait>) {
        let objects = || {
            candidates
                .iter()
                .filter_map(|it| Some((it, it.facts.removal.object()?, it.facts.object.as_ref()?)))
        };
        // A Namespace or CRD goes after what lives in it, and is stuck if any of that is.
        let mut occupied = HashMap::<&ObjectId, Option<Wait>>::new();
        for (candidate, id, object) in
            objects().filter(|(.., object)| object.progress != Deletability::Terminating)
        {
            for prerequisite in object
                .prerequisites
                .iter()
                .filter(|_| Rule::Residents.applies())
            {
                let wait = occupied.entry(prerequisite).or_default();
                if matches!(
                    self.readiness(candidate, id, object, now),
                    Readiness::Stuck(_)
                ) {
                    wait.get_or_insert_with(|| Wait::Resident(id.clone()));
                }
            }
        }
        let mut ranks = BTreeMap::<Rank, Vec<&Unheld>>::new();
        let mut waits = HashMap::new();
        for (candidate, id, object) in objects() {
            let readiness = match occupied.get(id) {
                Some(wait) => Readiness::Stuck(wait.clone()),
                None => self.readiness(candidate, id, object, now),
            };
            match readiness {
                Readiness::Now => ranks.entry(object.rank).or_default().push(candidate),
                Readiness::Soon(time) => {
                    ranks.entry(object.rank).or_default();
                    wakes.extend(time);
                }
                Readiness::Later(time) => wakes.push(time),
                Readiness::Stuck(wait) => waits.extend(wait.map(|wait| (id.clone(), wait))),
                Readiness::Over => {}
            }
        }
        (
            ranks.pop_last().map(|(_, batch)| batch).unwrap_or_default(),
            waits,
        )
    }

    fn readiness(
        &self,
        candidate: &Unheld,
        id: &ObjectId,
        object: &ObjectFacts,
        now: Instant,
    ) -> Readiness {
        let aftermath = |deleted: Option<Instant>| {
            deleted
                .map(|time| time + AFTERMATH)
                .filter(|end| *end > now)
        };
        match object.progress {
            Deletability::Terminating => {
                let finalizing =
                    aftermath(candidate.started).filter(|_| object.rank.tier == Tier::Custom);
                return finalizing.map_or(Readiness::Over, |end| Readiness::Soon(Some(end)));
            }
            Deletability::Blocked => return Readiness::Stuck(None),
            Deletability::Deletable => {}
        }
        if candidate.due > now + BATCH {
            return Readiness::Later(candidate.due);
        }
        if candidate.due > now {
            return Readiness::Soon(Some(candidate.due));
        }
        if let Some(finalizing) = &self.finalizing
            && finalizing.may_need(candidate, object.rank.tier)
        {
            return Readiness::Stuck(Some(Wait::Finalizers(finalizing.id.clone())));
        }
        if !candidate.depends_on_pods() {
            return Readiness::Now;
        }
        match &self.pods {
            Pods::Unwatched | Pods::Listing => Readiness::Soon(None),
            // That is a hold, which the user has lifted.
            Pods::Unlisted(_) => Readiness::Now,
            Pods::Listed(usage) => match (usage.get(id), aftermath(self.workload_deleted)) {
                (None, _) => Readiness::Now,
                (Some(_), Some(end)) => Readiness::Soon(Some(end)),
                (Some(pod), None) => Readiness::Stuck(Some(Wait::Pod(pod.clone()))),
            },
        }
    }

    fn watch_pods(&mut self, wanted: bool, agenda: &mut Agenda) {
        let is_watching = !matches!(self.pods, Pods::Unwatched);
        if wanted != is_watching {
            self.pods = if wanted {
                Pods::Listing
            } else {
                Pods::Unwatched
            };
            agenda.emit(Effect::WatchPods(wanted));
        }
    }

    fn is_confirmed(&self, candidate: &Unheld, now: Instant) -> bool {
        let vouches = |scan: Scan| {
            scan.started >= candidate.since
                && scan.started + 2 * BATCH >= candidate.due
                && scan.ended + SCAN_LIFE >= now
        };
        self.last_scan.is_some_and(vouches) || !Rule::Rescan.applies()
    }

    /// A long or throttled queue can outlast the reading that it rests on.
    pub fn needs_new_scan(&self, now: Instant) -> bool {
        self.has_queue()
            && self
                .last_scan
                .is_some_and(|scan| scan.ended + SCAN_LIFE < now)
    }

    pub fn start_next(
        &mut self,
        can_start: impl Fn(&ObjectId) -> bool,
        now: Instant,
    ) -> Option<ObjectId> {
        let id = std::iter::from_fn(|| self.queue.pop_front()).find(can_start)?;
        self.running += 1;
        if matches!(Tier::of(id.kind()), Tier::Workload | Tier::Custom) {
            self.workload_deleted = Some(now);
        }
        Some(id)
    }

    pub fn end_one(&mut self) {
        self.running = self.running.saturating_sub(1);
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn is_running(&self) -> bool {
        self.running > 0
    }

    pub fn is_idle(&self) -> bool {
        !self.has_queue()
            && !self.is_running()
            && !self.scanning
            && !matches!(self.pods, Pods::Listing)
    }
}

impl Unheld<'_> {
    fn depends_on_pods(&self) -> bool {
        let is_live = self
            .facts
            .object
            .as_ref()
            .is_some_and(|object| object.progress != Deletability::Terminating);
        let is_mountable = self
            .facts
            .removal
            .object()
            .is_some_and(|id| is_used_by_pods(id.kind()));
        is_live && is_mountable && !self.is_named && Rule::InUse.applies()
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(pod) => write!(f, "{pod} still uses it"),
            Self::Finalizers(id) => {
                write!(f, "waits for the finalizers of {id}, which may need it")
            }
            Self::Resident(resident) => write!(f, "waits for {resident}, which would go with it"),
        }
    }
}
