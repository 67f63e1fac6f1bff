//! Which files a node has, in terms that can be compared across a fleet.

use serde::{Deserialize, Serialize};

use super::name::StackName;
use crate::object::Checksum;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// The checksum of the stacks' names and files, before any variable or program has touched them.
    pub checksum: Checksum,
    /// The sum for the files from which sensitive objects are made, as they lie on the disk. It stands for those objects
    /// in the status's `checksum`.
    #[serde(skip)]
    pub of_sensitive: Checksum,
    /// The revision of each source, in layer order.
    pub sources: Vec<SourceRevision>,
    #[serde(skip)]
    pub unpinned: Vec<UnpinnedChart>,
}

/// A stack's chart from a repository that has no `helm.digest`, so that no signature covers it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UnpinnedChart {
    pub stack: StackName,
    /// The one to pin. `None` while the chart is not there.
    pub digest: Option<Checksum>,
    /// The stack's source, if that would otherwise be verified.
    #[serde(skip)]
    pub signed_source: Option<String>,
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
    /// A key that is trusted now covers all that its stacks are made from.
    pub verified: bool,
}
