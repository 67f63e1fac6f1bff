//! The thread that follows the files, and a single reading for commands that need no more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::cache::Cache;
use super::catalog::Catalog;
use super::job::Cluster;
use super::renders::{News, Renders};
use crate::config::Config;
use crate::disk::Cipher;
use crate::files::{Filled, Mounts};
use crate::object::{Diagnostic, Layer, LayerState, Layers, SourceUpdate};
use crate::status::{Board, Notice};

/// Polling rests for this long, or for `POLL_REST` times as long as a scan took.
const POLL: Duration = Duration::from_secs(1);
const POLL_REST: u32 = 30;

#[derive(Debug)]
pub struct SourceBatch {
    pub updates: Vec<SourceUpdate>,
    /// The highest number given to [`Sources::rescan`] before the files were read.
    pub scan: u64,
}

#[derive(Clone)]
struct Orders {
    config: Arc<Config>,
    scan: u64,
    /// Counted, so that the same number asked for twice is answered twice.
    rescans: u64,
    reachable: bool,
}

/// Its thread, and any program that it runs, ends when it is dropped.
pub struct Sources(watch::Sender<Orders>);

impl Sources {
    /// The first batch is complete and has scan 0. Later ones carry only what changed.
    pub fn start(
        config: Arc<Config>,
        cache: Option<Cipher>,
        board: Board,
        out: mpsc::Sender<SourceBatch>,
    ) -> Self {
        let keeps_state = cache.is_some();
        let renders = Renders::new(
            cache.map(|cipher| Cache::new(&config.state_dir, cipher)),
            Cluster::Down,
        );
        let done = Orders {
            config: config.clone(),
            scan: 0,
            rescans: 0,
            reachable: false,
        };
        let (sender, orders) = watch::channel(done.clone());
        let fallback = out.clone();
        let follow = move || {
            let filled = if keeps_state {
                Filled::open(&config)
            } else {
                Filled::default()
            };
            let follower = Follower {
                catalog: Catalog::new(config.clone(), renders, filled),
                done,
                board,
                poll_at: None,
            };
            if let Err(error) =
                runtime().map(|runtime| runtime.block_on(follower.run(orders, &out)))
            {
                let _ = out.try_send(SourceBatch {
                    updates: unstarted(&config, &error),
                    scan: u64::MAX,
                });
            }
        };
        if let Err(error) = super::parser_thread("sources").spawn(follow) {
            let _ = fallback.try_send(SourceBatch {
                updates: unstarted(&sender.borrow().config, &error),
                scan: u64::MAX,
            });
        }
        Self(sender)
    }

    /// Rereads everything. A batch follows, even an empty one, whose `scan` is at least this.
    pub fn rescan(&self, scan: u64) {
        self.0.send_modify(|orders| {
            (orders.scan, orders.rescans) = (orders.scan.max(scan), orders.rescans + 1)
        });
    }

    pub fn reconfigure(&self, config: Arc<Config>) {
        self.0.send_modify(|orders| orders.config = config);
    }

    /// A chart that needs rendering waits for the cluster, so that `lookup` finds what is there.
    pub fn cluster_reachable(&self, reachable: bool) {
        self.0.send_if_modified(|orders| {
            std::mem::replace(&mut orders.reachable, reachable) != reachable
        });
    }
}

/// Blocks until every render has ended. Writes nothing but programs that it has to install.
pub fn read_once(config: &Config, with_cluster: bool) -> Vec<SourceUpdate> {
    let read = || {
        let cluster = if with_cluster {
            Cluster::Up
        } else {
            Cluster::Unused
        };
        let renders = Renders::new(Cache::read_only(&config.state_dir), cluster);
        let catalog = Catalog::new(Arc::new(config.clone()), renders, Filled::read_only(config));
        runtime().map(|runtime| runtime.block_on(read_to_the_end(catalog)))
    };
    let read = std::thread::scope(|scope| {
        let reader = super::parser_thread("sources").spawn_scoped(scope, read)?;
        reader
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    read.unwrap_or_else(|error| unstarted(config, &error))
}

async fn read_to_the_end(mut catalog: Catalog) -> Vec<SourceUpdate> {
    let mut latest = BTreeMap::new();
    let mut covers = Vec::new();
    catalog.scan();
    loop {
        for update in catalog.updates() {
            match &update {
                SourceUpdate::Layers(_) => latest.insert(None, update),
                SourceUpdate::Stack { name, .. } => latest.insert(Some(name.clone()), update),
                SourceUpdate::Removed(name) => latest.remove(&Some(name.clone())),
                SourceUpdate::Cover { .. } => {
                    covers.push(update);
                    continue;
                }
                SourceUpdate::Activity { .. } => continue,
            };
        }
        catalog.renders.forgo_retries();
        let due = catalog.renders.advance(&catalog.config);
        if catalog.renders.is_idle() {
            return latest.into_values().chain(covers).collect();
        }
        tokio::select! {
            news = catalog.renders.next() => news.into_iter().for_each(|news| catalog.hear(news)),
            () = until(due) => {}
        }
    }
}

struct Follower {
    catalog: Catalog,
    /// The orders that have been carried out.
    done: Orders,
    board: Board,
    poll_at: Option<Instant>,
}

impl Follower {
    async fn run(mut self, mut orders: watch::Receiver<Orders>, out: &mpsc::Sender<SourceBatch>) {
        let mounts = Mounts::watch();
        super::stage::clear_abandoned();
        self.scan();
        let mut owed = true;
        // Files were read while others still changed, so the whole may be a mix of old and new.
        let mut unsettled = !self.catalog.watcher.conclude();
        // Gives orders their turn even when one burst follows another without end.
        let mut concluded = false;
        loop {
            if !unsettled {
                let updates = self.catalog.updates();
                self.report_trouble();
                let batch = SourceBatch {
                    updates,
                    scan: self.done.scan,
                };
                if (std::mem::take(&mut owed) || !batch.updates.is_empty())
                    && out.send(batch).await.is_err()
                {
                    return;
                }
            }
            let renders_due = self.catalog.renders.advance(&self.catalog.config);
            let files_due = self.catalog.watcher.due();
            let activity_due = self.catalog.watcher.activity_due().filter(|_| !unsettled);
            let between_bursts =
                std::mem::take(&mut concluded) || !self.catalog.watcher.is_in_burst();
            let Catalog {
                watcher, renders, ..
            } = &mut self.catalog;
            tokio::select! {
                biased;
                // A scan in the middle of a save would find the file missing.
                changed = orders.changed(), if between_bursts => {
                    let (Ok(()), orders) = (changed, orders.borrow_and_update().clone()) else { return };
                    owed |= self.obey(orders);
                }
                () = until(files_due) => match self.catalog.watcher.take(Instant::now()) {
                    Some(changed) => self.catalog.update(changed),
                    None => self.scan(),
                },
                () = until(self.poll_at), if between_bursts => self.scan(),
                Some(()) = mounts.changed(), if between_bursts => self.catalog.notice_mounts(),
                news = renders.next() => {
                    news.into_iter().for_each(|news| self.catalog.hear(news));
                    continue;
                }
                () = until(renders_due) => continue,
                () = until(activity_due) => continue,
                () = watcher.listen() => continue,
            }
            concluded = self.catalog.watcher.conclude();
            unsettled = !concluded;
        }
    }

    /// Returns whether a batch is owed.
    fn obey(&mut self, orders: Orders) -> bool {
        let (old, new) = (&self.done.config, &orders.config);
        let tools_changed = (&old.sops, &old.programs, &old.kubeconfig)
            != (&new.sops, &new.programs, &new.kubeconfig);
        let files_changed = (&old.directories, &old.vars) != (&new.directories, &new.vars);
        let asked = orders.rescans != self.done.rescans;
        self.catalog.config = new.clone();
        let woken = self.catalog.renders.set_cluster(if orders.reachable {
            Cluster::Up
        } else {
            Cluster::Down
        });
        woken
            .into_iter()
            .for_each(|stack| self.catalog.hear(News::Rendered(stack)));
        if asked || tools_changed || files_changed {
            self.catalog.renders.retry_failed(tools_changed);
            self.scan();
        }
        self.done = orders;
        asked
    }

    fn scan(&mut self) {
        crate::panics::fail_point("sources");
        let start = Instant::now();
        self.catalog.watcher.engage();
        self.catalog.scan();
        self.poll_at = self
            .catalog
            .watcher
            .trouble()
            .map(|_| Instant::now() + POLL.max(start.elapsed() * POLL_REST));
    }

    fn report_trouble(&mut self) {
        let trouble = self.catalog.watcher.trouble();
        if trouble.is_some() {
            self.poll_at.get_or_insert_with(|| Instant::now() + POLL);
        }
        let diagnostic = trouble.map(|(cause, remedy)| {
            Diagnostic::new(format!(
                "{cause}, so the manifests are polled and changes take seconds"
            ))
            .with_remedy(remedy)
        });
        self.board.notice("files", diagnostic.map(Notice::warning));
    }
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

/// No directory counts as read, which holds all pruning.
fn unstarted(config: &Config, error: &std::io::Error) -> Vec<SourceUpdate> {
    let states = config.directories.iter().map(|path| {
        let diagnostic = Diagnostic::new(format!("cannot start reading: {error}")).in_file(path);
        Layer::directory(
            path.to_string_lossy().into(),
            LayerState::Unreadable(diagnostic),
        )
    });
    vec![SourceUpdate::Layers(Layers::above_builtins(states))]
}

async fn until(due: Option<Instant>) {
    match due {
        Some(due) if due <= Instant::now() => {}
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}
