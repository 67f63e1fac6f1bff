//! What the daemon leaves for root. Root believes none of it, and checks each step's proof.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::shipped::Book;
use crate::disk::{Format, children};
use crate::node;
use crate::status::ConfigAnswer;

const HANDOVER: Format = Format {
    name: "handover",
    version: 1,
};
const LARGEST: u64 = 1 << 20;

/// Its field names are stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Handover {
    /// It is random, and changes when the daemon has lost its book and numbers its steps anew.
    pub series: u64,
    pub last_number: u64,
    /// Oldest first.
    pub kept: Vec<Step>,
    pub on_trial: Option<Step>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Step {
    pub number: u64,
    pub source: String,
    pub offer: String,
    /// It has changed the source's address, signers or age key, so later steps cannot be read without it.
    pub is_turn: bool,
}

impl Handover {
    /// The file whose change calls for another look.
    pub fn file(state_dir: &Path) -> PathBuf {
        Book::folder_in(state_dir).join(HANDOVER.name)
    }

    pub fn proof_folder(state_dir: &Path, number: u64) -> PathBuf {
        proofs(state_dir).join(number.to_string())
    }

    pub fn read_as_root(state_dir: &Path) -> Option<Self> {
        let file = node::open_in_state_dir(state_dir, &Self::file(state_dir)).ok()?;
        HANDOVER.read_json_from(file.take(LARGEST))
    }

    /// Tells how the last step has fared, if there is one.
    pub fn answer(&self, outcome: anyhow::Result<()>) -> Option<ConfigAnswer> {
        Some(ConfigAnswer {
            step: self.on_trial.as_ref().or(self.kept.last())?.number,
            refusal: outcome.err().map(|error| format!("{error:#}")),
        })
    }

    /// Adds a step that has passed. Of the earlier ones, a root that was away needs only the turns and the last.
    pub fn keep(&mut self, step: Step) {
        let of_source = self.kept.iter().rfind(|it| it.source == step.source);
        let last = of_source.map(|it| it.number);
        (self.kept).retain(|it| it.source != step.source || it.is_turn || Some(it.number) == last);
        self.kept.push(step);
    }

    /// Writes the file unless it is right, and removes the proofs that it does not name.
    pub fn publish(&self, state_dir: &Path) -> io::Result<()> {
        let file = Self::file(state_dir);
        if !(HANDOVER.read_json::<Self>(&file)).is_ok_and(|it| it.as_ref() == Some(self)) {
            HANDOVER.write_json(&file, self)?;
        }
        let steps = self.kept.iter().chain(&self.on_trial);
        let named: Vec<_> = (steps.map(|it| Self::proof_folder(state_dir, it.number))).collect();
        let mut unnamed = children(proofs(state_dir)).filter(|it| !named.contains(it));
        unnamed.try_for_each(fs::remove_dir_all)
    }
}

fn proofs(state_dir: &Path) -> PathBuf {
    Book::folder_in(state_dir).join("proofs")
}
