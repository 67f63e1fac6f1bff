//! A Flux repository: each Kustomization with objects of its own becomes a stack, and so does each HelmRelease.
//!
//! - The **checkout** is the git work tree. The files that stacks need are copied from it, unchanged, to `_repo`.
//! - A **unit** is one Flux Kustomization, with what it builds. The cluster's folder is the first.
//! - A **resource** is one object of a unit's build.
//!
//! `repository` builds every unit, as Flux would find them. `convert` then makes stacks of them.

mod build;
mod checkout;
mod convert;
mod git_ref;
mod kustomization;
mod order;
mod release;
mod release_values;
mod repository;
mod resource;
mod sources;
mod substitution;
mod variables;

pub use convert::from_flux;
