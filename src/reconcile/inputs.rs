//! The loop's side of the sources: their batches, and the scans that something waits for.

use std::sync::Arc;
use std::time::Instant;

use crate::config::Config;
use crate::plan::{Input, Planner};
use crate::sources::{SourceBatch, Sources};
use crate::stack::{RenderOrder, StackName};

/// Numbers the requests to read every file again.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct ScanNumber(u64);

pub struct LoopSources {
    sources: Sources,
    /// The last scan that the planner has taken in.
    scanned: ScanNumber,
    /// The scan that pruning waits for, and when it was asked for.
    for_pruning: Option<(ScanNumber, Instant)>,
}

impl LoopSources {
    pub fn new(sources: Sources) -> Self {
        Self {
            sources,
            scanned: ScanNumber::default(),
            for_pruning: None,
        }
    }

    /// Cancelling loses nothing. Unwinds if a thread that reads has panicked.
    pub async fn next(&mut self) -> SourceBatch {
        self.sources.next().await
    }

    pub fn deliver(&mut self, batch: SourceBatch, planner: &mut Planner) {
        planner.take(Input::Sources(batch.updates));
        self.scanned = ScanNumber(batch.scan);
        if let Some((awaited, started)) = self.for_pruning
            && self.has_scanned(awaited)
        {
            self.for_pruning = None;
            planner.take(Input::Scanned(started));
        }
    }

    pub fn rescan(&mut self) -> ScanNumber {
        ScanNumber(self.sources.rescan())
    }

    pub fn resync(&self) {
        self.sources.resync();
    }

    pub fn rescan_for_pruning(&mut self, started: Instant) {
        let scan = self.rescan();
        self.for_pruning = Some((scan, started));
    }

    pub fn fetch_now(&self) -> impl Future<Output = ()> + use<> {
        self.sources.fetch_now()
    }

    pub fn has_scanned(&self, scan: ScanNumber) -> bool {
        self.scanned >= scan
    }

    pub fn render(&mut self, stack: StackName, order: RenderOrder) {
        self.sources.render(stack, order);
    }

    pub fn reconfigure(&mut self, config: Arc<Config>) {
        self.sources.reconfigure(config);
    }

    pub fn cluster_reachable(&mut self, reachable: bool) {
        self.sources.cluster_reachable(reachable);
    }
}
