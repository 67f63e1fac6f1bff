//! The thread that follows the directories, and its handle.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::catalog::{Catalog, Handled};
use super::guard::config_lag::ConfigLag;
use super::guard::had_content::HadContent;
use super::read::observer::FileAccess;
use super::watch::file_stamp::Turn;
use super::watch::interests::WatchOwner;
use super::watch::mounts::Mounts;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::disk::Cipher;
use crate::render::{self, ClusterAccess, RenderCache, RenderEvent, RenderQueue};
use crate::sources::batch::SourceBatch;
use crate::sources::charts::Charts;
use crate::sources::order::directory_paths;
use crate::stack::{Layer, LayerState, Layers, RenderOrder, SourceUpdate, StackName};
use crate::status::{Board, Notice};
use crate::{panics, timing};

/// Without inotify, polling rests for this long, or for `POLL_REST` times as long as a scan took.
const POLL: Duration = Duration::from_secs(1);
const POLL_REST: u32 = 30;

/// What the handle wants of the thread. Only the latest value counts.
#[derive(Clone)]
struct Orders {
    config: Arc<Config>,
    scan: u64,
    /// Counted, so that the same number asked for twice is answered twice.
    rescans: u64,
    resyncs: u64,
    /// How often the charts were to be fetched at once.
    chart_fetches: u64,
    cluster: ClusterAccess,
    /// The latest for each stack.
    renders: BTreeMap<StackName, RenderOrder>,
}

/// The thread, and any program that it runs, ends when this is dropped.
pub struct LocalLayers(watch::Sender<Orders>);

impl LocalLayers {
    /// The first batch is complete and has scan 0. Later ones carry only what changed. With no `cipher`, the state
    /// directory is left alone.
    pub fn start(
        config: Arc<Config>,
        cipher: Option<Cipher>,
        board: Board,
        out: mpsc::Sender<SourceBatch>,
    ) -> Self {
        let first = Orders {
            config: config.clone(),
            scan: 0,
            rescans: 0,
            resyncs: 0,
            chart_fetches: 0,
            cluster: ClusterAccess::Down,
            renders: BTreeMap::new(),
        };
        let (sender, orders) = watch::channel(first.clone());
        let thread_out = out.clone();
        let follow = move || match runtime() {
            Ok(runtime) => runtime
                .block_on(DirectoryFollower::new(first, cipher, board).run(orders, &thread_out)),
            Err(error) => report_unstarted(&first.config, &error, &thread_out),
        };
        if let Err(error) = render::parser_thread("sources").spawn(follow) {
            report_unstarted(&config, &error, &out);
        }
        Self(sender)
    }

    /// Rereads everything. A batch follows, even an empty one, whose `scan` is at least this.
    pub fn rescan(&self, scan: u64) {
        self.0.send_modify(|orders| {
            orders.scan = orders.scan.max(scan);
            orders.rescans += 1;
        });
    }

    /// Looks for changes that raised no event. Manifests whose inodes show none are read only in their turn.
    pub fn resync(&self) {
        self.0.send_modify(|orders| orders.resyncs += 1);
    }

    /// Has the charts that may have a newer version fetched now. Their stacks are pending until then.
    pub fn fetch_charts(&self) {
        self.0.send_modify(|orders| orders.chart_fetches += 1);
    }

    pub fn reconfigure(&self, config: Arc<Config>) {
        self.0.send_modify(|orders| orders.config = config);
    }

    pub fn render(&self, stack: StackName, order: RenderOrder) {
        self.0.send_modify(|orders| {
            orders.renders.insert(stack, order);
        });
    }

    pub fn set_cluster(&self, cluster: ClusterAccess) {
        self.0.send_if_modified(|orders| {
            let has_changed = orders.cluster != cluster;
            orders.cluster = cluster;
            has_changed
        });
    }
}

/// Whether what the catalog holds may be sent.
#[derive(Clone, Copy, PartialEq)]
enum Settling {
    /// Files were read while others still changed, so the whole may be a mix of old and new.
    Unsettled,
    /// A burst has just ended. Orders get their turn now even if the next has begun, or endless saving would starve
    /// them.
    JustSettled,
    Settled,
}

struct DirectoryFollower {
    catalog: Catalog,
    files: FileAccess,
    renders: RenderQueue,
    /// The orders that have been carried out.
    done: Orders,
    board: Board,
    settling: Settling,
    config_lag: ConfigLag,
    /// A batch must be sent even if it is empty: the first, or the answer to a rescan.
    owes_batch: bool,
    /// The time of the next poll, while inotify does not work.
    poll_at: Option<Instant>,
    turn: Turn,
}

impl DirectoryFollower {
    fn new(orders: Orders, cipher: Option<Cipher>, board: Board) -> Self {
        let config = &orders.config;
        let had_content = match cipher {
            Some(_) => HadContent::open(config),
            None => HadContent::default(),
        };
        let charts = match cipher {
            Some(_) => Charts::open(&config.state_dir),
            None => Charts::read_only(&config.state_dir),
        };
        let cache = cipher.map(|cipher| RenderCache::new(&config.state_dir, cipher));
        let mut files = FileAccess::new(had_content);
        files.audits.require_inventories();
        Self {
            catalog: Catalog::new(config.clone(), charts),
            files,
            renders: RenderQueue::new(cache, orders.cluster),
            done: orders,
            board,
            settling: Settling::Unsettled,
            config_lag: ConfigLag::default(),
            owes_batch: true,
            poll_at: None,
            turn: Turn::default(),
        }
    }

    async fn run(mut self, mut orders: watch::Receiver<Orders>, out: &mpsc::Sender<SourceBatch>) {
        let mounts = Mounts::watch();
        render::clear_abandoned_stages();
        self.scan();
        self.conclude_reading();
        loop {
            if let Some(batch) = self.take_batch() {
                let Ok(()) = out.send(batch).await else {
                    return;
                };
            }
            let renders_due = self.renders.advance(&self.done.config);
            let charts_due = self.catalog.charts().advance(&self.done.config);
            let lag_due = self.config_lag.due();
            let files_due = self.files.watcher.due();
            let activity_due = match self.settling {
                Settling::Unsettled => None,
                _ if lag_due.is_some() => None,
                Settling::JustSettled | Settling::Settled => self.files.watcher.activity_due(),
            };
            // A scan in the middle of a save would find the file missing.
            let may_scan =
                self.settling == Settling::JustSettled || !self.files.watcher.is_in_burst();
            if self.settling == Settling::JustSettled {
                self.settling = Settling::Settled;
            }
            tokio::select! {
                biased;
                changed = orders.changed(), if may_scan => {
                    let Ok(()) = changed else { return };
                    let latest = orders.borrow_and_update().clone();
                    self.obey(latest);
                }
                () = wait_until(files_due) => self.read_changes(),
                () = wait_until(self.poll_at), if may_scan => self.scan(),
                () = mounts.changed(), if may_scan => self.catalog.notice_mounts(&mut self.files, &mut self.renders),
                () = std::future::ready(()), if may_scan && self.catalog.is_unfinished() => self.resume(),
                // The remaining branches end no burst.
                event = self.renders.next() => {
                    if let Some(event) = event {
                        self.handle(event);
                    }
                    continue;
                }
                stacks = self.catalog.charts().next() => {
                    for stack in stacks {
                        self.handle(RenderEvent::Outdated(stack));
                    }
                    continue;
                }
                () = wait_until(charts_due) => continue,
                () = wait_until(lag_due) => continue,
                () = wait_until(renders_due) => continue,
                () = wait_until(activity_due) => continue,
                () = self.files.watcher.listen() => continue,
            }
            self.conclude_reading();
        }
    }

    /// A stack that is read between two bursts may already have the files of the next, without their variables.
    fn handle(&mut self, event: RenderEvent) {
        let handled = self
            .catalog
            .handle(event, &mut self.files, &mut self.renders);
        if handled == Handled::ByReading {
            self.files.watcher.drain();
            if self.files.watcher.is_in_burst() {
                self.settling = Settling::Unsettled;
            }
        }
    }

    fn conclude_reading(&mut self) {
        let is_at_rest = self.files.watcher.conclude();
        self.settling = if is_at_rest {
            Settling::JustSettled
        } else {
            Settling::Unsettled
        };
    }

    fn take_batch(&mut self) -> Option<SourceBatch> {
        if self.settling == Settling::Unsettled
            || self.config_lag.is_behind(&self.done.config, &self.board)
        {
            return None;
        }
        let updates = self
            .catalog
            .take_updates(&mut self.files, &mut self.renders);
        self.report_polling();
        let unpinned = self.catalog.unpinned_warning();
        self.board.notice("unpinned", unpinned.map(Notice::warning));
        let replacements = self.catalog.replacements_across_sources();
        self.board
            .notice("namesakes", replacements.map(Notice::warning));
        if updates.is_empty() && !self.owes_batch {
            return None;
        }
        self.owes_batch = false;
        Some(SourceBatch {
            updates,
            scan: self.done.scan,
        })
    }

    fn obey(&mut self, orders: Orders) {
        let (old, new) = (&self.done.config, &orders.config);
        let programs_changed = old.sops != new.sops
            || old.programs != new.programs
            || old.kubeconfig != new.kubeconfig;
        let files_changed = old.directories != new.directories
            || old.vars != new.vars
            || old.shipped.decrypted != new.shipped.decrypted
            || old.sources != new.sources;
        let charts_asked = orders.chart_fetches != self.done.chart_fetches
            || old.helm_repositories != new.helm_repositories;
        let rescan_asked = orders.rescans != self.done.rescans;
        let resync_asked = orders.resyncs != self.done.resyncs;
        for (stack, order) in &orders.renders {
            if self.done.renders.get(stack) != Some(order) {
                let event = self.renders.order(stack, *order);
                self.handle(event);
            }
        }
        self.done = orders;
        self.owes_batch |= rescan_asked;
        self.catalog.set_config(self.done.config.clone());
        for event in self.renders.set_cluster(self.done.cluster) {
            self.handle(event);
        }
        if charts_asked {
            for stack in self.catalog.charts().fetch_now() {
                self.handle(RenderEvent::Outdated(stack));
            }
        }
        if programs_changed {
            self.renders.retry_all_failed();
        }
        if rescan_asked || programs_changed || files_changed {
            self.renders.retry_transient();
            self.scan();
        } else if resync_asked {
            self.renders.retry_transient();
            self.resync();
        }
    }

    fn resync(&mut self) {
        self.turn = self.turn.next();
        self.files.resync = Some(self.turn);
        self.scan();
        self.files.resync = None;
    }

    fn resume(&mut self) {
        self.files.watcher.begin_reading();
        self.catalog.resume(&mut self.files);
    }

    fn read_changes(&mut self) {
        self.files.watcher.begin_reading();
        let Some(changed) = self.files.watcher.take_changes(Instant::now()) else {
            self.scan();
            return;
        };
        if changed
            .iter()
            .any(|(owner, _)| *owner == WatchOwner::AgeKey)
        {
            self.watch_age_key();
            self.renders.retry_all_failed();
        }
        self.catalog
            .update(changed, &mut self.files, &mut self.renders);
    }

    fn scan(&mut self) {
        panics::fail_point("sources");
        let start = Instant::now();
        self.files.watcher.engage();
        self.files.watcher.begin_reading();
        self.watch_age_key();
        self.catalog.scan(&mut self.files, &mut self.renders);
        let rest = POLL.max(start.elapsed() * POLL_REST);
        self.poll_at = self.files.watcher.warning().map(|_| Instant::now() + rest);
    }

    /// The key is no input of a job, but a file that could not be decrypted deserves another try when it changes.
    fn watch_age_key(&mut self) {
        let mut observer = self.files.observer(WatchOwner::AgeKey);
        observer.forget_all();
        let key = self.done.config.sops.age_key_file.as_deref();
        if let Some(key) = key.and_then(|key| key.to_str()) {
            observer.track("/", key, key);
        }
    }

    /// Watches can also run out between scans, when a new folder comes.
    fn report_polling(&mut self) {
        let warning = self.files.watcher.warning();
        if warning.is_some() && self.poll_at.is_none() {
            self.poll_at = Some(Instant::now() + POLL);
        }
        self.board.notice("files", warning.map(Notice::warning));
    }
}

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

fn report_unstarted(config: &Config, error: &io::Error, out: &mpsc::Sender<SourceBatch>) {
    // It is the only batch, so there is room for it, and it answers every scan.
    let _ = out.try_send(SourceBatch {
        updates: unstarted(config, error),
        scan: u64::MAX,
    });
}

/// No directory counts as read, which holds all pruning.
pub fn unstarted(config: &Config, error: &io::Error) -> Vec<SourceUpdate> {
    let layers = directory_paths(config).into_iter().map(|path| {
        let error = Diagnostic::new(format!("cannot start reading: {error}")).in_file(&path);
        Layer::directory(path.to_string_lossy().into(), LayerState::Unreadable(error))
    });
    vec![SourceUpdate::Layers(Layers::above_builtins(layers))]
}

/// A time that has passed ends the wait at once, and not at the timer's next millisecond. In a biased `select!` with
/// a busy inotify branch, that is what gives a due branch its turn.
pub async fn wait_until(due: Option<Instant>) {
    if due.is_none_or(|due| due > Instant::now()) {
        timing::sleep_until(due).await;
    }
}
