//! Two versions of objects as field-level changes, for `diff` and `history --diff`.
//!
//! - A *report* lists what would happen, or did happen, to each object.
//! - A *field* is the deepest place at which two versions differ. Items of a list are paired by name.
//! - The *secrecy* of an object says which of its values may be shown.
//!
//! Secret values end here: a report holds none.

mod against_cluster;
mod fields;
mod report;
mod revisions;
mod secrecy;

pub use against_cluster::against_cluster;
pub use fields::FieldDiff;
pub use report::{DiffAction, DiffReport, ObjectDiff};
pub use revisions::between_revisions;
