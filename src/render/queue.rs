//! The jobs of all stacks: which wait, which run, and what came of the rest.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::cache::RenderCache;
use super::context::{ClusterAccess, RenderContext};
use super::error::RenderError;
use super::job::RenderJob;
use super::rendered::Rendered;
use super::thread::parser_thread;
use crate::config::Config;
use crate::stack::{RenderOrder, StackName};
use crate::{panics, timing};

/// The most programs that start together. Each program takes about 100 MB, so few start together. One that has run for
/// `SLOW` stops counting.
const AT_ONCE: usize = 2;
const SLOW: Duration = Duration::from_secs(2);
/// The most programs that run, slow ones included.
const MAX_RUNNING: usize = 12;
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_secs(300);

pub enum JobStatus {
    Working,
    NeedsCluster,
    NeedsOrder,
    /// An error stays on show while its job is retried.
    Done(Arc<Rendered>),
}

pub enum RenderEvent {
    /// The status of one of the stack's jobs has changed.
    Progressed(StackName),
    /// The stack's files must be read again.
    Outdated(StackName),
}

/// The stack, and the job's source.
type TaskKey = (StackName, Arc<str>);

#[derive(Clone, Copy, PartialEq)]
enum TaskPhase {
    Queued,
    Running,
    WaitingForCluster,
    WaitingForOrder,
    BackingOff { until: Instant },
    Finished,
}

/// One job's life in the queue. Dropping it cancels its run.
struct RenderTask {
    job: Arc<RenderJob>,
    phase: TaskPhase,
    order: Option<RenderOrder>,
    /// The result of the last run that ended.
    result: Option<Arc<Rendered>>,
    /// The last output for this source, whose unchanged objects the next one takes over.
    last_output: Option<Arc<Rendered>>,
    /// The number of transient failures in a row.
    failures: u32,
    /// The flag that cancels the run. Its address also tells this task from an earlier one of the same source.
    cancelled: Arc<AtomicBool>,
}

impl RenderTask {
    fn new(job: Arc<RenderJob>, last_output: Option<Arc<Rendered>>) -> Self {
        Self {
            job,
            phase: TaskPhase::Queued,
            order: None,
            result: None,
            last_output,
            failures: 0,
            cancelled: Arc::default(),
        }
    }

    fn status(&self) -> JobStatus {
        match self.phase {
            TaskPhase::WaitingForCluster => JobStatus::NeedsCluster,
            TaskPhase::WaitingForOrder => JobStatus::NeedsOrder,
            _ => self
                .result
                .clone()
                .map_or(JobStatus::Working, JobStatus::Done),
        }
    }

    fn retry_at(&self) -> Option<Instant> {
        match self.phase {
            TaskPhase::BackingOff { until } => Some(until),
            _ => None,
        }
    }

    fn has_failed_for_good(&self) -> bool {
        let has_errors = self
            .result
            .as_ref()
            .is_some_and(|result| !result.errors.is_empty());
        self.phase == TaskPhase::Finished && has_errors
    }

    fn succeed(&mut self, mut rendered: Rendered) {
        if let Some(last) = &self.last_output {
            rendered.reuse(&last.objects);
        }
        self.finish(rendered);
        self.last_output = self.result.clone();
    }

    fn finish(&mut self, rendered: Rendered) {
        self.result = Some(Arc::new(rendered));
        self.failures = 0;
        self.phase = TaskPhase::Finished;
    }

    fn back_off(&mut self, rendered: Rendered) {
        let until = Instant::now() + timing::doubling(FIRST_RETRY, LAST_RETRY, self.failures);
        self.result = Some(Arc::new(rendered));
        self.failures += 1;
        self.phase = TaskPhase::BackingOff { until };
    }

    fn wait(&mut self, phase: TaskPhase) {
        self.result = None;
        self.failures = 0;
        self.phase = phase;
    }
}

impl Drop for RenderTask {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

/// A thread that runs a job. It counts until it ends, even if its task is gone.
struct RenderThread {
    cancelled: Arc<AtomicBool>,
    started: Instant,
}

struct Completion {
    key: TaskKey,
    cancelled: Arc<AtomicBool>,
    result: Result<Rendered, RenderError>,
}

/// Runs each job once, and keeps its result for as long as its stack has that job.
///
/// The owner asks for the [`status`](Self::status) of every job of a stack, drops the others with
/// [`keep_only`](Self::keep_only), and then calls [`advance`](Self::advance) and awaits [`next`](Self::next).
/// Nothing starts but in `advance`. Dropping the queue stops every program.
pub struct RenderQueue {
    cache: Option<RenderCache>,
    cluster: ClusterAccess,
    tasks: BTreeMap<TaskKey, RenderTask>,
    /// The tasks that wait. It may name tasks that are gone or have started since.
    waiting: VecDeque<TaskKey>,
    threads: Vec<RenderThread>,
    /// The channel holds at most `MAX_RUNNING`.
    sender: mpsc::UnboundedSender<Completion>,
    completions: mpsc::UnboundedReceiver<Completion>,
}

impl RenderQueue {
    pub fn new(cache: Option<RenderCache>, cluster: ClusterAccess) -> Self {
        let (sender, completions) = mpsc::unbounded_channel();
        Self {
            cache,
            cluster,
            tasks: BTreeMap::new(),
            waiting: VecDeque::new(),
            threads: Vec::new(),
            sender,
            completions,
        }
    }

    /// Queues the job, unless the same one is known.
    pub fn status(&mut self, stack: &StackName, job: &Arc<RenderJob>) -> JobStatus {
        let key = (stack.clone(), job.spec.source.clone());
        if let Some(task) = self.tasks.get_mut(&key)
            && task.job.gives_same_objects(job)
        {
            // Its files may have moved, as when a link to a checkout is swapped.
            task.job = job.clone();
            return task.status();
        }
        let replaced = self.tasks.remove(&key);
        let last_output = replaced.and_then(|task| task.last_output.clone());
        self.tasks
            .insert(key.clone(), RenderTask::new(job.clone(), last_output));
        self.waiting.push_back(key);
        JobStatus::Working
    }

    /// Drops the stack's other jobs.
    pub fn keep_only(&mut self, stack: &StackName, jobs: &[&Arc<RenderJob>]) {
        let wanted: HashSet<_> = jobs.iter().map(|job| &job.spec.source).collect();
        let onwards = self.tasks.range((stack.clone(), Arc::default())..);
        let unwanted: Vec<TaskKey> = onwards
            .map(|(key, _)| key)
            .take_while(|(owner, _)| owner == stack)
            .filter(|(_, source)| !wanted.contains(source))
            .cloned()
            .collect();
        for key in unwanted {
            self.tasks.remove(&key);
        }
    }

    /// Runs the stack's jobs again under this order, in place of any run that is under way.
    pub fn order(&mut self, stack: &StackName, order: RenderOrder) -> RenderEvent {
        let onwards = self.tasks.range_mut((stack.clone(), Arc::default())..);
        for (key, task) in onwards.take_while(|((owner, _), _)| owner == stack) {
            if order
                .release
                .is_none_or(|release| release.inputs == task.job.spec.key)
            {
                *task = RenderTask::new(task.job.clone(), task.last_output.clone());
                task.order = Some(order);
                self.waiting.push_back(key.clone());
            }
        }
        RenderEvent::Progressed(stack.clone())
    }

    /// Returns an event for each job that stopped waiting.
    pub fn set_cluster(&mut self, cluster: ClusterAccess) -> Vec<RenderEvent> {
        self.cluster = cluster;
        if cluster != ClusterAccess::Up {
            return Vec::new();
        }
        let woken = self.requeue(|task| task.phase == TaskPhase::WaitingForCluster);
        woken.into_iter().map(RenderEvent::Progressed).collect()
    }

    /// Cuts every backoff short.
    pub fn retry_transient(&mut self) {
        self.requeue(|task| task.retry_at().is_some());
    }

    /// Runs the failed jobs again, for when something other than the inputs has changed, such as the age key or a
    /// program's path.
    pub fn retry_all_failed(&mut self) {
        self.requeue(|task| task.retry_at().is_some() || task.has_failed_for_good());
    }

    /// Makes every transient error so far final.
    pub fn forgo_retries(&mut self) {
        for task in self.tasks.values_mut() {
            if task.retry_at().is_some() {
                task.phase = TaskPhase::Finished;
            }
        }
    }

    /// Returns the stack of each task that was queued.
    fn requeue(&mut self, is_due: impl Fn(&RenderTask) -> bool) -> Vec<StackName> {
        let mut stacks = Vec::new();
        for (key, task) in &mut self.tasks {
            if is_due(task) {
                task.phase = TaskPhase::Queued;
                self.waiting.push_back(key.clone());
                stacks.push(key.0.clone());
            }
        }
        stacks
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.threads.is_empty()
    }

    /// Starts what may start. Returns when to call again, if no job ends before.
    pub fn advance(&mut self, config: &Arc<Config>) -> Option<Instant> {
        let now = Instant::now();
        self.requeue(|task| task.retry_at().is_some_and(|due| due <= now));
        while self.threads.len() < MAX_RUNNING && self.turning_slow(now).count() < AT_ONCE {
            let Some(key) = self.waiting.pop_front() else {
                break;
            };
            self.start(key, config);
        }
        let next_retry = self.tasks.values().filter_map(RenderTask::retry_at).min();
        if self.waiting.is_empty() {
            return next_retry;
        }
        self.turning_slow(now).chain(next_retry).min()
    }

    /// The time at which each thread that still counts against `AT_ONCE` will stop counting.
    fn turning_slow(&self, now: Instant) -> impl Iterator<Item = Instant> {
        let times = self.threads.iter().map(|thread| thread.started + SLOW);
        times.filter(move |time| *time > now)
    }

    fn start(&mut self, key: TaskKey, config: &Arc<Config>) {
        let queued = self
            .tasks
            .get_mut(&key)
            .filter(|task| task.phase == TaskPhase::Queued);
        let Some(task) = queued else { return };
        task.phase = TaskPhase::Running;
        self.threads.push(RenderThread {
            cancelled: task.cancelled.clone(),
            started: Instant::now(),
        });
        let context = RenderContext {
            config: config.clone(),
            cache: self.cache.clone(),
            cluster: self.cluster,
            order: task.order,
            cancelled: task.cancelled.clone(),
            stand_ins: Default::default(),
        };
        let sender = self.sender.clone();
        let cancelled = task.cancelled.clone();
        let complete = move |result| {
            // The receiver is gone if the queue was dropped.
            let _ = sender.send(Completion {
                key,
                cancelled,
                result,
            });
        };
        let job = task.job.clone();
        let complete_in_thread = complete.clone();
        let work = move || complete_in_thread(run_catching_panics(&job, &context));
        if let Err(error) = parser_thread("render").spawn(work) {
            let error = task
                .job
                .spec
                .error(format!("cannot start a thread: {error}"));
            complete(Err(RenderError::Transient(error)));
        }
    }

    /// Waits for a thread to end. `None` if that changes nothing for any stack. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<RenderEvent> {
        let completion = self.completions.recv().await?;
        self.complete(completion)
    }

    /// Waits as [`Self::next`] does, on a thread with no runtime.
    pub fn blocking_next(&mut self) -> Option<RenderEvent> {
        let completion = self.completions.blocking_recv()?;
        self.complete(completion)
    }

    fn complete(&mut self, completion: Completion) -> Option<RenderEvent> {
        let Completion {
            key,
            cancelled,
            result,
        } = completion;
        self.threads
            .retain(|thread| !Arc::ptr_eq(&thread.cancelled, &cancelled));
        let task = self.tasks.get_mut(&key)?;
        if !Arc::ptr_eq(&task.cancelled, &cancelled) {
            return None;
        }
        match result {
            Ok(rendered) => task.succeed(rendered),
            Err(RenderError::Permanent(errors)) => task.finish(Rendered::failed(errors)),
            Err(RenderError::Transient(error)) => task.back_off(Rendered::failed(vec![error])),
            Err(RenderError::NeedsCluster) if self.cluster == ClusterAccess::Down => {
                task.wait(TaskPhase::WaitingForCluster)
            }
            Err(RenderError::NeedsOrder) => task.wait(TaskPhase::WaitingForOrder),
            // The apiserver came up after the thread had started.
            Err(RenderError::NeedsCluster) => {
                task.phase = TaskPhase::Queued;
                self.waiting.push_back(key);
                return None;
            }
            Err(RenderError::Outdated) => {
                self.tasks.remove(&key);
                return Some(RenderEvent::Outdated(key.0));
            }
        }
        Some(RenderEvent::Progressed(key.0))
    }
}

fn run_catching_panics(job: &RenderJob, context: &RenderContext) -> Result<Rendered, RenderError> {
    let caught = panics::catch(|| {
        panics::fail_point("render");
        context.stand_ins.conclude(job.run(context))
    });
    caught.unwrap_or_else(|panic| Err(RenderError::Transient(job.spec.error(panic.to_string()))))
}
