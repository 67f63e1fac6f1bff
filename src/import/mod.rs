//! Turns another tool's files into stacks, with no network and no cluster.
//!
//! - A **draft** is one stack that is being put together.
//! - An **omission** is something that could not be carried over, or that now works differently. Equal ones are
//!   listed as one **point**.
//!
//! Nothing is dropped silently: a converter takes the fields that it knows out of a spec, and whatever is left
//! becomes an omission. A stack that lacks a chart or values names the missing file, so it fails until that is
//! supplied and never runs on defaults. Nothing is decrypted, and nothing is written until all has been read.

mod chart;
mod draft;
mod fields;
mod flux;
mod k3s;
mod objects;
mod output;
mod place;
mod secrets;
mod values;

pub use flux::from_flux;
pub use k3s::from_k3s;
pub use output::{Import, Place};
