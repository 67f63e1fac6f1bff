//! The jobs of all stacks: which wait, which run, and what came of the rest.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::cache::Cache;
use super::job::{Cluster, Failure, Job, Workshop};
use super::options::Yield;
use crate::config::Config;
use crate::object::StackName;

/// Each program takes about 100 MB, so few start together. One that is slow stops counting.
const AT_ONCE: usize = 2;
const SLOW: Duration = Duration::from_secs(2);
const MOST: usize = 12;
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub enum Progress {
    Working,
    NeedsCluster,
    Done(Arc<Yield>),
}

/// Cancels its run when it is dropped.
struct Render {
    job: Arc<Job>,
    progress: Progress,
    /// The last result, whose unchanged objects the next one takes over.
    previous: Option<Arc<Yield>>,
    /// Also tells this render from an earlier one of the same source.
    cancelled: Arc<AtomicBool>,
    /// Queued or running.
    active: bool,
    /// When to try again, and the wait that led there.
    retry: Option<(Instant, Duration)>,
}

impl Drop for Render {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

type Key = (StackName, Arc<str>);

pub struct Finished {
    key: Key,
    token: Arc<AtomicBool>,
    result: Result<Yield, Failure>,
}

pub enum News {
    Rendered(StackName),
    /// The stack's files must be looked at again.
    Outdated(StackName),
}

pub struct Renders {
    cache: Option<Cache>,
    cluster: Cluster,
    all: BTreeMap<Key, Render>,
    queue: VecDeque<Key>,
    running: Vec<(Arc<AtomicBool>, Instant)>,
    /// Holds at most `MOST`.
    finished: (
        mpsc::UnboundedSender<Finished>,
        mpsc::UnboundedReceiver<Finished>,
    ),
}

impl Renders {
    pub fn new(cache: Option<Cache>, cluster: Cluster) -> Self {
        let (all, queue, running) = Default::default();
        Self {
            cache,
            cluster,
            all,
            queue,
            running,
            finished: mpsc::unbounded_channel(),
        }
    }

    /// Queues the job, unless the same one is known.
    pub fn progress(&mut self, stack: &StackName, job: &Arc<Job>) -> Progress {
        let key = (stack.clone(), job.source.clone());
        if let Some(render) = self
            .all
            .get_mut(&key)
            .filter(|render| render.job.is_same(job))
        {
            render.job = job.clone();
            return render.progress.clone();
        }
        let previous = self
            .all
            .remove(&key)
            .and_then(|mut old| old.previous.take());
        let (job, progress, cancelled) = (job.clone(), Progress::Working, Arc::default());
        self.all.insert(
            key.clone(),
            Render {
                job,
                progress,
                previous,
                cancelled,
                active: true,
                retry: None,
            },
        );
        self.queue.push_back(key);
        Progress::Working
    }

    /// Drops the stack's other renders.
    pub fn keep_only(&mut self, stack: &StackName, jobs: &[&Arc<Job>]) {
        let wanted: HashSet<_> = jobs.iter().map(|job| &job.source).collect();
        let own = self
            .all
            .range((stack.clone(), Arc::default())..)
            .map(|(key, _)| key)
            .take_while(|key| key.0 == *stack);
        for key in own
            .filter(|key| !wanted.contains(&key.1))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.all.remove(&key);
        }
    }

    /// Returns the stacks that stopped waiting.
    pub fn set_cluster(&mut self, cluster: Cluster) -> Vec<StackName> {
        self.cluster = cluster;
        let mut woken = Vec::new();
        for (key, render) in &mut self.all {
            if cluster == Cluster::Up
                && !render.active
                && matches!(render.progress, Progress::NeedsCluster)
            {
                (render.progress, render.active) = (Progress::Working, true);
                self.queue.push_back(key.clone());
                woken.push(key.0.clone());
            }
        }
        woken
    }

    /// The error stays on show until the new try ends. `lasting` takes in those that no wait would mend.
    pub fn retry_failed(&mut self, lasting: bool) {
        self.retry(|render| {
            render.retry.is_some()
                || lasting && matches!(&render.progress, Progress::Done(read) if !read.diagnostics.is_empty())
        });
    }

    fn retry(&mut self, is_due: impl Fn(&Render) -> bool) {
        for (key, render) in self
            .all
            .iter_mut()
            .filter(|(_, render)| !render.active && is_due(render))
        {
            render.active = true;
            self.queue.push_back(key.clone());
        }
    }

    pub fn forgo_retries(&mut self) {
        self.all.values_mut().for_each(|render| render.retry = None);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.running.is_empty()
    }

    /// Starts what may start. Returns when to call again, if no job ends before.
    pub fn advance(&mut self, config: &Arc<Config>) -> Option<Instant> {
        let now = Instant::now();
        self.retry(|render| render.retry.is_some_and(|(due, _)| due <= now));
        let slow_at = |running: &[(_, Instant)]| -> Vec<Instant> {
            running
                .iter()
                .map(|(_, start)| *start + SLOW)
                .filter(|at| *at > now)
                .collect()
        };
        while self.running.len() < MOST && slow_at(&self.running).len() < AT_ONCE {
            let Some(key) = self.queue.pop_front() else {
                break;
            };
            self.start(key, config);
        }
        let retries = self
            .all
            .values()
            .filter(|render| !render.active)
            .filter_map(|render| Some(render.retry?.0));
        retries
            .chain(
                slow_at(&self.running)
                    .into_iter()
                    .filter(|_| !self.queue.is_empty()),
            )
            .min()
    }

    fn start(&mut self, key: Key, config: &Arc<Config>) {
        let is_running = |render: &Render| {
            self.running
                .iter()
                .any(|(token, _)| Arc::ptr_eq(token, &render.cancelled))
        };
        let Some(render) = self
            .all
            .get(&key)
            .filter(|render| render.active && !is_running(render))
        else {
            return;
        };
        let (job, token, finished) = (
            render.job.clone(),
            render.cancelled.clone(),
            self.finished.0.clone(),
        );
        let workshop = Workshop {
            config: config.clone(),
            cache: self.cache.clone(),
            cluster: self.cluster,
            cancelled: token.clone(),
        };
        self.running.push((token.clone(), Instant::now()));
        let unstarted = |error| Finished {
            key: key.clone(),
            token: render.cancelled.clone(),
            result: Err(Failure::Passing(
                render
                    .job
                    .diagnostic(format!("cannot start a thread: {error}")),
            )),
        };
        let own_key = key.clone();
        let work = move || {
            let rendered = crate::panics::catch(|| {
                crate::panics::fail_point("render");
                job.run(&workshop)
            });
            let result = rendered
                .unwrap_or_else(|error| Err(Failure::Passing(job.diagnostic(error.to_string()))));
            let _ = finished.send(Finished {
                key: own_key,
                token,
                result,
            });
        };
        if let Err(error) = super::parser_thread("render").spawn(work) {
            let _ = self.finished.0.send(unstarted(error));
        }
    }

    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<News> {
        let Finished { key, token, result } = self.finished.1.recv().await?;
        self.running
            .retain(|(other, _)| !Arc::ptr_eq(other, &token));
        let render = self
            .all
            .get_mut(&key)
            .filter(|render| Arc::ptr_eq(&render.cancelled, &token))?;
        let waited = render.retry.take().map(|(_, wait)| wait);
        render.active = false;
        render.progress = match result {
            Ok(mut read) => {
                render
                    .previous
                    .iter()
                    .for_each(|previous| read.reuse(&previous.objects));
                Progress::Done(render.previous.insert(Arc::new(read)).clone())
            }
            Err(Failure::Lasting(diagnostics)) => {
                Progress::Done(Arc::new(Yield::faulted(diagnostics)))
            }
            Err(Failure::Passing(diagnostic)) => {
                let wait = waited.map_or(FIRST_RETRY, |wait| LAST_RETRY.min(wait * 2));
                render.retry = Some((Instant::now() + wait, wait));
                Progress::Done(Arc::new(Yield::faulted(vec![diagnostic])))
            }
            Err(Failure::NeedsCluster) if self.cluster == Cluster::Down => Progress::NeedsCluster,
            // It came up meanwhile.
            Err(Failure::NeedsCluster) => {
                render.active = true;
                self.queue.push_back(key);
                return None;
            }
            Err(Failure::Outdated) => {
                self.all.remove(&key);
                return Some(News::Outdated(key.0));
            }
        };
        Some(News::Rendered(key.0))
    }
}
