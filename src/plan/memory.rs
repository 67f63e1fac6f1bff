//! What a planner starts from: all that an earlier run left in the state directory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::hashes::ObjectKey;
use super::live::Baseline;
use super::record::Record;
use crate::object::Checksum;
use crate::stack::{RevisionHead, StackName};
use crate::status::{LastLines, Pause, Status};

#[derive(Default)]
pub struct Memory {
    pub record: Record,
    pub overrides: Overrides,
    pub rejected: Rejected,
    pub on_probation: OnProbation,
    /// A new box's first stacks that have had no revision yet, and wait for no window.
    pub uninstalled: BTreeSet<StackName>,
    pub heads: HashMap<StackName, RevisionHead>,
    pub baselines: HashMap<ObjectKey, Baseline>,
}

/// The revisions that each stack was rolled back from.
pub type Rejected = BTreeMap<StackName, BTreeSet<u32>>;

/// Each stack's newest revision, if that has turned healthy and is not proven yet.
pub type OnProbation = BTreeMap<StackName, u32>;

/// What overrides the files for a while: pauses and rollbacks, as they are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overrides {
    pub(super) all_paused: Option<Pause>,
    pub(super) paused: BTreeMap<StackName, Pause>,
    pub(super) rolled_back: BTreeMap<StackName, Rollback>,
}

impl Overrides {
    /// Those that a saved status shows. A rollback is taken to last while the files are those of the newest revision.
    pub fn shown_in(status: &Status, heads: &HashMap<StackName, RevisionHead>) -> Self {
        let mut overrides = Self {
            all_paused: status.paused.clone(),
            ..Self::default()
        };
        for stack in &status.stacks {
            let own_pause = stack
                .paused
                .clone()
                .filter(|_| stack.paused != status.paused);
            if let Some(pause) = own_pause {
                overrides.paused.insert(stack.name.clone(), pause);
            }
            if let (Some(from), Some(head)) = (stack.rolled_back_from, heads.get(&stack.name)) {
                let rollback = Rollback {
                    to: stack.revision,
                    files: head.digest,
                    story: format!("rolled back from revision {from} to {}", stack.revision),
                    last_lines: stack.last_lines.clone(),
                };
                overrides.rolled_back.insert(stack.name.clone(), rollback);
            }
        }
        overrides
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    pub to: u32,
    /// It lasts while the files have this digest.
    pub files: Checksum,
    /// A sentence for the status, which says from which revision and why.
    pub story: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_lines: Option<LastLines>,
}
