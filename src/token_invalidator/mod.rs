//! Suspends the static tokens of service accounts that turn automount off.
//!
//! A *static token* is the `token` of a Secret of type `kubernetes.io/service-account-token`. To *suspend*
//! it is to overwrite it with bytes that authenticate nobody. To *restore* it is to remove those, so that
//! the controller-manager fills the token in again.
//!
//! The watches only say which Secret to look at: each decision rests on a fresh read, and each patch is
//! guarded by `resourceVersion`. A token is not suspended while a pod uses it.

mod controller;
mod decision;
mod queue;
mod worker;

pub use controller::run;
