//! What containerd had when its files were last synced.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ctr::Images;
use super::layers::Layer;
use crate::disk::{Format, ReadError};
use crate::node::paths::DataDir;
use crate::object::Checksum;

const CATALOG: Format = Format {
    name: "catalog",
    version: 1,
};

/// Its field names are stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Catalog {
    pub images: Images,
    /// The layers, by containerd's key for each.
    pub layers: BTreeMap<String, Layer>,
    /// The images that a kept revision has named at some time.
    pub once_named: BTreeSet<Checksum>,
}

/// These block.
impl Catalog {
    pub fn read(data_dir: &DataDir) -> Result<Self, ReadError> {
        let stored = CATALOG.read_json(&file(data_dir));
        Ok(stored.or_else(ReadError::or_rebuild)?.unwrap_or_default())
    }

    /// Keeps the layers that containerd has under these keys, in the folders that they had.
    pub fn forget_other_layers(&mut self, data_dir: &DataDir, keys: &BTreeSet<String>) {
        self.layers
            .retain(|key, layer| keys.contains(key) && layer.folder(data_dir).exists());
    }

    pub fn write(&self, data_dir: &DataDir) -> std::io::Result<()> {
        CATALOG.write_json(&file(data_dir), self)
    }
}

fn file(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join(CATALOG.name)
}
