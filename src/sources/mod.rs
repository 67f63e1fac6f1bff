//! Where stacks come from. This room is the only producer of `SourceUpdate`, for `run`, `diff` and `check` alike.
//!
//! - A **layer** is the built-ins, or one directory. A later layer outranks an earlier one.
//! - A **stack** is one component, or one file or folder at the top of a directory. A stack of a higher layer
//!   **replaces** a lower one of the same name, and a link to `/dev/null` **masks** it.
//! - A **reading** is what a stack declares now: its objects, its errors, or why it is pending.
//! - A **scan** reads every file again. Scans are numbered, so that a caller can wait for its own.
//! - A **batch** is the updates that the planner must take together.
//!
//! Unknown is never absent: a file that cannot be read or is half written gives a failed or pending reading, and
//! never one with fewer objects.
//!
//! `builtin` is the lowest layer, `local` reads and watches the directories, and `merge` joins the two. A **source**
//! in the config's sense is fetched by `remote` into `snapshots`, and `order` makes directories of those. `charts`
//! keeps the charts that come from a repository, and `unused` says which of all these copies go when the disk is short.

mod batch;
mod builtin;
mod charts;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod local;
mod merge;
mod order;
mod remote;
mod snapshots;
mod unused;

pub use batch::SourceBatch;
pub use local::{objects_beside_errors, private_inputs, skipped_variables, variable_names};
pub use merge::{
    ClusterUse, Sources, read_once, read_once_as_ordered, refuse_newer_formats, stack_names,
};
pub use order::{directory_paths, expanded_path, replaced_paths};
pub use remote::{bundle, probe, proof};
