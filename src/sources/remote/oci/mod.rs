//! An artifact in a registry, as `flux push artifact` and `oras push` write it. Its revision is its manifest's digest.

mod artifact;
pub mod auth;
pub mod cosign;
mod manifest;
mod registry;

pub use artifact::{fetch, restore, trust};
pub use manifest::{Descriptor, Manifest};
pub use registry::Registry;
