//! One thread for each source, so that a server that hangs holds up nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use super::fetch::Fetch;
use super::{archive, bundle, git, oci};
use crate::config::{Config, Source, SourceKind};
use crate::sources::order::expanded_paths;
use crate::status::Board;
use crate::transfer::{Cancellation, Failure, Pace};
use crate::{heap, panics};

/// Dropping it stops every fetch, at the latest before its swap.
pub struct Fetchers {
    board: Board,
    by_name: BTreeMap<String, Fetcher>,
}

/// Dropped once a fetch that began after it was sent has ended.
type Waiter = oneshot::Sender<()>;

struct Fetcher {
    task: FetchTask,
    requests: mpsc::Sender<Waiter>,
    cancellation: Cancellation,
}

/// All of the config that a fetch depends on.
#[derive(PartialEq)]
struct FetchTask {
    source: Source,
    paths: Option<Vec<PathBuf>>,
    imported_images: Option<PathBuf>,
}

impl Fetchers {
    /// Each source is fetched at once, and then at its pace. The caller holds the state directory's lock.
    pub fn start(config: &Arc<Config>, board: Board) -> Self {
        let mut fetchers = Self {
            board,
            by_name: BTreeMap::new(),
        };
        fetchers.reconfigure(config);
        fetchers
    }

    /// A source whose settings have changed starts afresh.
    pub fn reconfigure(&mut self, config: &Arc<Config>) {
        let mut before = std::mem::take(&mut self.by_name);
        for source in config.followed_sources() {
            let task = FetchTask {
                source: source.clone(),
                paths: expanded_paths(source, config).ok(),
                imported_images: bundle::imported_images(config),
            };
            let unchanged = before.remove(&source.name).filter(|old| old.task == task);
            let fetcher = unchanged.unwrap_or_else(|| Fetcher::start(task, config, &self.board));
            self.by_name.insert(source.name.clone(), fetcher);
        }
        drop(before);
        self.board.edit(|posted| {
            let errors = &mut posted.fetch_errors;
            errors.retain(|name, _| self.by_name.contains_key(name));
        });
    }

    /// Ends once each source has been tried, whatever its pace says.
    pub fn fetch_now(&self) -> impl Future<Output = ()> + use<> {
        let mut tries = Vec::new();
        for fetcher in self.by_name.values() {
            let (waiter, tried) = oneshot::channel();
            // A thread that is gone has dropped the waiter.
            let _ = fetcher.requests.send(waiter);
            tries.push(tried);
        }
        async {
            for tried in tries {
                let _ = tried.await;
            }
        }
    }
}

impl Fetcher {
    fn start(task: FetchTask, config: &Arc<Config>, board: &Board) -> Self {
        let (requests, waiters) = mpsc::channel();
        let cancellation = Cancellation::default();
        let thread = FetcherThread {
            config: config.clone(),
            source: task.source.clone(),
            board: board.clone(),
            cancellation: cancellation.clone(),
        };
        let builder = std::thread::Builder::new().name("fetch".into());
        if let Err(error) = builder.spawn(move || thread.run(&waiters)) {
            let failure = Failure::transient(format!("cannot start a thread: {error}"));
            post(board, &task.source.name, Some(&failure));
        }
        Self {
            task,
            requests,
            cancellation,
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

struct FetcherThread {
    config: Arc<Config>,
    source: Source,
    board: Board,
    cancellation: Cancellation,
}

impl FetcherThread {
    fn run(&self, requests: &mpsc::Receiver<Waiter>) {
        let mut pace = Pace::new(&self.config, self.source.interval);
        let mut waiters = Vec::new();
        loop {
            waiters.extend(requests.try_iter());
            let failure = panics::catch(|| self.fetch())
                .unwrap_or_else(|panic| Err(Failure::transient(panic.to_string())))
                .err();
            if self.cancellation.is_cancelled() {
                return;
            }
            post(&self.board, &self.source.name, failure.as_ref());
            waiters.clear();
            heap::release();
            match requests.recv_timeout(pace.after(failure.as_ref())) {
                Ok(waiter) => waiters.push(waiter),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn fetch(&self) -> Result<(), Failure> {
        let fetch = &Fetch::begin(&self.config, &self.source, &self.cancellation)?;
        match self.source.kind() {
            Some(SourceKind::Git(source)) => git::fetch(fetch, source),
            Some(SourceKind::Oci(source)) => oci::fetch(fetch, source),
            Some(SourceKind::Archive(source)) => archive::fetch(fetch, source),
            Some(SourceKind::Bundle(source)) => bundle::fetch(fetch, source),
            None => Err(Failure::refused("it has no kind")),
        }
    }
}

/// Logs it if it is new.
fn post(board: &Board, source: &str, failure: Option<&Failure>) {
    board.edit(|posted| {
        let error = failure.map(Failure::to_string);
        let earlier = match &error {
            Some(error) => posted.fetch_errors.insert(source.into(), error.clone()),
            None => posted.fetch_errors.remove(source),
        };
        match error {
            _ if error == earlier => {}
            Some(error) => tracing::warn!("source {source}: {error}"),
            None => tracing::info!("source {source} can be fetched again"),
        }
    });
}
