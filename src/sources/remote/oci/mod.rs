//! An artifact in a registry, as `flux push artifact` and `oras push` write it. Its revision is its manifest's digest.

mod artifact;
pub mod cosign;
mod proof;
mod staging;

pub use artifact::{fetch, identity, restore, trust};
pub(super) use proof::prove;
