//! All layers as one stream of batches for the daemon, or as one reading for a command.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use futures::future::OptionFuture;
use tokio::sync::{mpsc, oneshot};

use super::batch::SourceBatch;
use super::builtin::{self, BuiltinLayer, Readings};
use super::local::{self, LocalLayers, OrderOf};
use super::remote::Fetchers;
use super::snapshots;
use crate::config::Config;
use crate::disk::{Cipher, ReadError};
use crate::panics;
use crate::render::{self, ClusterAccess};
use crate::stack::{Chart, NextRevision, ReleaseOrder, RenderOrder, SourceUpdate, StackName};
use crate::status::Board;

/// Whether a single reading may ask the apiserver, as a chart's `lookup` does.
#[derive(Clone, Copy)]
pub enum ClusterUse {
    Offline,
    Online,
}

/// Fails if a newer release has written a file that this room keeps.
pub fn refuse_newer_formats(state_dir: &Path) -> Result<(), ReadError> {
    local::refuse_newer_formats(state_dir)?;
    snapshots::refuse_newer(state_dir)
}

/// Every stack of every layer, with each source as it was last fetched. Blocks until every render has ended, and
/// writes nothing but programs that it has to install.
pub fn read_once(config: &Config, cluster: ClusterUse) -> Vec<SourceUpdate> {
    let as_install = |_: &StackName, chart: &Chart| ReleaseOrder {
        inputs: chart.inputs,
        revision: NextRevision::Known(1),
        has_crds: false,
    };
    read_once_as_ordered(config, cluster, &as_install)
}

/// Reads as [`read_once`] does, for a cluster in which charts may be installed already.
pub fn read_once_as_ordered(
    config: &Config,
    cluster: ClusterUse,
    order_of: OrderOf,
) -> Vec<SourceUpdate> {
    let mut builtins = BuiltinLayer::default();
    builtins.set_readings(builtin::read(config));
    let access = match cluster {
        ClusterUse::Offline => ClusterAccess::Unused,
        ClusterUse::Online => ClusterAccess::Up,
    };
    let mut updates = local::read_once(config, access, order_of);
    builtins.complete(&mut updates);
    updates
}

/// The stacks of every layer. It runs no program.
pub fn stack_names(config: &Config) -> BTreeSet<StackName> {
    let builtins = builtin::read(config).into_keys();
    builtins.chain(local::stack_names(config)).collect()
}

/// Follows every layer, and reports what changes.
///
/// # Flow
///
/// Each source has a thread that fetches it, and swaps a link. A thread of its own watches the directories and runs
/// the renders. The components are read on another, at the start and after each [`Self::reconfigure`]. The owner
/// calls [`Self::next`] in a loop, and hands each batch to the planner whole.
///
/// # Guarantees
///
/// - The first batch is complete: the layers, and every stack, built-in ones included. Later ones carry changes.
/// - A file that moves between stacks, or a replacement that gives way to its built-in, is one batch.
/// - Once a batch's `scan` reaches a number from [`Self::rescan`], all that was saved or configured before that call
///   has been reported. Such a batch always comes, even an empty one.
/// - No method waits for a disk. A component whose file hangs, as on a dead network mount, holds back the first batch
///   and the answers to scans, but no later change to a directory.
///
/// # Cancellation
///
/// Cancelling [`Self::next`] loses nothing. Dropping the value ends the thread and any program that it runs. If a
/// reading thread panics, `next` unwinds, so that the owner never goes on with stale stacks.
pub struct Sources {
    fetchers: Fetchers,
    local: LocalLayers,
    local_batches: mpsc::Receiver<SourceBatch>,
    builtins: BuiltinLayer,
    /// The first reading of the built-in stacks. It is kept apart from `rereading`, so that the first batch does not
    /// wait for a later config's files.
    first_reading: Option<oneshot::Receiver<Readings>>,
    rereading: Option<oneshot::Receiver<Readings>>,
    /// The last scan that was asked for.
    requested: u64,
    /// The last scan that the directories have answered.
    scanned: u64,
    /// The same, once the built-in stacks are up to date too.
    answered: u64,
}

impl Sources {
    /// The caller holds the state directory's lock. `cipher` seals the cache of renders.
    pub fn start(config: Arc<Config>, cipher: Cipher, board: Board) -> Self {
        let (sender, local_batches) = mpsc::channel(4);
        Self {
            fetchers: Fetchers::start(&config, board.clone()),
            local: LocalLayers::start(config.clone(), Some(cipher), board, sender),
            local_batches,
            builtins: BuiltinLayer::default(),
            first_reading: Some(read_builtins(config)),
            rereading: None,
            requested: 0,
            scanned: 0,
            answered: 0,
        }
    }

    /// Has every file read again. Returns the number of that scan.
    pub fn rescan(&mut self) -> u64 {
        self.requested += 1;
        self.local.rescan(self.requested);
        self.requested
    }

    /// A cheaper look for changes that raised no event, which nobody waits for.
    pub fn resync(&self) {
        self.local.resync();
    }

    /// Has every source and chart fetched now. Once the future ends, a scan finds what came of that.
    pub fn fetch_now(&self) -> impl Future<Output = ()> + use<> {
        self.local.fetch_charts();
        self.fetchers.fetch_now()
    }

    pub fn reconfigure(&mut self, config: Arc<Config>) {
        self.fetchers.reconfigure(&config);
        self.local.reconfigure(config.clone());
        self.rereading = Some(read_builtins(config));
    }

    /// Has the stack rendered again. A batch follows, unless the stack runs no program.
    pub fn render(&self, stack: StackName, order: RenderOrder) {
        self.local.render(stack, order);
    }

    /// A chart that needs rendering waits for the cluster, so that `lookup` finds what is there.
    pub fn cluster_reachable(&self, reachable: bool) {
        self.local.set_cluster(if reachable {
            ClusterAccess::Up
        } else {
            ClusterAccess::Down
        });
    }

    pub async fn next(&mut self) -> SourceBatch {
        if let Some(first_reading) = &mut self.first_reading {
            let readings = first_reading.await.unwrap_or_else(|_| panics::pass_on());
            self.first_reading = None;
            self.builtins.set_readings(readings);
        }
        loop {
            let updates = tokio::select! {
                batch = self.local_batches.recv() => {
                    let mut batch = batch.unwrap_or_else(|| panics::pass_on());
                    self.scanned = self.scanned.max(batch.scan);
                    self.builtins.complete(&mut batch.updates);
                    batch.updates
                }
                Some(readings) = OptionFuture::from(self.rereading.as_mut()) => {
                    self.rereading = None;
                    self.builtins.set_readings(readings.unwrap_or_else(|_| panics::pass_on()))
                }
            };
            for update in &updates {
                self.fetchers.observe(update);
            }
            let answered_before = self.answered;
            if self.rereading.is_none() {
                self.answered = self.scanned;
            }
            // A rereading that ends before the directories' first batch gives nothing. Sent, it would pass for that
            // batch.
            if !updates.is_empty() || self.answered > answered_before {
                return SourceBatch {
                    updates,
                    scan: self.answered,
                };
            }
        }
    }
}

/// Reads the built-in stacks on a thread. If the thread cannot start or panics, the receiver gives an error.
fn read_builtins(config: Arc<Config>) -> oneshot::Receiver<Readings> {
    let (sender, receiver) = oneshot::channel();
    let started = render::parser_thread("builtins").spawn(move || {
        // The receiver is gone if a later config has overtaken this one.
        let _ = sender.send(builtin::read(&config));
    });
    if let Err(error) = started {
        tracing::warn!("cannot start reading the built-in stacks: {error}");
    }
    receiver
}
