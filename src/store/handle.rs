//! The loop's side of the store. Only `open` touches the disk.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::backlog::{Backlog, StoreJob};
use super::file::{File, refuse_newer_formats};
use super::revisions::{NewRevision, OnDamage, Revisions};
use super::worker;
use crate::disk::{Cipher, ReadError};
use crate::stack::{Revision, RevisionHead, StackName};
use crate::status::{Board, RevisionStatus, Timestamp};

/// The handle of the store's thread. Once this is dropped, its thread writes what is left and ends.
pub struct Store {
    backlog: Arc<Backlog>,
    ended: CancellationToken,
    cipher: Cipher,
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
        let revisions = Revisions::open(state_dir, cipher.clone(), OnDamage::SetAside)?;
        let heads = revisions.heads();
        let backlog = Arc::<Backlog>::default();
        let unsaved_key = (!key_is_stored).then(|| cipher.clone());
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

    pub fn cipher(&self) -> &Cipher {
        &self.cipher
    }

    /// A token that is cancelled when the thread has ended. While the store exists, only a panic ends it.
    pub fn ended(&self) -> CancellationToken {
        self.ended.clone()
    }

    pub fn save(&self, file: File, payload: Vec<u8>) {
        self.backlog.save(file, payload);
    }

    pub fn save_json(&self, file: File, content: &impl Serialize) {
        self.save(file, serde_json::to_vec(content).unwrap_or_default());
    }

    pub fn add_revision(
        &self,
        stack: StackName,
        number: u32,
        revision: Arc<Revision>,
        previous: Option<Arc<Revision>>,
    ) {
        self.send(StoreJob::Add(NewRevision {
            stack,
            number,
            time: Timestamp::now(),
            revision,
            previous,
        }));
    }

    pub fn record_healthy(&self, stack: StackName, number: u32) {
        self.send(StoreJob::RecordHealthy(stack, number));
    }

    /// The history of other stacks leaves the disk at the next compaction.
    pub fn keep_only(&self, stacks: BTreeSet<StackName>) {
        self.send(StoreJob::KeepOnly(stacks));
    }

    pub fn load(
        &self,
        stack: StackName,
        number: u32,
    ) -> impl Future<Output = Option<Revision>> + use<> {
        self.ask(move |reply| StoreJob::Load(stack, number, reply))
    }

    pub fn history(&self, stack: StackName) -> impl Future<Output = Vec<RevisionStatus>> + use<> {
        self.ask(|reply| StoreJob::History(stack, reply))
    }

    /// Ends when everything sent so far has been tried, with whether it is on disk.
    pub fn flush(&self) -> impl Future<Output = bool> + use<> {
        self.ask(StoreJob::Flush)
    }

    /// The answer is the default if the backlog drops the job.
    fn ask<T: Default, F: FnOnce(oneshot::Sender<T>) -> StoreJob>(
        &self,
        job: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        self.send(job(reply));
        async { answer.await.unwrap_or_default() }
    }

    fn send(&self, job: StoreJob) {
        self.backlog.push(job);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.backlog.close();
    }
}
