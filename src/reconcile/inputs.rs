//! The loop's side of the sources: their batches, and the scans that something waits for.

use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use crate::config::Config;
use crate::disk::Cipher;
use crate::sources::{SourceBatch, Sources};
use crate::status::Board;

pub struct Inputs {
    pub sources: Sources,
    /// The last scan that has been taken in.
    pub answered: u64,
    /// The scan that pruning waits for, and when it was asked for.
    for_pruning: Option<(u64, Instant)>,
}

impl Inputs {
    pub fn start(config: &Arc<Config>, cipher: Cipher, board: Board) -> Self {
        Self {
            sources: Sources::start(config.clone(), cipher, board),
            answered: 0,
            for_pruning: None,
        }
    }

    pub fn rescan_for_pruning(&mut self, started: Instant) {
        self.for_pruning = Some((self.sources.rescan(), started));
    }
}

/// Cancelling loses nothing. Unwinds if a thread that reads has panicked.
pub async fn next(inputs: Option<&mut Inputs>) -> SourceBatch {
    match inputs {
        Some(inputs) => inputs.sources.next().await,
        None => std::future::pending().await,
    }
}

impl Engine {
    pub(super) fn take_input(&mut self, batch: SourceBatch) {
        let Some(inputs) = &mut self.inputs else {
            return;
        };
        if !batch.updates.is_empty() {
            self.unsaved.touch(self.planner.stack_count());
        }
        self.planner.update_sources(batch.updates);
        inputs.answered = batch.scan;
        if let Some((awaited, started)) = inputs.for_pruning
            && awaited <= inputs.answered
        {
            inputs.for_pruning = None;
            self.planner.scanned(started);
        }
    }

    pub(super) fn reconfigure(&mut self, config: Arc<Config>) {
        self.config = config.clone();
        self.planner.configure(super::options(&config));
        if let Some(inputs) = &mut self.inputs {
            inputs.sources.reconfigure(config);
        }
    }

    /// Covers for lost events. With nothing changed it makes no request and writes nothing.
    pub(super) fn resync(&mut self) -> u64 {
        self.planner.resync();
        self.link.reread_kubeconfig();
        self.unsaved.touch(self.planner.stack_count());
        self.inputs
            .as_mut()
            .map_or(0, |inputs| inputs.sources.rescan())
    }
}
