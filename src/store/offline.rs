//! Reads the store when no daemon answers. It takes no lock and changes nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use anyhow::Context;

use super::file::File;
use super::revisions::{OnDamage, Revisions};
use crate::disk::{Cipher, ReadError};
use crate::stack::{Revision, StackName};
use crate::status::{RevisionStatus, Status};

/// A damaged file counts as none.
pub fn saved_status(state_dir: &Path) -> anyhow::Result<Option<Status>> {
    match File::Status.read_json(state_dir) {
        Err(ReadError::Damaged { .. }) => Ok(None),
        status => Ok(status?),
    }
}

pub fn history(state_dir: &Path, stack: &str) -> anyhow::Result<Vec<RevisionStatus>> {
    let Some(cipher) = Cipher::load(state_dir)? else {
        return Ok(Vec::new());
    };
    let mut revisions = Revisions::open(state_dir, cipher, OnDamage::Skip)?;
    Ok(history_in(&mut revisions, &rejected(state_dir), stack))
}

type Rejected = HashMap<String, BTreeSet<u32>>;

fn rejected(state_dir: &Path) -> Rejected {
    let stored = File::Rejected.read_json(state_dir);
    stored.ok().flatten().unwrap_or_default()
}

fn history_in(revisions: &mut Revisions, rejected: &Rejected, stack: &str) -> Vec<RevisionStatus> {
    let mut history = revisions.history(stack);
    for revision in &mut history {
        let of_stack = rejected.get(stack);
        revision.rejected = of_stack.is_some_and(|numbers| numbers.contains(&revision.revision));
    }
    history
}

/// The revisions of these stacks of which something may still be live: each back to the last that was healthy and
/// is not rejected.
pub fn recent_revisions(
    state_dir: &Path,
    stacks: &BTreeSet<StackName>,
) -> anyhow::Result<Vec<Revision>> {
    let Some(cipher) = Cipher::load(state_dir)? else {
        return Ok(Vec::new());
    };
    let mut revisions = Revisions::open(state_dir, cipher, OnDamage::Skip)?;
    let rejected = rejected(state_dir);
    let mut recent = Vec::new();
    for stack in stacks {
        let mut history = history_in(&mut revisions, &rejected, stack);
        history.sort_by_key(|entry| Reverse(entry.revision));
        for entry in history {
            recent.extend(revisions.load(stack, entry.revision));
            if entry.healthy && !entry.rejected {
                break;
            }
        }
    }
    Ok(recent)
}

/// One revision of each of these stacks, as far as it is stored.
pub fn revisions(
    state_dir: &Path,
    numbers: &BTreeMap<String, u32>,
) -> anyhow::Result<Vec<(String, Revision)>> {
    let Some(cipher) = Cipher::load(state_dir)? else {
        return Ok(Vec::new());
    };
    let mut revisions = Revisions::open(state_dir, cipher, OnDamage::Skip)?;
    let load =
        |(stack, number): (&String, &u32)| Some((stack.clone(), revisions.load(stack, *number)?));
    Ok(numbers.iter().filter_map(load).collect())
}

pub fn revision(state_dir: &Path, stack: &str, number: u32) -> anyhow::Result<Revision> {
    let stored = match Cipher::load(state_dir)? {
        Some(cipher) => Revisions::open(state_dir, cipher, OnDamage::Skip)?.load(stack, number),
        None => None,
    };
    stored.with_context(|| {
        format!("stack {stack} has no revision {number}; `trueup history {stack}` lists them")
    })
}
