//! What the daemon's book holds besides the layers, and its changes from one state to the next. The field names here
//! are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::handover::{Handover, Step};
use crate::config::shipped::{Address, Book, Layer};
use crate::config::{Config, Source};
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::status::Baseline;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notes {
    pub handover: Handover,
    pub trial: Trial,
    /// By source.
    pub setbacks: BTreeMap<String, Setback>,
    /// By source, the occasion whose layer is the one that was kept.
    pub settled: BTreeMap<String, Occasion>,
}

/// A layer follows from a revision, the ring in which it is read, and the box's own files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Occasion {
    pub revision: String,
    /// A box that moves to a ring with the same revision has to read it there too, to know that it has arrived.
    pub address: Address,
    pub own: Checksum,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trial {
    pub baseline: Baseline,
    /// The keys of the notices that kept the box from converging before it.
    pub blocked: BTreeSet<String>,
    /// The status's `inputs` before it.
    pub inputs: Checksum,
    pub own: Checksum,
    /// Whether the node's process ran before it, and so has to take the layer too.
    pub awaits_root: bool,
    /// How often the daemon has started since it began.
    pub starts: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    pub layer: Checksum,
    pub occasion: Occasion,
    pub reason: Diagnostic,
    pub retry: Retry,
    /// How often the earlier config could fetch right after this one could not.
    pub strikes: u32,
}

/// When the same layer is tried again.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Retry {
    Never,
    /// Something else may have been at fault.
    WithNextRevision,
    /// Once the earlier config can fetch.
    WithLink,
}

pub type DaemonBook = Book<Notes>;

impl Occasion {
    pub fn new(revision: &str, source: &Source, own: &Config) -> Self {
        Self {
            revision: revision.into(),
            address: Address::of(source),
            own: Checksum::of(serde_json::json!([own, own.node.node_name()]).to_string()),
        }
    }
}

impl Setback {
    pub fn bars(&self, layer: &Layer, occasion: &Occasion) -> bool {
        let is_same = self.layer == layer.checksum() && self.occasion.own == occasion.own;
        is_same
            && match self.retry {
                Retry::Never => true,
                Retry::WithNextRevision => self.occasion == *occasion,
                Retry::WithLink => false,
            }
    }
}

/// The book comes first: a start publishes its handover again.
pub fn save(book: &DaemonBook, state_dir: &Path) -> io::Result<()> {
    book.save(&Book::folder_in(state_dir))?;
    book.notes.handover.publish(state_dir)
}

pub fn begin_trial(book: &mut DaemonBook, layer: Layer, step: Step, trial: Trial) {
    book.on_trial = Some(layer);
    book.notes.handover.last_number = step.number;
    book.notes.handover.on_trial = Some(step);
    book.notes.trial = trial;
}

pub fn keep_trial(book: &mut DaemonBook) {
    let Some((layer, step, occasion)) = end_trial(book) else {
        return;
    };
    book.notes.handover.keep(step);
    book.notes.setbacks.remove(&layer.source);
    book.notes.settled.insert(layer.source.clone(), occasion);
    book.kept = book.kept.with(layer);
}

pub fn undo_trial(book: &mut DaemonBook, cause: &str, retry: Retry) {
    let Some((layer, _, occasion)) = end_trial(book) else {
        return;
    };
    let earlier = book.notes.setbacks.get(&layer.source);
    let earlier = earlier.filter(|it| it.layer == layer.checksum());
    let reason = Diagnostic {
        file: layer.documents.last().map(|it| it.label.clone()),
        ..Diagnostic::new(cause)
    };
    let setback = Setback {
        layer: layer.checksum(),
        strikes: earlier.map_or(0, |it| it.strikes),
        occasion,
        reason,
        retry,
    };
    book.notes.settled.remove(&layer.source);
    book.notes.setbacks.insert(layer.source, setback);
}

fn end_trial(book: &mut DaemonBook) -> Option<(Layer, Step, Occasion)> {
    let (layer, step) = (book.on_trial.take(), book.notes.handover.on_trial.take());
    let (layer, step) = layer.zip(step)?;
    let occasion = Occasion {
        revision: layer.revision.clone(),
        address: layer.ring.read_at,
        own: std::mem::take(&mut book.notes.trial).own,
    };
    Some((layer, step, occasion))
}

/// Forgets each source that the box's own files no longer let configure it.
pub fn forget_others(book: &mut DaemonBook, own: &Config) {
    let stays = |name: &String| own.source(name).is_some_and(|it| it.configures);
    if book.on_trial.as_ref().is_some_and(|it| !stays(&it.source)) {
        end_trial(book);
    }
    book.kept = book.kept.allowed_by(own);
    book.notes.handover.kept.retain(|it| stays(&it.source));
    book.notes.setbacks.retain(|name, _| stays(name));
    book.notes.settled.retain(|name, _| stays(name));
}
