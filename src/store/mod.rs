//! The loop's part of the state directory. A thread of its own writes it, so a slow, full or read-only
//! disk never holds up the loop.

mod backlog;
mod delta;
mod history;
mod pack;
mod revisions;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::disk::{Cipher, Format, ReadError};
use crate::object::{Revision, RevisionHead, StackName};
use crate::status::{Board, RevisionStatus, Status, Timestamp};
use backlog::Backlog;
use revisions::{Revisions, Unwritten};
use worker::Job;

/// The single files. Each can be rebuilt, from the cluster or by running on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    Applied,
    Holds,
    Record,
    Rejected,
    Removals,
    Status,
}

impl File {
    fn format(self) -> Format {
        let name = match self {
            Self::Applied => "applied",
            Self::Holds => "holds",
            Self::Record => "record",
            Self::Rejected => "rejected",
            Self::Removals => "removals",
            Self::Status => "status",
        };
        Format { name, version: 1 }
    }

    pub fn read(self, state_dir: &Path) -> Result<Option<Vec<u8>>, ReadError> {
        self.format().read(&state_dir.join(self.format().name))
    }

    pub fn read_json<T: DeserializeOwned>(self, state_dir: &Path) -> Result<Option<T>, ReadError> {
        self.format().read_json(&state_dir.join(self.format().name))
    }
}

/// Once this is dropped, its thread writes what is left and ends.
pub struct Store {
    backlog: Arc<Backlog>,
    ended: CancellationToken,
    pub cipher: Cipher,
}

impl Store {
    /// Fails on a format from a newer release, before anything is touched. The caller holds the lock.
    pub fn open(
        state_dir: &Path,
        board: Board,
    ) -> anyhow::Result<(Self, HashMap<StackName, RevisionHead>)> {
        refuse_newer_formats(state_dir)?;
        let stored = Cipher::load(state_dir).or_else(ReadError::or_rebuild)?;
        let key_is_stored = stored.is_some();
        let cipher = stored.unwrap_or_else(Cipher::generate);
        let revisions = Revisions::open(state_dir, cipher.clone(), |damage| {
            damage.or_rebuild::<()>().map(drop)
        })?;
        let heads = revisions.heads();
        let backlog = Arc::<Backlog>::default();
        let unsaved_key = Some(cipher.clone()).filter(|_| !key_is_stored);
        let ended = worker::start(state_dir, revisions, unsaved_key, board, backlog.clone())?;
        Ok((
            Self {
                backlog,
                ended,
                cipher,
            },
            heads,
        ))
    }

    /// Cancelled when the thread has ended. While the store exists, only a panic ends it.
    pub fn ended(&self) -> CancellationToken {
        self.ended.clone()
    }

    pub fn save(&self, file: File, payload: Vec<u8>) {
        self.backlog.save(file, payload);
    }

    pub fn add_revision(
        &self,
        stack: StackName,
        number: u32,
        revision: Arc<Revision>,
        previous: Option<Arc<Revision>>,
    ) {
        self.send(Job::Add(Unwritten {
            stack,
            number,
            time: Timestamp::now(),
            revision,
            previous,
        }));
    }

    pub fn mark_healthy(&self, stack: StackName, number: u32) {
        self.send(Job::MarkHealthy(stack, number));
    }

    /// The history of other stacks leaves the disk at the next compaction.
    pub fn keep_only(&self, stacks: BTreeSet<StackName>) {
        self.send(Job::KeepOnly(stacks));
    }

    pub fn load(
        &self,
        stack: StackName,
        number: u32,
    ) -> impl Future<Output = Option<Revision>> + use<> {
        self.ask(|reply| Job::Load(stack, number, reply))
    }

    pub fn history(&self, stack: StackName) -> impl Future<Output = Vec<RevisionStatus>> + use<> {
        self.ask(|reply| Job::History(stack, reply))
    }

    /// Ends when everything sent so far has been tried, with whether it is on disk.
    pub fn flush(&self) -> impl Future<Output = bool> + use<> {
        self.ask(Job::Flush)
    }

    fn ask<T: Default, F: FnOnce(oneshot::Sender<T>) -> Job>(&self, job: F) -> Answer<T> {
        let (reply, answer) = oneshot::channel();
        self.send(job(reply));
        futures::FutureExt::map(answer, Result::unwrap_or_default as fn(_) -> T)
    }

    fn send(&self, job: Job) {
        self.backlog.push(job);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.backlog.close();
    }
}

type Answer<T> =
    futures::future::Map<oneshot::Receiver<T>, fn(Result<T, oneshot::error::RecvError>) -> T>;

pub fn refuse_newer_formats(state_dir: &Path) -> Result<(), ReadError> {
    let singles = [
        File::Applied,
        File::Holds,
        File::Record,
        File::Rejected,
        File::Removals,
        File::Status,
    ]
    .map(|file| (file.format(), state_dir.join(file.format().name)));
    let packs = pack::list(state_dir)?
        .into_iter()
        .map(|number| (pack::FORMAT, pack::path(state_dir, number)));
    singles
        .into_iter()
        .chain(packs)
        .try_for_each(|(format, path)| format.refuse_newer(&path))
}

/// For when no daemon answers. A damaged file counts as none.
pub fn saved_status(state_dir: &Path) -> anyhow::Result<Option<Status>> {
    match File::Status.read_json(state_dir) {
        Err(ReadError::Damaged { .. }) => Ok(None),
        status => Ok(status?),
    }
}

/// For when no daemon answers; changes nothing.
pub fn history(state_dir: &Path, stack: &str) -> anyhow::Result<Vec<RevisionStatus>> {
    let Some(cipher) = Cipher::load(state_dir)? else {
        return Ok(Vec::new());
    };
    let skip = |error| {
        if matches!(error, ReadError::Damaged { .. }) {
            Ok(())
        } else {
            Err(error)
        }
    };
    let mut history = Revisions::open(state_dir, cipher, skip)?.history(stack);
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
