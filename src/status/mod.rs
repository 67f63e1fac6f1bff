//! What the daemon knows, as data, and the ways to ask for it.
//!
//! - The *status* is the document that `trueup status -o json` prints. Its field names are a released interface,
//!   and the state directory keeps a copy.
//! - A *summary* is its few numbers that are cheap enough to push after each turn of the loop.
//! - A *notice* is an error or a warning that belongs to no stack.
//! - The *board* is where services post their part of the status. The loop adds the planner's part.
//! - A *baseline* is what worked before a change to the box itself, and a *regression* is what no longer does.
//! - A *request* reaches the loop through a *handle*, and gets one *reply*.

mod admission;
mod backup;
mod baseline;
mod board;
mod causes;
mod handle;
mod images;
mod machine;
mod narrow;
mod policies;
mod protocol;
mod report;
mod timestamp;
mod upgrade;

pub use admission::WorkloadWarning;
pub use backup::BackupStatus;
pub use baseline::{Baseline, Regression, TRIAL_LIMIT};
pub use board::{Board, BoxChange, CONFIG_POSTER, ConfigAnswer, NodeReport, Posted};
pub use handle::{Handle, PendingRequest};
pub use images::{
    ImageFetch, ImageOrder, ImageOrders, ImageState, ImageStates, Progress, PullPolicy,
};
pub use machine::{MachineStatus, VolumeStatus};
pub use policies::{EnforcedPolicy, PolicyReport};
pub use protocol::{Reply, Request};
pub use report::*;
pub use timestamp::{Now, Timestamp};
pub use upgrade::{UpgradeState, UpgradeStatus};
