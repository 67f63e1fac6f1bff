//! Enforces security context constraints (SCCs) on an upstream apiserver, through admission webhooks.
//!
//! - `scc` has the rules, and no I/O.
//! - `webhook` serves the apiserver's *reviews* on loopback.
//! - `registry` keeps the *registration*: the two webhook configurations that make the apiserver send reviews.
//! - `ranges` gives each namespace a *block* of ids.
//! - `survey` finds the workloads that would be refused, for `warn`.
//! - The *view* is what all these know of the cluster. A *session* lasts as long as the view's watches do.
//!
//! Invariants:
//! - All of it runs on one thread of its own, which exists only while `enforcement` is not `none`.
//! - Nothing here needs a pod, and the apiserver's start waits only for the port to be opened.
//! - Under `enforce`, a review that cannot be judged fails, and with it the request.
//! - The webhooks are served until after the registration is gone.

mod grants;
mod ranges;
mod registry;
mod report;
mod saved;
mod scc;
mod service;
mod setup;
mod survey;
mod view;
mod webhook;
mod worker;

pub use saved::refuse_newer_format;
pub use service::service;
pub use setup::Lifetime;
