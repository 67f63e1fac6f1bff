//! What a backup's snapshot holds, and how it is tagged. All of this is stored.

use serde::{Deserialize, Serialize};

use crate::disk::Format;
use crate::node::Inventory;

pub const CONTROL_PLANE: &str = "control-plane.tar.gz";
pub const VOLUMES: &str = "volumes";
/// Every backup has it.
pub const TAG: &str = "trueup";
/// Backups that lack a volume are counted apart, so that they push out none that has it.
pub const PARTIAL_TAG: &str = "partial";
/// The start of the tag that names the lineage.
pub const LINEAGE_TAG: &str = "box-";

#[derive(Serialize, Deserialize)]
pub struct Contents {
    /// `None` for a box with no node.
    pub volumes: Option<Inventory>,
}

impl Contents {
    pub const FORMAT: Format = Format {
        name: "contents",
        version: 1,
    };
}
