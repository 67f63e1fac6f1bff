//! The loop that joins sources, planner, cluster and store.
//!
//! - The *engine* owns the planner and routes messages to and from it. `run`, `apply` and `diff` each drive
//!   one, in *turns*: take in what has arrived, then start what follows from it.
//! - The *link* leads to the apiserver. Its *connector* tries until there is a *session*, which holds every
//!   watch. When a session ends, the next one lists afresh.
//! - The *keeper* keeps the record in the cluster, and decides whether this daemon may write and prune.
//! - The *saver* decides what goes to the store and when; the *journal* tells people of each change.
//! - A *pass* is all the work that the present files call for. Its stages define "done" for every caller.
//!
//! Invariants:
//! - The loop's task waits on no network, disk or subprocess. Other tasks and threads do, and send a message.
//! - A panic in any of them unwinds the loop, which never goes on half dead.

mod connector;
mod daemon;
mod engine;
mod images;
mod inputs;
mod journal;
mod keeper;
#[cfg(test)]
mod keeper_tests;
mod link;
mod machine;
mod mode;
mod once;
mod outages;
mod pass;
mod reach;
mod saver;
mod session;
mod setup;
mod stand_in;
mod task;

pub use daemon::Reconciler;
pub use engine::preview::{Preview, Previewed, preview};
pub use once::apply_once;

pub use crate::cluster::PlannedChange;
