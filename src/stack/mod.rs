//! Stacks, as the sources hand them to the planner. Nothing here does I/O.
//!
//! - A **stack** is a named set of objects that are applied together. A **revision** is one version of that set.
//! - A **layer** is a place from which stacks come.
//! - A **window** is a time of the week in which a new revision may go out.
//! - A **release** is a chart's output as Helm numbers it. A **hook** is an object that is made before or after the rest.

mod hook;
pub mod hook_stamp;
mod inputs;
mod layer;
mod name;
mod reading;
mod release;
mod revision;
mod window;

pub use hook::{Hook, HookEvent, HookRole};
pub use inputs::{Inputs, SourceRevision, UnpinnedChart};
pub use layer::{Layer, LayerKind, LayerRank, LayerState, Layers};
pub use name::StackName;
pub use reading::{Content, HandEdits, PrunePolicy, Reading, SourceUpdate, StackSettings};
pub use release::{
    Chart, CrdPolicy, NextRevision, OwnCrds, Release, ReleaseOrder, RenderOrder, Unrendered,
};
pub use revision::{Revision, RevisionHead};
pub use window::{LocalTime, Window};
