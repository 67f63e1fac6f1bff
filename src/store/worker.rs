//! The thread that reads and writes the store.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::backlog::{Backlog, StoreJob};
use super::file::File;
use super::revisions::Revisions;
use crate::diagnostic::Diagnostic;
use crate::disk::Cipher;
use crate::status::{Board, Notice};

/// A pause that lets a revision, its apply and its health end up in one pack, written after the cluster has been.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

struct StoreWorker {
    state_dir: PathBuf,
    revisions: Revisions,
    unsaved_key: Option<Cipher>,
    unsaved: BTreeMap<File, Vec<u8>>,
    board: Board,
}

/// The token is cancelled when the thread has ended, also by a panic.
pub fn start(
    state_dir: &Path,
    revisions: Revisions,
    unsaved_key: Option<Cipher>,
    board: Board,
    backlog: Arc<Backlog>,
) -> io::Result<CancellationToken> {
    let worker = StoreWorker {
        state_dir: state_dir.into(),
        revisions,
        unsaved_key,
        unsaved: BTreeMap::new(),
        board,
    };
    let ended = CancellationToken::new();
    let running = ended.clone().drop_guard();
    std::thread::Builder::new()
        .name("store".into())
        .spawn(move || {
            let _running = running;
            worker.run(&backlog);
        })?;
    Ok(ended)
}

impl StoreWorker {
    fn run(mut self, backlog: &Backlog) {
        let mut due = self.unsaved_key.as_ref().map(|_| Instant::now());
        loop {
            let batch = backlog.take(due);
            crate::panics::fail_point("store");
            if !batch.is_empty() {
                due.get_or_insert_with(|| Instant::now() + GATHER);
            }
            self.unsaved.extend(batch.files);
            for job in batch.jobs {
                self.take(job);
            }
            if batch.last {
                self.write();
                return;
            }
            if due.is_some_and(|due| due <= Instant::now()) {
                let saved = self.write();
                due = (!saved).then(|| Instant::now() + RETRY);
            }
        }
    }

    fn take(&mut self, job: StoreJob) {
        match job {
            StoreJob::Add(revision) => self.revisions.add(revision),
            StoreJob::RecordHealthy(stack, number) => self.revisions.record_healthy(stack, number),
            StoreJob::KeepOnly(stacks) => self.revisions.keep_only(&stacks),
            StoreJob::Load(stack, number, reply) => {
                let _ = reply.send(self.revisions.load(&stack, number));
            }
            StoreJob::History(stack, reply) => {
                let _ = reply.send(self.revisions.history(&stack));
            }
            StoreJob::Flush(reply) => {
                let saved = self.write();
                let _ = reply.send(saved);
            }
        }
    }

    /// Returns whether everything is on disk. What is not stays for the next try.
    fn write(&mut self) -> bool {
        let revisions = self.write_revisions();
        self.revisions.drop_read_packs();
        let has_files = !self.unsaved.is_empty();
        let files = self.write_files();
        if has_files {
            // Their payloads were still in use when the loop gave back its own.
            crate::heap::trim();
        }
        let error = files.and(revisions).err();
        self.board
            .notice("disk", error.as_ref().map(|error| self.notice_of(error)));
        error.is_none()
    }

    /// The key goes first: without it no pack could be opened again.
    fn write_revisions(&mut self) -> io::Result<()> {
        if let Some(key) = &self.unsaved_key {
            key.save(&self.state_dir)?;
            self.unsaved_key = None;
        }
        self.revisions.write()
    }

    /// One file's failure does not stop the others.
    fn write_files(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        for (file, payload) in std::mem::take(&mut self.unsaved) {
            if let Err(error) = file.write(&self.state_dir, &payload) {
                self.unsaved.insert(file, payload);
                result = Err(error);
            }
        }
        result
    }

    fn notice_of(&self, error: &io::Error) -> Notice {
        // Only the kind: the full error names a draft file that changes with each try.
        let cause = error.kind();
        let diagnostic = Diagnostic::new(format!(
            "the state cannot be saved: {cause}; the cluster is still kept in step"
        ))
        .in_file(&self.state_dir)
        .with_remedy("free some space, or make it writable");
        Notice::warning(diagnostic)
    }
}
