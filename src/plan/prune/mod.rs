//! Decides when something that the files no longer declare may go. `docs/reference/safety.md` numbers the rules.
//!
//! - A **removal** is an object, or an upper directory's override or cover, that no file declares any more.
//! - A **cover** is a mask or a replacement of a whole stack in a lower directory.
//! - A **dependent** is an object that Kubernetes deletes together with its owner.
//! - A **hold** is a reason why a removal must not go ahead. `rules` finds them, from [`Facts`] alone.
//! - An **approval** lifts holds. It comes from `trueup prune --yes`, or from a token in the config.
//! - A removal is **due** once it has been free of holds for the delay; `absence` keeps that time.
//!
//! `removals` finds what is no longer declared, `survey` and `owners` gather its facts, and `pruner` has the state.

mod absence;
mod changes;
mod commands;
mod deletions;
mod dependents;
mod facts;
mod losses;
mod owners;
mod pruner;
mod removals;
mod rules;
pub mod status;
mod survey;
mod switch;
#[cfg(test)]
mod tests;
mod tracked;

pub use deletions::PodUsage;
pub use dependents::{Dependent, often_owns_claims};
pub use facts::{
    Deletability, Facts, ObjectFacts, Ownership, Place, Policy, Presence, Rank, Removal, Situation,
    StackSize,
};
pub use losses::Losses;
pub use pruner::{End, Pruner, Sighting};
pub use rules::{Power, is_protected_kind};
pub use switch::Rule;
