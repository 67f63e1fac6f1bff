//! Carries out the actions of the planner, and tries them by dry run.
//!
//! - A *blocker* is something about a live object that makes the server refuse a valid manifest.
//! - A *denial* is a refusal by a webhook, an admission policy or RBAC.
//!
//! No existing object is written before its owner has been read.

pub mod applier;
pub mod blocker;
pub mod denial;
pub mod dependents;
pub mod dry_run;
mod lenient;
pub mod object_client;
pub mod payload;
pub mod write;
