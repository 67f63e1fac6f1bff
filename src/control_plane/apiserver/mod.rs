//! kube-apiserver.
//!
//! A *launch* is the part of its settings with which a user can keep it from starting: the documents that it reads,
//! and the extra arguments. It runs with the configured launch, or else with the *last good* one while the status
//! says why.

mod launch;
mod readiness;
mod service;

pub use service::run;
