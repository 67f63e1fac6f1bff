//! Reads the store when no daemon answers. It takes no lock and changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Context;

use super::file::File;
use super::revisions::{OnDamage, Revisions};
use crate::disk::{Cipher, ReadError};
use crate::object::Revision;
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
    let mut history = Revisions::open(state_dir, cipher, OnDamage::Skip)?.history(stack);
    let rejected: Option<HashMap<String, BTreeSet<u32>>> =
        File::Rejected.read_json(state_dir).unwrap_or_default();
    let rejected = rejected
        .and_then(|mut rejected| rejected.remove(stack))
        .unwrap_or_default();
    for revision in &mut history {
        revision.rejected = rejected.contains(&revision.revision);
    }
    Ok(history)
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
