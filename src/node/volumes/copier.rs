//! Makes files equal to others, piece by piece and on two threads. Everything here blocks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};

use crate::disk::Allowance;

const THREADS: usize = 2;
/// It stays in the processor's cache between the read and the comparison.
const BLOCK: usize = 128 << 10;
/// Even a slow card does those that wait well within the silence that ends a freeze.
const PIECE: u64 = 2 << 20;
/// Room is asked for in steps of this many bytes.
const ROOM_STEP: u64 = 4 << 20;

pub struct Job {
    pub source: File,
    /// It has the source's length already.
    pub copy: File,
    pub length: u64,
    /// From here on, the copy has only zeros.
    pub earlier_length: u64,
    /// It runs after the last write.
    pub finish: Box<dyn FnOnce() -> io::Result<()> + Send + Sync>,
}

type Piece = (Arc<Job>, Range<u64>);
/// `None` once a thread has failed, which ends the others too.
type Queue = Mutex<Option<Receiver<Piece>>>;

pub struct Copier(SyncSender<Piece>);

impl Copier {
    /// Returns once all the jobs that `work` adds are done.
    pub fn run<T>(
        room: Allowance,
        work: impl FnOnce(Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (sender, receiver) = mpsc::sync_channel(THREADS);
        let queue = Mutex::new(Some(receiver));
        std::thread::scope(|scope| {
            let copier = Self(sender);
            let spawn = |_| {
                let thread = std::thread::Builder::new();
                thread.spawn_scoped(scope, || Worker::new(&queue, room).run())
            };
            let threads: Vec<_> = (0..THREADS).map(spawn).collect::<Result<_, _>>()?;
            let outcome = work(copier);
            for thread in threads {
                thread.join().unwrap_or_else(|_| crate::panics::pass_on())?;
            }
            outcome
        })
    }

    /// `step` is told of the bytes that were handed on, and can end the work.
    pub fn add(
        &self,
        job: Job,
        step: &mut dyn FnMut(u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (length, job) = (job.length, Arc::new(job));
        for start in (0..length).step_by(PIECE as usize) {
            let end = length.min(start + PIECE);
            // `run` gives the thread's own error in place of this one.
            let sent = self.0.send((job.clone(), start..end));
            anyhow::ensure!(sent.is_ok(), "a copy has failed");
            step(end - start)?;
        }
        Ok(let_go(job)?)
    }
}

/// Whoever is the last to hold a job finishes it.
fn let_go(job: Arc<Job>) -> io::Result<()> {
    Arc::into_inner(job).map_or(Ok(()), |job| (job.finish)())
}

struct Worker<'a> {
    queue: &'a Queue,
    room: Allowance<'a>,
    /// The bytes that may be written before room is asked for again.
    granted: u64,
    /// Of the source, and of the copy.
    blocks: [Vec<u8>; 2],
}

impl<'a> Worker<'a> {
    fn new(queue: &'a Queue, room: Allowance<'a>) -> Self {
        Self {
            queue,
            room,
            granted: 0,
            blocks: [vec![0; BLOCK], vec![0; BLOCK]],
        }
    }

    fn run(mut self) -> io::Result<()> {
        while let Some((job, range)) = self.next() {
            self.copy(&job, range)?;
            let_go(job)?;
        }
        Ok(())
    }

    fn next(&self) -> Option<Piece> {
        self.queue.lock().ok()?.as_ref()?.recv().ok()
    }

    /// Writes only the blocks that differ, so a sparse file stays sparse and a second pass writes little.
    fn copy(&mut self, job: &Job, mut range: Range<u64>) -> io::Result<()> {
        while !range.is_empty() {
            let ([new, old], offset) = (&mut self.blocks, range.start);
            let wanted = (range.end - offset).min(BLOCK as u64) as usize;
            let size = job.source.read_at(&mut new[..wanted], offset)?;
            if size == 0 {
                // The pod has cut it short since, which the next pass will see.
                break;
            }
            let (new, old, size) = (&new[..size], &mut old[..size], size as u64);
            match offset < job.earlier_length {
                true => job.copy.read_exact_at(old, offset)?,
                false => old.fill(0),
            }
            if new != &*old {
                if self.granted < size {
                    self.room.ask(0, ROOM_STEP)?;
                    self.granted = ROOM_STEP;
                }
                self.granted -= size;
                job.copy.write_all_at(new, offset)?;
            }
            range.start += size;
        }
        Ok(())
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        *self.queue.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_ends_the_work_with_its_own_error() {
        let folder = tempfile::tempdir().unwrap();
        for length in [64, u64::MAX / 2] {
            let job = Job {
                source: File::open("/dev/urandom").unwrap(),
                copy: File::options().write(true).open("/dev/full").unwrap(),
                length,
                earlier_length: 0,
                finish: Box::new(|| Ok(())),
            };
            let outcome = Copier::run(Allowance(folder.path()), |it| it.add(job, &mut |_| Ok(())));
            let error: io::Error = outcome.unwrap_err().downcast().unwrap();
            assert_eq!(error.raw_os_error(), Some(libc::ENOSPC));
        }
    }
}
