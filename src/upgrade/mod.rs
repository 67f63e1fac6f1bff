//! Replaces the box's programs with those of a signed bundle, and goes back if they fail.
//!
//! - A *step* takes one family of programs to one version. A *plan* is the steps from the box to an offer.
//! - Each step is a *trial* with *stages*. The *journal* holds the programs in force and the stage of the trial.
//! - What a process runs follows from the journal when it starts. So a stage begins with a write and a restart, and
//!   a power cut is only one more restart.
//! - A *rehearsal* runs the new servers on a copy of the data, before the trial touches anything.
//! - The *order* tells root which programs to run. Root checks their signature itself, and leaves an *answer*.
//! - The *launcher* is the packaged trueup. It starts the release that a bundle has brought, and watches one on trial.

mod journal;
pub mod launcher;
mod look;
mod order;
mod plan;
mod rehearsal;
pub mod root;
mod start;
mod trial;
mod upgrader;
mod waiting;

use std::time::Duration;

use crate::status::Timestamp;

pub use start::Start;
pub use upgrader::service;

/// How long after a start the programs on a shelf are read through, so that this takes no time from the start.
const CHECK_DELAY: Duration = Duration::from_secs(60);
/// How long after an error, or a plan that was refused, the same is tried again.
const LATER: Duration = Duration::from_secs(900);

/// Whether it is not yet [`LATER`]. A clock that was set back does not make that last longer.
fn is_recent(time: Timestamp) -> bool {
    (time..time.after(LATER)).contains(&Timestamp::now())
}
