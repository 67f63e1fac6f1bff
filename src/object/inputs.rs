//! Which files a node has, in terms that can be compared across a fleet.

use serde::{Deserialize, Serialize};

use super::checksum::Checksum;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// Of the stacks' names and files, before any variable or program has touched them.
    pub checksum: Checksum,
    /// In layer order.
    pub sources: Vec<SourceRevision>,
}

/// What one source, or one directory with a `_revision`, holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceRevision {
    /// A directory's name is its path.
    pub name: String,
    /// `None` if it was never fetched.
    pub revision: Option<String>,
    /// Seconds since 1970.
    pub fetched_at: Option<u64>,
    /// Its signature was checked.
    pub verified: bool,
}
