//! A stack's way from a new reading to an enforced revision, and back on a rollback.
//!
//! A reading that passes its gates is **accepted**: it gets a number and is stored. What is **enforced** is
//! the accepted revision, or an earlier one after a rollback. A stack is **dormant** when no file declares
//! it but its history is still stored.
//!
//! A revision is on **probation** until it has been healthy for a whole `healthTimeout`. It is then **proven**.
//!
//! | file | holds |
//! |---|---|
//! | `gates`, `windows` | whether a new revision may be enforced, and when |
//! | `awaited_images`, `images` | the images that a new revision waits for, and those that kept ones name |
//! | `dry_run`, `denial`, `permits` | the dry run, and whether an edit that a policy denies brings its own permission |
//! | `revisions`, `history`, `probation` | one stack's revisions, and its rollbacks |
//! | `summary`, `stacks` | each stack's state, and the totals |

mod awaited_images;
mod changes;
mod commands;
pub mod denial;
mod dry_run;
mod gate;
pub mod gates;
mod history;
mod images;
mod paused;
pub mod permits;
mod probation;
mod revisions;
mod stacks;
pub mod status;
mod summary;
pub mod windows;

pub use awaited_images::{ImageRequest, ImageVerdict};
pub use dry_run::{Denied, DryRunState};
pub use gate::Gate;
pub use images::note_images;
pub use probation::{HealthClock, StackHealth};
pub use revisions::Rollout;
pub use stacks::Rollouts;
pub use summary::StackSummary;
