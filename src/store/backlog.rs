//! What waits for the store's thread. The loop cannot wait for a disk that hangs, so instead of blocking the
//! sender, the backlog drops what newer work has made pointless. Its size follows the number of stacks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::oneshot;

use super::file::File;
use super::revisions::{KEPT, NewRevision};
use crate::stack::{Revision, StackName};
use crate::status::RevisionStatus;

/// A shorter queue is not worth thinning.
const SHORT: usize = 64;
/// The most commands that wait for an answer. Older ones have given up by the time that there are this many.
const MOST_COMMANDS: usize = 64;

pub enum StoreJob {
    Add(NewRevision),
    RecordHealthy(StackName, u32),
    KeepOnly(BTreeSet<StackName>),
    Load(StackName, u32, oneshot::Sender<Option<Revision>>),
    History(StackName, oneshot::Sender<Vec<RevisionStatus>>),
    Flush(oneshot::Sender<bool>),
}

#[derive(Default)]
pub struct Backlog {
    waiting: Mutex<Queued>,
    arrived: Condvar,
}

#[derive(Default)]
struct Queued {
    batch: StoreBatch,
    /// The length of the queue after it was last thinned.
    thinned: usize,
}

#[derive(Default)]
pub struct StoreBatch {
    /// The latest content of each file.
    pub files: BTreeMap<File, Vec<u8>>,
    pub jobs: Vec<StoreJob>,
    /// Whether no batch follows this one.
    pub last: bool,
}

impl StoreBatch {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.jobs.is_empty() && !self.last
    }
}

impl Backlog {
    pub fn save(&self, file: File, payload: Vec<u8>) {
        self.lock().batch.files.insert(file, payload);
        self.arrived.notify_one();
    }

    pub fn push(&self, job: StoreJob) {
        let mut waiting = self.lock();
        waiting.batch.jobs.push(job);
        // Only at each doubling, so that a first boot with thousands of stacks stays linear.
        if waiting.batch.jobs.len() > SHORT.max(2 * waiting.thinned) {
            thin(&mut waiting.batch.jobs);
            waiting.thinned = waiting.batch.jobs.len();
        }
        self.arrived.notify_one();
    }

    pub fn close(&self) {
        self.lock().batch.last = true;
        self.arrived.notify_one();
    }

    /// Blocks until there is work, or until `deadline`.
    pub fn take(&self, deadline: Option<Instant>) -> StoreBatch {
        let idle = |waiting: &mut Queued| waiting.batch.is_empty();
        let mut waiting = match deadline {
            Some(deadline) => {
                let left = deadline.saturating_duration_since(Instant::now());
                self.arrived
                    .wait_timeout_while(self.lock(), left, idle)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0
            }
            None => self
                .arrived
                .wait_while(self.lock(), idle)
                .unwrap_or_else(PoisonError::into_inner),
        };
        std::mem::take(&mut *waiting).batch
    }

    fn lock(&self) -> MutexGuard<'_, Queued> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the jobs later in the queue say about one stack.
#[derive(Default)]
struct LaterJobs {
    revisions: usize,
    health_reports: usize,
    last_healthy: Option<u32>,
}

/// Keeps what compaction would: each remaining stack's latest revisions, and its last healthy one.
fn thin(jobs: &mut Vec<StoreJob>) {
    let mut stacks = HashMap::<StackName, LaterJobs>::new();
    let mut remaining: Option<BTreeSet<StackName>> = None;
    let mut commands = 0;
    jobs.reverse();
    jobs.retain(|job| {
        let remains = |stack| {
            remaining
                .as_ref()
                .is_none_or(|remaining| remaining.contains(stack))
        };
        match job {
            StoreJob::Add(added) => {
                let later = stacks.entry(added.stack.clone()).or_default();
                later.revisions += 1;
                remains(&added.stack)
                    && (later.revisions <= KEPT + 1 || later.last_healthy == Some(added.number))
            }
            StoreJob::RecordHealthy(stack, number) => {
                let later = stacks.entry(stack.clone()).or_default();
                later.health_reports += 1;
                later.last_healthy.get_or_insert(*number);
                remains(stack) && later.health_reports <= KEPT + 1
            }
            StoreJob::KeepOnly(_) if remaining.is_some() => false,
            StoreJob::KeepOnly(stacks) => {
                remaining = Some(stacks.clone());
                true
            }
            // The planner has one under way for each stack at most.
            StoreJob::Load(..) => true,
            StoreJob::History(..) | StoreJob::Flush(_) => {
                commands += 1;
                commands <= MOST_COMMANDS
            }
        }
    });
    jobs.reverse();
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::stack::StackSettings;
    use crate::status::Timestamp;

    fn add(stack: &str, number: u32) -> StoreJob {
        let revision = Arc::new(Revision::after(None, Vec::new(), StackSettings::default()));
        StoreJob::Add(NewRevision {
            stack: stack.into(),
            number,
            time: Timestamp(0),
            revision,
            previous: None,
        })
    }

    #[test]
    fn while_the_disk_hangs_the_backlog_stays_small_and_keeps_what_matters() {
        let backlog = Backlog::default();
        for number in 1..=5000 {
            backlog.save(File::Status, number.to_string().into());
            backlog.push(add("app", number));
            if number <= 3 {
                backlog.push(StoreJob::RecordHealthy("app".into(), number));
            }
            backlog.push(add(&format!("short-lived-{number}"), 1));
            backlog.push(StoreJob::KeepOnly(["app".into()].into()));
            backlog.push(StoreJob::Flush(tokio::sync::oneshot::channel().0));
        }
        let batch = backlog.take(None);
        assert_eq!(
            batch.files,
            BTreeMap::from([(File::Status, b"5000".to_vec())])
        );
        assert!(batch.jobs.len() < 200, "{} jobs", batch.jobs.len());
        for number in [3].into_iter().chain(4990..=5000) {
            let adds_it = |job: &StoreJob| matches!(job, StoreJob::Add(it) if &*it.stack == "app" && it.number == number);
            assert!(
                batch.jobs.iter().any(adds_it),
                "revision {number} was dropped"
            );
        }
        assert!(
            batch
                .jobs
                .iter()
                .any(|job| matches!(job, StoreJob::RecordHealthy(_, 3)))
        );
    }
}
