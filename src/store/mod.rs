//! The loop's part of the state directory.
//!
//! - A [`File`] is one of the single files, which is replaced whole.
//! - A *revision* is the content of a stack at one time. It is stored as a *delta* from the one before, and
//!   the deltas of one moment share an encrypted *pack*. *Compaction* rewrites all packs as one.
//! - The [`Store`] is the loop's handle. It only adds to a *backlog*, which a thread of its own works off,
//!   so a slow, full or read-only disk never holds up the loop.
//!
//! Invariants: a format from a newer release is refused before anything is touched, and a revision is
//! handed out only if it has the digest that was stored with it.

mod backlog;
mod delta;
mod file;
mod handle;
mod offline;
mod pack;
mod revisions;
#[cfg(test)]
mod tests;
mod worker;

pub use file::{File, refuse_newer_formats};
pub use handle::Store;
pub use offline::{history, recent_revisions, revision, revisions, saved_status};
