//! The loop's sources: the directories, and the built-in stacks beneath them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Engine;
use crate::config::Config;
use crate::disk::Cipher;
use crate::object::{Reading, SourceUpdate, StackName};
use crate::render::{SourceBatch, Sources};
use crate::status::Board;
use crate::{components, panics};

type Components = BTreeMap<StackName, Reading>;

pub enum Input {
    Files(SourceBatch),
    Components(Components),
}

pub struct Inputs {
    pub sources: Sources,
    batches: mpsc::Receiver<SourceBatch>,
    /// The built-in stacks that the config turns on, as last read.
    components: Components,
    /// After a config edit they are read on another thread, since one of them reads the audit policy.
    rereading: Option<JoinHandle<Components>>,
    /// The built-in stacks that the planner has.
    builtins: BTreeSet<StackName>,
    /// Built-in stacks that a directory replaces or masks.
    replaced: BTreeSet<StackName>,
    asked: u64,
    /// The last scan whose files have been taken in.
    scanned: u64,
    /// The same, once the built-in stacks are up to date too.
    pub answered: u64,
    /// The scan that pruning waits for, and when it was asked for.
    for_pruning: Option<(u64, Instant)>,
}

impl Inputs {
    /// Blocks while it reads the built-in stacks.
    pub fn start(config: &Arc<Config>, cipher: Cipher, board: Board) -> Self {
        let (sender, batches) = mpsc::channel(4);
        let sources = Sources::start(config.clone(), Some(cipher), board, sender);
        Self {
            sources,
            batches,
            components: read_components(config),
            rereading: None,
            builtins: BTreeSet::new(),
            replaced: BTreeSet::new(),
            asked: 0,
            scanned: 0,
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

    /// The built-in stacks that no directory replaces, and the removal of those that were turned off.
    fn builtins(&mut self) -> Vec<SourceUpdate> {
        let wanted: BTreeSet<_> = self
            .components
            .keys()
            .filter(|name| !self.replaced.contains(*name))
            .cloned()
            .collect();
        let removed = self
            .builtins
            .difference(&wanted)
            .cloned()
            .map(SourceUpdate::Removed);
        let stacks = wanted.iter().map(|name| SourceUpdate::Stack {
            name: name.clone(),
            path: (**name).into(),
            may_adopt: components::may_adopt(name),
            reading: self.components[name].clone(),
        });
        let updates = removed.chain(stacks).collect();
        self.builtins = wanted;
        updates
    }

    /// Returns whether a built-in stack is no longer replaced.
    fn note_replacements(&mut self, updates: &[SourceUpdate]) -> bool {
        let mut uncovered = false;
        for update in updates {
            match update {
                SourceUpdate::Stack { name, .. } if name.is_builtin() => {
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

fn read_components(config: &Config) -> Components {
    let stacks = components::updates(config)
        .into_iter()
        .filter_map(|update| match update {
            SourceUpdate::Stack { name, reading, .. } => Some((name, reading)),
            _ => None,
        });
    stacks.collect()
}

/// Cancelling loses nothing. Unwinds if a thread that reads has panicked.
pub async fn next(inputs: Option<&mut Inputs>) -> Input {
    let Some(inputs) = inputs else {
        return std::future::pending().await;
    };
    let input = tokio::select! {
        batch = inputs.batches.recv() => batch.map(Input::Files),
        Some(read) = OptionFuture::from(inputs.rereading.as_mut()) => {
            inputs.rereading = None;
            read.ok().map(Input::Components)
        }
    };
    input.unwrap_or_else(|| panics::pass_on())
}

impl Engine {
    pub(super) fn take_input(&mut self, input: Input) {
        let Some(inputs) = &mut self.inputs else {
            return;
        };
        match input {
            Input::Files(SourceBatch { mut updates, scan }) => {
                let uncovered = inputs.note_replacements(&updates);
                if uncovered || !self.planner.has_read_files() {
                    updates.extend(inputs.builtins());
                }
                if !updates.is_empty() {
                    self.unsaved.touch(self.planner.stack_count());
                }
                self.planner.update_sources(updates);
                inputs.scanned = inputs.scanned.max(scan);
            }
            Input::Components(components) => {
                inputs.components = components;
                if self.planner.has_read_files() {
                    self.planner.update_sources(inputs.builtins());
                }
            }
        }
        if inputs.rereading.is_some() {
            return;
        }
        inputs.answered = inputs.scanned;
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
        let Some(inputs) = &mut self.inputs else {
            return;
        };
        inputs.sources.reconfigure(config.clone());
        inputs.rereading = Some(tokio::task::spawn_blocking(move || {
            read_components(&config)
        }));
    }

    /// Covers for lost events. With nothing changed it makes no request and writes nothing.
    pub(super) fn resync(&mut self) -> u64 {
        self.planner.resync();
        self.link.reread_kubeconfig();
        self.unsaved.touch(self.planner.stack_count());
        self.inputs.as_mut().map_or(0, Inputs::rescan)
    }
}
