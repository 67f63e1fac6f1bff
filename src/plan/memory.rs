//! What a planner starts from: all that an earlier run left in the state directory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::hashes::ObjectKey;
use super::live::Baseline;
use super::record::Record;
use crate::object::{Checksum, RevisionHead, StackName};
use crate::status::Pause;

#[derive(Default)]
pub struct Memory {
    pub record: Record,
    pub overrides: Overrides,
    pub rejected: Rejected,
    pub on_probation: OnProbation,
    pub heads: HashMap<StackName, RevisionHead>,
    pub baselines: HashMap<ObjectKey, Baseline>,
}

/// The revisions that each stack was rolled back from.
pub type Rejected = BTreeMap<StackName, BTreeSet<u32>>;

/// Each stack's newest revision, if that has turned healthy and is not proven yet.
pub type OnProbation = BTreeMap<StackName, u32>;

/// What overrides the files for a while: pauses and rollbacks, as they are stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overrides {
    pub(super) all_paused: Option<Pause>,
    pub(super) paused: BTreeMap<StackName, Pause>,
    pub(super) rolled_back: BTreeMap<StackName, Rollback>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    pub to: u32,
    /// It lasts while the files have this digest.
    pub files: Checksum,
    /// From which revision and why, for the status.
    pub story: String,
}
