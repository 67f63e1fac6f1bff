//! One thread for each source, so that a server that hangs holds up nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::fetch::{Condition, Fetch};
use super::refusal::LastRefusal;
use super::review::{Depth, review};
use super::{archive, bundle, git, oci};
use crate::config::{Config, Source, SourceKind};
use crate::sources::order::expanded_paths;
use crate::sources::snapshots::{Snapshots, Trust};
use crate::sources::unused::giving_way;
use crate::stack::{LayerState, SourceUpdate};
use crate::status::Board;
use crate::transfer::{Cancellation, Failure, Pace, STALL};
use crate::{heap, panics};

/// Readers check each file that they use. The rest are checked by the first poll after this time, so as not to slow
/// the start, and then daily.
const FIRST_CHECK: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// Dropping it stops every fetch, at the latest before its swap.
pub struct Fetchers {
    board: Board,
    by_name: BTreeMap<String, Fetcher>,
}

/// Dropped once a fetch that began after it was sent has ended.
type Waiter = oneshot::Sender<()>;

enum Request {
    Fetch {
        _waiter: Waiter,
    },
    /// The server is asked only if the snapshot cannot be put right without it.
    Review,
}

struct Fetcher {
    task: FetchTask,
    link: PathBuf,
    requests: mpsc::Sender<Request>,
    /// These two are as the readers last said.
    is_unreadable: Arc<AtomicBool>,
    is_verified: bool,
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

    /// Has a source reviewed as soon as its readers find it unreadable, or no longer verified.
    pub fn observe(&mut self, update: &SourceUpdate) {
        for (name, fetcher) in &mut self.by_name {
            let has_worsened = match update {
                SourceUpdate::Layers(layers) => {
                    let is_unreadable = layers.directories().any(|layer| {
                        layer.snapshot.as_deref() == fetcher.link.to_str()
                            && matches!(layer.state, LayerState::Unreadable(_))
                    });
                    let was = fetcher.is_unreadable.swap(is_unreadable, Ordering::Relaxed);
                    is_unreadable && !was
                }
                SourceUpdate::Inputs(inputs) => {
                    let mut sources = inputs.sources.iter();
                    let is_verified = sources.any(|it| it.name == *name && it.verified);
                    std::mem::replace(&mut fetcher.is_verified, is_verified) && !is_verified
                }
                _ => return,
            };
            if has_worsened {
                // A thread that is gone has posted why.
                let _ = fetcher.requests.send(Request::Review);
            }
        }
    }

    /// Ends once each source has been tried, whatever its pace says.
    pub fn fetch_now(&self) -> impl Future<Output = ()> + use<> {
        let mut tries = Vec::new();
        for fetcher in self.by_name.values() {
            let (waiter, tried) = oneshot::channel();
            // A thread that is gone has dropped the waiter.
            let _ = fetcher.requests.send(Request::Fetch { _waiter: waiter });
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
        let (requests, incoming) = mpsc::channel();
        let is_unreadable = Arc::<AtomicBool>::default();
        let cancellation = Cancellation::default();
        let thread = FetcherThread {
            config: config.clone(),
            source: task.source.clone(),
            board: board.clone(),
            is_unreadable: is_unreadable.clone(),
            check_due: Instant::now() + FIRST_CHECK,
            last_refusal: LastRefusal::default(),
            cancellation: cancellation.clone(),
        };
        let builder = std::thread::Builder::new().name("fetch".into());
        if let Err(error) = builder.spawn(move || thread.run(&incoming)) {
            let failure = Failure::transient(format!("cannot start a thread: {error}"));
            post(board, &task.source.name, Some(&failure));
        }
        Self {
            link: Snapshots::of(&config.state_dir, &task.source.name).link(),
            task,
            requests,
            is_unreadable,
            is_verified: false,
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
    is_unreadable: Arc<AtomicBool>,
    /// When every file of the snapshot is next read.
    check_due: Instant,
    last_refusal: LastRefusal,
    cancellation: Cancellation,
}

/// What a try does after its review.
type Step = fn(&Fetch, SourceKind) -> Result<(), Failure>;

impl FetcherThread {
    fn run(mut self, requests: &mpsc::Receiver<Request>) {
        let mut pace = Pace::new(&self.config, self.source.interval);
        let mut asked = Vec::new();
        loop {
            asked.extend(requests.try_iter());
            if asked.iter().any(|it| matches!(it, Request::Fetch { .. })) {
                self.check_due = Instant::now();
                self.last_refusal.forget();
            }
            let failure = self.fetch().err();
            if self.cancellation.is_cancelled() {
                return;
            }
            post(&self.board, &self.source.name, failure.as_ref());
            asked.clear();
            let due = Instant::now() + pace.after(failure.as_ref());
            loop {
                heap::trim();
                match requests.recv_timeout(due.saturating_duration_since(Instant::now())) {
                    Ok(Request::Review) if self.try_with(|_, _| Ok(())).is_ok() => continue,
                    Ok(request) => asked.push(request),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
                break;
            }
        }
    }

    fn try_with(&mut self, step: Step) -> Result<(), Failure> {
        let config = self.config.clone();
        let mut is_retry = false;
        let mut attempt = || {
            if is_retry {
                self.last_refusal.forget();
            }
            is_retry = true;
            self.review_and(step)
        };
        panics::catch(|| giving_way(&config, &mut attempt))
            .unwrap_or_else(|panic| Err(Failure::transient(panic.to_string())))
    }

    /// A fetch may take any time, but the source is not followed meanwhile. So one that misses a turn is shown.
    fn fetch(&mut self) -> Result<(), Failure> {
        let patience = self.source.interval.max(STALL);
        let (board, name) = (self.board.clone(), self.source.name.clone());
        let (running, ended) = mpsc::channel::<()>();
        let show_if_overdue = move || {
            if ended.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout) {
                let patience = humantime::format_duration(patience);
                let message = format!(
                    "its fetch has been running for over {patience}; check the link to its server"
                );
                post(&board, &name, Some(&Failure::transient(message)));
            }
        };
        std::thread::scope(|scope| {
            // With no thread for that, the fetch still runs.
            let _ = std::thread::Builder::new().spawn_scoped(scope, show_if_overdue);
            let outcome = self.try_with(ask_server);
            drop(running);
            outcome
        })
    }

    /// Fails too if the snapshot is left damaged, or signed by a key that no longer counts.
    fn review_and(&mut self, step: Step) -> Result<(), Failure> {
        let kind = self.source.kind();
        let kind = kind.ok_or_else(|| Failure::refused("it has no kind"))?;
        let fetch = &Fetch::begin(
            &self.config,
            &self.source,
            &self.cancellation,
            &self.last_refusal,
        )?;
        let is_unreadable = self.is_unreadable.load(Ordering::Relaxed);
        let depth = if is_unreadable || self.check_due <= Instant::now() {
            Depth::Files
        } else {
            Depth::Notes
        };
        let trust = review(fetch, kind, depth);
        if is_unreadable && fetch.condition() == Condition::Whole {
            fetch.renew_link();
        }
        let outcome = step(fetch, kind);
        if fetch.condition() == Condition::Damaged {
            const DAMAGED: &str = "its files on this node are damaged";
            outcome
                .map_err(|failure| failure.of(format_args!("{DAMAGED}, and cannot be fetched")))?;
            return Err(Failure::refused(format!(
                "{DAMAGED}; offer the revision again"
            )));
        }
        if depth == Depth::Files {
            self.check_due = Instant::now() + CHECK_INTERVAL;
        }
        outcome?;
        if trust == Trust::Withdrawn && !fetch.is_verified() {
            return Err(Failure::refused(
                "the revision that this node has is signed by no key that `verify` trusts now; offer one that is, or put the key back",
            ));
        }
        Ok(())
    }
}

/// One try, beside the source's own fetcher, for whoever has to know how it ends. Blocks.
pub(super) fn fetch_once(
    config: Arc<Config>,
    source: Source,
    cancellation: Cancellation,
) -> Result<(), Failure> {
    let mut thread = FetcherThread {
        config,
        source,
        board: Board::default(),
        is_unreadable: Arc::default(),
        check_due: Instant::now() + CHECK_INTERVAL,
        last_refusal: LastRefusal::default(),
        cancellation,
    };
    thread.try_with(ask_server)
}

fn ask_server(fetch: &Fetch, kind: SourceKind) -> Result<(), Failure> {
    let outcome = match kind {
        SourceKind::Git(source) => git::fetch(fetch, source),
        SourceKind::Oci(source) => oci::fetch(fetch, source),
        SourceKind::Archive(source) => archive::fetch(fetch, source),
        SourceKind::Bundle(source) => match &source.url {
            Some(url) => bundle::from_server(fetch, source, url).map_err(|it| it.of(url)),
            None => bundle::from_stick(fetch, &source.path.clone().unwrap_or_default()),
        },
    };
    fetch.cancellation.check()?;
    let adopted = fetch.adopt_if_unchecked();
    outcome.and(adopted)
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
