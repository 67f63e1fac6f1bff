//! Root's side. It takes a layer only from a proof that it has checked itself, under the keys of the config that it had
//! before. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::handover::{Handover, Step};
use super::intake::read_proven;
use crate::config::shipped::{Address, Book, Layer, Layers, Unpacked};
use crate::config::{Config, NodeName, SourceKind, Usable};
use crate::diagnostic::Diagnostic;
use crate::disk::create_private_dir;
use crate::node::{self, Programs, Trust};
use crate::object::Checksum;
use crate::programs::Tool;
use crate::sources::proof::{Floor, Parts, Proven};
use crate::status::ConfigAnswer;
use crate::transfer::OrFail;

/// Its field names are stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RootNotes {
    series: u64,
    /// The number of the last step that was kept.
    taken: u64,
    trial: Option<Tried>,
    /// By ring. Only a step that is kept raises one, so that a trial can be undone.
    floors: BTreeMap<String, Floor>,
    /// It may pick the site's folder, so it is not taken from the daemon's certificates again and again.
    node_name: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Tried {
    step: Step,
    ring: String,
    floor: Floor,
}

pub struct RootLayers {
    /// `None` if root's book cannot be opened.
    pub layers: Option<Layers>,
    /// For the last step of the handover.
    pub answer: Option<ConfigAnswer>,
}

/// Takes the steps that are new, and gives the layers in force. `own` comes from files that only root can change.
pub fn follow_as_root(own: &Usable) -> RootLayers {
    let (state_dir, data_dir) = (&own.own().state_dir, &own.own().node.data_dir);
    let folder = Book::folder_in(data_dir);
    let handover = Handover::read_as_root(state_dir);
    let has_steps = handover.as_ref().is_some_and(|it| it.last_number > 0);
    if !has_steps && !Book::exists_in(&folder) {
        return RootLayers {
            layers: Some(Layers::default()),
            answer: None,
        };
    }
    let mut handover = handover.unwrap_or_default();
    let _lock = match lock(data_dir, &folder) {
        Ok(lock) => lock,
        Err(error) => {
            return RootLayers {
                answer: handover.answer(Err(error)),
                layers: None,
            };
        }
    };
    let stored = Book::<RootNotes>::read(&folder).unwrap_or_default();
    let mut root = Root {
        own: own.clone(),
        book: stored.clone(),
        scratch: folder.join("scratch"),
    };
    if !has_steps {
        handover.series = stored.notes.series;
    }
    let mut outcome = root.follow(&handover);
    // Root must be able to undo and to go on after a boot. Only a trial's end is taken even on a full disk.
    if let Err(error) = root.book.save(&folder) {
        let is_undone = root.book.on_trial.is_none() && root.book.kept == stored.kept;
        root.book = if is_undone { root.book } else { stored };
        outcome = Err(error).context(format!("cannot write to {}", folder.display()));
    }
    let layers = root.book.in_force();
    // A daemon that is root too has the same folder, and sweeps it itself.
    if own.distrusts_book() {
        Unpacked::sweep(state_dir, &layers);
    }
    RootLayers {
        layers: Some(layers),
        answer: handover.answer(outcome),
    }
}

/// A command may look at the same time as the node.
fn lock(data_dir: &Path, folder: &Path) -> anyhow::Result<File> {
    Trust::RootOnly.check(folder)?;
    node::create_public_dir(data_dir)?;
    create_private_dir(folder)?;
    Trust::RootOnly.check(folder)?;
    let lock = File::open(folder)?;
    lock.lock()?;
    Ok(lock)
}

struct Root {
    own: Usable,
    book: Book<RootNotes>,
    scratch: PathBuf,
}

impl Root {
    /// Fails if the last step is refused. A refusal of an earlier one may not matter.
    fn follow(&mut self, handover: &Handover) -> anyhow::Result<()> {
        self.keep_name();
        let (own, notes) = (self.own.own(), &mut self.book.notes);
        self.book.kept = self.book.kept.allowed_by(own);
        if std::mem::replace(&mut notes.series, handover.series) != handover.series {
            (notes.taken, notes.trial) = (0, None);
        }
        let mut tried = self.book.on_trial.take().zip(notes.trial.take());
        let mut outcome = Ok(());
        for step in handover.kept.iter().chain(&handover.on_trial) {
            if step.number <= self.book.notes.taken {
                continue;
            }
            let known = tried.take_if(|(_, tried)| tried.step == *step);
            let read = known.map_or_else(|| self.read(step), Ok);
            outcome = read.map(
                |(layer, tried)| match Some(step) == handover.on_trial.as_ref() {
                    true => {
                        (self.book.on_trial, self.book.notes.trial) = (Some(layer), Some(tried))
                    }
                    false => self.keep(layer, tried),
                },
            );
        }
        outcome
    }

    fn keep_name(&mut self) {
        let node = &self.own.own().node;
        if node.enabled {
            let first =
                || NodeName::read(&node.data_dir).map_or(node.node_name(), |it| it.as_str().into());
            let name = NodeName::new(self.book.notes.node_name.get_or_insert_with(first));
            self.own = self.own.clone().named(name);
        }
    }

    fn keep(&mut self, layer: Layer, tried: Tried) {
        self.book.kept = self.book.kept.with(layer);
        self.book.notes.taken = tried.step.number;
        self.book.notes.floors.insert(tried.ring, tried.floor);
    }

    fn read(&self, step: &Step) -> anyhow::Result<(Layer, Tried)> {
        let in_force = self.own.with_layers(&self.book.kept).map_err(first)?;
        let (config, name) = (in_force.config(), &step.source);
        let source = config.source(name).filter(|it| it.configures);
        let source = source.context("no such source configures this box")?;
        check_signers(config)?;
        let proof = Handover::proof_folder(&config.state_dir, step.number);
        let open = |name: &str| {
            let part = proof.join(name);
            node::open_in_state_dir(&config.state_dir, &part).at(&part)
        };
        // What a killed process has left.
        let _ = fs::remove_dir_all(&self.scratch);
        create_private_dir(&self.scratch)?;
        let proven = Proven::open(source, &step.offer, Parts(&open), &self.scratch)?;
        let ring = ring_of(self.own.own(), config, name);
        let floor = self.book.notes.floors.get(&ring).cloned();
        let floor = proven.advance(&floor.unwrap_or_default())?;
        let sops = || Programs::new(config, Trust::RootOnly).tool(Tool::Sops);
        let layer = read_proven(&in_force, name, &proven, &sops).map_err(first)?;
        let next = self.own.with_layers(&self.book.kept.with(layer.clone()));
        check_signers(next.map_err(first)?.config())?;
        let step = step.clone();
        Ok((layer, Tried { step, ring, floor }))
    }
}

fn check_signers(config: &Config) -> Result<(), Diagnostic> {
    let mut files = config
        .configuring_sources()
        .flat_map(|it| it.verify.files());
    files.try_for_each(|file| Trust::RootOnly.check(file))
}

/// What a floor counts for. Other keys in the box's own files start afresh, as a person's way out.
fn ring_of(own: &Config, config: &Config, name: &str) -> String {
    let own_keys = own
        .source(name)
        .into_iter()
        .flat_map(|it| it.verify.files());
    let own_keys = Checksum::of_parts(own_keys.map(|file| fs::read(file).unwrap_or_default()));
    // A stick may be mounted anywhere.
    let source = config.source(name);
    let source = source.filter(|it| !matches!(it.kind(), Some(SourceKind::Bundle(_))));
    Checksum::of(json!([name, source.map(Address::of), own_keys]).to_string()).hex()
}

fn first(errors: Vec<Diagnostic>) -> anyhow::Error {
    anyhow!("{}", errors.into_iter().next().unwrap_or_default())
}
