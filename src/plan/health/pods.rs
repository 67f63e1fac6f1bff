//! The cluster's pods, by workload. They are watched only once a workload is wanted.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::detail::cron_job_of;
use super::report::{PodPhase, PodReport, PodWarning, Trouble};
use super::{Listing, Unlisted};
use crate::object::ObjectId;

/// How long until the deletion of a stuck pod is asked for again, if it is still there.
const DELETE_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// Two crashes this close are a loop. The kubelet resets its backoff after the same time.
const CRASH_LOOP: Duration = Duration::from_secs(600);
/// Bounds on how long a container has to stay up to be out of its loop.
const SHORTEST_RECOVERY: Duration = Duration::from_secs(10);
const LONGEST_RECOVERY: Duration = Duration::from_secs(60);

pub enum PodEvent {
    Listed(Vec<PodReport>),
    Changed(Box<PodReport>),
    Deleted(Box<PodReport>),
    Unlisted(Unlisted),
    /// `are_old` if they come from a list, and may be an hour old.
    Warned {
        warnings: Vec<PodWarning>,
        are_old: bool,
    },
}

pub struct Pod {
    report: PodReport,
    /// It was ready in our first list, and nothing has shown since that a kubelet still says so.
    is_unconfirmed: bool,
    warning: Option<Box<PodWarning>>,
    last_crash: Option<Box<Crash>>,
}

/// A container's crash that this process saw happen.
struct Crash {
    at: Instant,
    /// Set if it was not the first. With no readiness probe, such a pod is Ready between its crashes.
    recovers_at: Option<Instant>,
}

#[derive(Default)]
pub struct Pods {
    listing: Listing,
    pods: HashMap<ObjectId, Box<Pod>>,
    by_workload: HashMap<ObjectId, Vec<ObjectId>>,
    /// Each Job's last failed pod. A Job that restarts its containers in place deletes its pod when it gives up.
    last_failures: HashMap<ObjectId, Box<Pod>>,
    /// The replacements, by pod.
    replacements: HashMap<ObjectId, Replacement>,
}

/// We asked for a StatefulSet's pod to be deleted, so that it comes back at this revision.
struct Replacement {
    workload: ObjectId,
    revision: Box<str>,
    uid: Box<str>,
    again_at: Instant,
}

/// What an event means for the rest of the planner.
#[derive(Default)]
pub struct PodChanges {
    pub workloads: Vec<ObjectId>,
    /// A pod in which a container has just crashed and been restarted.
    pub crashed: Option<ObjectId>,
}

impl Pod {
    pub fn report(&self) -> &PodReport {
        &self.report
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.is_unconfirmed
    }

    /// When it will have stayed up long enough to be out of a crash loop, if it is in one.
    pub fn recovers_at(&self, now: Instant) -> Option<Instant> {
        self.last_crash.as_ref()?.recovers_at.filter(|at| *at > now)
    }

    /// The crash that a newer report of this pod shows, if any.
    fn crash_in(&self, newer: &PodReport, now: Instant) -> Option<Crash> {
        let trouble = newer.trouble.as_deref().filter(|it| it.is_failure())?;
        let has_restarted = self.report.uid == newer.uid && self.report.restarts < newer.restarts;
        if !has_restarted || newer.phase == PodPhase::Leaving {
            return None;
        }
        let is_loop = self
            .report
            .trouble
            .as_deref()
            .is_some_and(Trouble::is_backing_off)
            || self
                .last_crash
                .as_ref()
                .is_some_and(|last| now < last.at + CRASH_LOOP);
        let recovery = trouble
            .ran_for()
            .saturating_mul(2)
            .clamp(SHORTEST_RECOVERY, LONGEST_RECOVERY);
        Some(Crash {
            at: now,
            recovers_at: is_loop.then(|| now + recovery),
        })
    }

    pub fn is_failing(&self) -> bool {
        self.report
            .trouble
            .as_deref()
            .is_some_and(Trouble::is_failure)
    }

    pub fn describe_trouble(&self, is_sensitive: bool) -> Option<String> {
        let trouble = self.report.trouble.as_ref()?;
        let words = trouble.describe(self.warning.as_deref(), is_sensitive);
        Some(format!("pod {}: {words}", self.report.id.name()))
    }
}

impl Pods {
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Pod> {
        self.pods.get(id).map(Box::as_ref)
    }

    pub fn of(&self, workload: &ObjectId) -> impl Iterator<Item = &Pod> + use<'_> {
        let ids = self.by_workload.get(workload).into_iter().flatten();
        ids.filter_map(|id| self.get(id))
    }

    /// The pods of a CronJob's runs.
    pub fn of_runs(&self, cron_job: &ObjectId) -> impl Iterator<Item = &Pod> + use<'_> {
        let cron_job = Some(cron_job.clone());
        let jobs = self.by_workload.keys();
        jobs.filter(move |job| cron_job_of(job) == cron_job)
            .flat_map(|job| self.of(job))
    }

    pub fn last_failure(&self, job: &ObjectId) -> Option<&Pod> {
        self.last_failures.get(job).map(Box::as_ref)
    }

    /// Nothing is remembered for a workload unless it `is_ours`.
    pub fn take_event(
        &mut self,
        event: PodEvent,
        now: Instant,
        is_ours: impl Fn(&ObjectId) -> bool,
    ) -> PodChanges {
        let mut changes = PodChanges::default();
        match event {
            PodEvent::Listed(reports) => self.replace_all(reports),
            PodEvent::Changed(report) => {
                let id = report.id.clone();
                let crash = self.get(&id).and_then(|pod| pod.crash_in(&report, now));
                changes.workloads.push(report.workload.clone());
                changes.workloads.extend(self.insert(*report, false));
                if let Some((pod, crash)) = self.pods.get_mut(&id).zip(crash) {
                    pod.last_crash = Some(Box::new(crash));
                    changes.crashed = Some(id);
                }
            }
            PodEvent::Deleted(report) => {
                changes.workloads.push(report.workload.clone());
                if let Some(pod) = self.remove(&report.id)
                    && report.workload.kind().is_job()
                    && pod.is_failing()
                    && is_ours(&report.workload)
                {
                    self.last_failures.insert(report.workload, pod);
                }
            }
            PodEvent::Unlisted(error) if self.listing.gives_way_to(&error) => {
                *self = Self {
                    listing: Listing::Unlisted(error),
                    ..Self::default()
                };
            }
            PodEvent::Unlisted(_) => {}
            PodEvent::Warned { warnings, are_old } => {
                for warning in warnings {
                    self.warn(warning, are_old);
                }
            }
        }
        changes
    }

    /// Forgets a workload that is no longer live.
    pub fn forget(&mut self, workload: &ObjectId) {
        self.last_failures.remove(workload);
        self.replacements.retain(|_, it| it.workload != *workload);
    }

    /// Notes that the pod is to be deleted now, and returns when to look again. `None` if that was asked for a
    /// moment ago, or has been done once for this revision and did not help.
    pub fn begin_replacement(
        &mut self,
        id: &ObjectId,
        revision: &str,
        now: Instant,
    ) -> Option<Instant> {
        let report = &self.pods.get(id)?.report;
        if let Some(earlier) = self.replacements.get(id)
            && *earlier.revision == *revision
            && (earlier.uid != report.uid || now < earlier.again_at)
        {
            return None;
        }
        let again_at = now + DELETE_AGAIN_AFTER;
        let replacement = Replacement {
            workload: report.workload.clone(),
            revision: revision.into(),
            uid: report.uid.clone(),
            again_at,
        };
        self.replacements.insert(id.clone(), replacement);
        Some(again_at)
    }

    fn replace_all(&mut self, reports: Vec<PodReport>) {
        let is_first = self.listing != Listing::Listed;
        self.listing = Listing::Listed;
        let mut gone: HashSet<_> = self.pods.keys().cloned().collect();
        for report in reports {
            gone.remove(&report.id);
            self.insert(report, is_first);
        }
        for id in &gone {
            self.remove(id);
        }
    }

    /// Returns the workload that it has left, if any.
    fn insert(&mut self, report: PodReport, is_first_list: bool) -> Option<ObjectId> {
        let earlier = self.remove(&report.id);
        let left = earlier.as_ref().map(|pod| pod.report.workload.clone());
        let left = left.filter(|workload| *workload != report.workload);
        let is_ready = report.phase == PodPhase::Ready;
        let mut is_unconfirmed = is_first_list && is_ready;
        let mut warning = None;
        let mut last_crash = None;
        if let Some(earlier) = earlier.filter(|earlier| earlier.report.uid == report.uid) {
            is_unconfirmed =
                earlier.is_unconfirmed && is_ready && earlier.report.started == report.started;
            let has_recovered = is_ready && earlier.report.phase != PodPhase::Ready;
            warning = earlier.warning.filter(|_| !has_recovered);
            last_crash = earlier.last_crash;
        }
        let replacement = self.replacements.get(&report.id);
        if replacement.is_some_and(|it| report.revision.as_ref() == Some(&it.revision)) {
            self.replacements.remove(&report.id);
        }
        if report.phase == PodPhase::Unready {
            self.last_failures.remove(&report.workload);
        }
        let members = self.by_workload.entry(report.workload.clone()).or_default();
        members.reserve_exact(1);
        members.push(report.id.clone());
        let pod = Pod {
            report,
            is_unconfirmed,
            warning,
            last_crash,
        };
        self.pods.insert(pod.report.id.clone(), Box::new(pod));
        left
    }

    fn remove(&mut self, id: &ObjectId) -> Option<Box<Pod>> {
        let pod = self.pods.remove(id)?;
        let members = self.by_workload.get_mut(&pod.report.workload)?;
        members.retain(|member| member != id);
        if members.is_empty() {
            self.by_workload.remove(&pod.report.workload);
        }
        Some(pod)
    }

    fn warn(&mut self, warning: PodWarning, is_old: bool) {
        if let Some(pod) = self.pods.get_mut(&warning.pod)
            && pod.report.uid == warning.uid
            && !(is_old && pod.report.phase == PodPhase::Ready)
        {
            pod.warning = Some(Box::new(warning));
        }
    }
}
