//! Puts the process together: one list of services under one manager, for `trueup run` and `trueup apply` alike.
//!
//! - A cluster is *embedded* if the daemon runs its control plane, and *attached* if a kubeconfig names it. Either
//!   way there is a service called `kube-apiserver`.
//! - The daemon has *started* once the required services are ready and the first pass was tried.
//! - A *reload* takes an edit of the config into the running services, whole or not at all.
//!
//! The state directory is locked before any service starts, and until the last has stopped. All services share the
//! main thread, so none may block it.
//!
//! To add a service, write a function that returns a [`crate::supervise::Service`], and list it in `services.rs`.

mod attached;
pub mod node;
mod once;
mod reconciler;
mod reload;
mod run;
mod runtime;
mod services;
mod state_dir;
mod token_invalidator;

pub use once::{OnceOptions, apply};
pub use run::run;
pub use runtime::{Ending, block_on};
