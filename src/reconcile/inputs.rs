//! The loop's sources: the directories, and the built-in stacks beneath them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;

use super::Engine;
use crate::components;
use crate::config::Config;
use crate::disk::Cipher;
use crate::object::{SourceUpdate, StackName};
use crate::render::{SourceBatch, Sources};
use crate::status::Board;

pub struct Inputs {
    pub sources: Sources,
    pub batches: mpsc::Receiver<SourceBatch>,
    builtins: BTreeSet<StackName>,
    /// Built-in stacks that a directory replaces or masks.
    replaced: BTreeSet<StackName>,
    asked: u64,
    /// The last scan that has been taken in.
    pub answered: u64,
    /// The scan that pruning waits for, and when it was asked for.
    for_pruning: Option<(u64, Instant)>,
}

impl Inputs {
    pub fn start(config: &Arc<Config>, cipher: Cipher, board: Board) -> Self {
        let (sender, batches) = mpsc::channel(4);
        let sources = Sources::start(config.clone(), Some(cipher), board, sender);
        Self {
            sources,
            batches,
            builtins: BTreeSet::new(),
            replaced: BTreeSet::new(),
            asked: 0,
            answered: 0,
            for_pruning: None,
        }
    }

    /// Has every file read again; returns the number of that scan.
    pub fn rescan(&mut self) -> u64 {
        self.asked += 1;
        self.sources.rescan(self.asked);
        self.asked
    }

    pub fn rescan_for_pruning(&mut self, started: Instant) {
        self.for_pruning = Some((self.rescan(), started));
    }

    /// The built-in stacks as this config has them, and the removal of those that it turns off.
    fn builtins(&mut self, config: &Config) -> Vec<SourceUpdate> {
        let mut enabled = components::updates(config);
        let name = |update: &SourceUpdate| match update {
            SourceUpdate::Stack { name, .. } => Some(name.clone()),
            _ => None,
        };
        enabled.retain(|update| name(update).is_none_or(|name| !self.replaced.contains(&name)));
        let earlier = std::mem::replace(&mut self.builtins, enabled.iter().filter_map(name).collect());
        earlier.difference(&self.builtins).cloned().map(SourceUpdate::Removed).chain(enabled).collect()
    }

    /// Returns whether a built-in stack is no longer replaced.
    fn note_replacements(&mut self, updates: &[SourceUpdate]) -> bool {
        let mut uncovered = false;
        for update in updates {
            match update {
                SourceUpdate::Stack { name, .. } if name.starts_with("builtin:") => {
                    self.builtins.remove(name);
                    self.replaced.insert(name.clone());
                }
                SourceUpdate::Removed(name) => uncovered |= self.replaced.remove(name),
                _ => {}
            }
        }
        uncovered
    }
}

impl Engine {
    pub(super) fn take_batch(&mut self, SourceBatch { mut updates, scan }: SourceBatch) {
        let Some(inputs) = &mut self.inputs else { return };
        if inputs.note_replacements(&updates) || !self.planner.has_read_files() {
            updates.extend(inputs.builtins(&self.config));
        }
        if !updates.is_empty() {
            self.unsaved.touch(self.planner.stack_count());
        }
        self.planner.update_sources(updates);
        inputs.answered = inputs.answered.max(scan);
        if let Some((_, started)) = inputs.for_pruning.take_if(|(awaited, _)| *awaited <= scan) {
            self.planner.scanned(started);
        }
    }

    pub(super) fn reconfigure(&mut self, config: Arc<Config>) {
        self.config = config;
        self.planner.configure(super::options(&self.config));
        let Some(inputs) = &mut self.inputs else { return };
        inputs.sources.reconfigure(self.config.clone());
        if self.planner.has_read_files() {
            self.planner.update_sources(inputs.builtins(&self.config));
        }
    }

    /// Covers for lost events. With nothing changed it makes no request and writes nothing.
    pub(super) fn resync(&mut self) -> u64 {
        self.planner.resync();
        if self.link.kubeconfig_changed() {
            tracing::info!("the kubeconfig has changed; connecting again");
            self.reconnect();
        }
        self.unsaved.touch(self.planner.stack_count());
        self.inputs.as_mut().map_or(0, Inputs::rescan)
    }
}
