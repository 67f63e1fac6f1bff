//! What the daemon and root leave for each other about programs. Each reads the other's file as data only.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::Config;
use crate::disk::Format;
use crate::node::open_in_state_dir;
use crate::object::Checksum;
use crate::programs::{ProgramSet, Shelf};

const ORDER: Format = Format {
    name: "order",
    version: 1,
};
const ANSWER: Format = Format {
    name: "answer",
    version: 1,
};
const LARGEST_ORDER: u64 = 1 << 20;

/// The programs that the node is to run in place of the packaged ones, by name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub in_force: BTreeMap<String, Ordered>,
    pub on_trial: BTreeMap<String, Ordered>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ordered {
    pub digest: Checksum,
    pub proof: Checksum,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub order: Checksum,
    /// `None` if the node's process runs with that order.
    pub refusal: Option<String>,
}

impl Order {
    pub fn id(&self) -> Checksum {
        Checksum::of(json!(self).to_string())
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Ordered)> {
        self.in_force.iter().chain(&self.on_trial)
    }

    pub fn programs(&self) -> ProgramSet {
        self.all()
            .map(|(name, it)| (name.clone(), it.digest))
            .collect()
    }

    pub fn file(config: &Config) -> PathBuf {
        Shelf::in_home(&config.state_dir).folder().join(ORDER.name)
    }

    /// `None` if there is none that can be read. The last one then stands.
    pub fn read(config: &Config) -> Option<Self> {
        let file = open_in_state_dir(&config.state_dir, &Self::file(config)).ok()?;
        ORDER.read_json_from(file.take(LARGEST_ORDER))
    }

    /// A box that has never had programs from a bundle gets no file.
    pub fn leave(&self, config: &Config) -> io::Result<()> {
        let has_shelf = Shelf::in_home(&config.state_dir).folder().exists();
        if !has_shelf || Self::read(config).as_ref() == Some(self) {
            return Ok(());
        }
        ORDER.write_json(&Self::file(config), self)
    }
}

impl Answer {
    fn file(config: &Config) -> PathBuf {
        Shelf::in_home(&config.node.data_dir)
            .folder()
            .join(ANSWER.name)
    }

    pub fn read(config: &Config) -> Option<Self> {
        ANSWER.read_json(&Self::file(config)).ok()?
    }

    pub fn leave(&self, config: &Config) -> io::Result<()> {
        if Self::read(config).as_ref() != Some(self) {
            Shelf::in_home(&config.node.data_dir).create()?;
            ANSWER.write_json(&Self::file(config), self)?;
        }
        fs::set_permissions(Self::file(config), Permissions::from_mode(0o644))
    }
}
