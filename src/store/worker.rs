//! The thread that reads and writes the store.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::File;
use super::backlog::Backlog;
use super::revisions::{Revisions, Unwritten};
use crate::disk::Cipher;
use crate::object::{Diagnostic, Revision, StackName};
use crate::status::{Board, Notice, RevisionStatus};

/// Lets a revision, its apply and its health end up in one pack, written after the cluster has been.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

pub enum Job {
    Add(Unwritten),
    MarkHealthy(StackName, u32),
    KeepOnly(BTreeSet<StackName>),
    Load(StackName, u32, oneshot::Sender<Option<Revision>>),
    History(StackName, oneshot::Sender<Vec<RevisionStatus>>),
    Flush(oneshot::Sender<bool>),
}

struct Worker {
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
    let worker = Worker {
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

impl Worker {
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

    fn take(&mut self, job: Job) {
        match job {
            Job::Add(revision) => self.revisions.add(revision),
            Job::MarkHealthy(stack, number) => self.revisions.mark_healthy(stack, number),
            Job::KeepOnly(stacks) => self
                .revisions
                .stacks
                .retain(|stack, _| stacks.contains(stack)),
            Job::Load(stack, number, reply) => {
                drop(reply.send(self.revisions.load(&stack, number)))
            }
            Job::History(stack, reply) => drop(reply.send(self.revisions.history(&stack))),
            Job::Flush(reply) => drop(reply.send(self.write())),
        }
    }

    /// Returns whether everything is on disk. What is not stays for the next try.
    fn write(&mut self) -> bool {
        let mut result = self
            .unsaved_key
            .as_ref()
            .map_or(Ok(()), |key| key.save(&self.state_dir));
        if result.is_ok() {
            self.unsaved_key = None;
            result = self.revisions.write();
        }
        self.revisions.drop_read_packs();
        self.unsaved.retain(|file, payload| {
            match file
                .format()
                .write(&self.state_dir.join(file.format().name), payload)
            {
                Ok(()) => false,
                Err(error) => {
                    result = Err(error);
                    true
                }
            }
        });
        let notice = |error: &io::Error| {
            // The system's own words: the full error names a draft file that changes with each try.
            let cause = error.kind();
            let diagnostic = Diagnostic::new(format!(
                "the state cannot be saved: {cause}; the cluster is still kept in step"
            ));
            Notice::warning(
                diagnostic
                    .in_file(&self.state_dir)
                    .with_remedy("free some space, or make it writable"),
            )
        };
        self.board.notice("disk", result.as_ref().err().map(notice));
        result.is_ok()
    }
}
