//! A stack's way from a new reading to an enforced revision, and back on a rollback.
//!
//! A reading that passes its gates is **accepted**: it gets a number and is stored. What is **enforced** is
//! the accepted revision, or an earlier one after a rollback. A stack is **dormant** when no file declares
//! it but its history is still stored.
//!
//! A revision is on **probation** until it has been healthy for a whole `healthTimeout`. It is then **proven**.

mod dry_run;
mod gate;
mod history;
mod images;
mod probation;
mod revisions;
mod stacks;
mod summary;

pub use dry_run::{Denied, DryRunState};
pub use gate::Gate;
pub use images::note_images;
pub use probation::{HealthClock, StackHealth};
pub use revisions::Rollout;
pub use stacks::Rollouts;
pub use summary::StackSummary;
