//! The planner: desired set, live index and time in; ordered actions out. It does no I/O.
//!
//! # Nouns
//!
//! - A **revision** is one reading of a stack. The one that the cluster is held to is **enforced**.
//! - A **gate** is why a stack's newest revision is not enforced yet, such as a dry run or `dependsOn`.
//! - A **claim** is one stack's declaration of an object. The claim that wins is **wanted**.
//! - An **entry** is all that is known about one object: claims, live state and retries.
//! - A **baseline** is the apiserver's reply to our last apply. Any difference from it is **drift**.
//! - A **tally** counts the entries of one stack by their progress.
//! - A **removal** is what the files no longer declare. An **orphan** is a removal that is a live object.
//!
//! # Folders
//!
//! Each subject has one folder.
//!
//! | folder | decides |
//! |---|---|
//! | `objects` | which claim on an object is wanted, and whether to write it now |
//! | `rollout` | a stack's way from a reading to an enforced revision: gates, windows, dry runs and rollbacks |
//! | `release` | a chart's way through Helm's life cycle: renders, hooks and CRDs |
//! | `health` | whether an object really runs |
//! | `prune` | when something that the files no longer declare may go |
//!
//! A subject's rules take facts, mostly as the read-only `View`, and return changes as data. Only its `changes` and
//! `commands` make those changes, and its `status` words them for users. `input` routes each [`Input`], and
//! `planner` works off the agenda. The subjects share these parts, whose state changes only through their methods:
//!
//! | part | owns |
//! |---|---|
//! | `agenda` | the time, what must be judged again, and the effects to hand out |
//! | `conditions` | options, access, pauses and facts about the cluster as a whole |
//! | `desired` | the layers, and what each stack's files declare |
//! | `live` | which kinds are watched |
//! | `table` | the entries and their tallies |
//! | `scheduler` | the queues of requests |
//! | `record` | what is stored in the cluster |
//!
//! # Invariants
//!
//! - Whoever changes state touches, on the agenda, whatever was judged by that state. So
//!   [`Planner::settle`] does work in proportion to the change, and not to the cluster.
//! - A tally equals a recount of its entries. The simulated histories in `tests` check that.
//! - At most one write or delete of an object is in flight.
//! - An object with any claim, enforced or not, is no orphan.

mod action;
mod agenda;
mod conditions;
mod desired;
mod effect;
mod error;
mod hashes;
mod health;
mod input;
mod live;
mod memory;
mod notices;
mod objects;
mod order;
mod pauses;
mod planner;
mod preview;
mod prune;
mod queries;
mod record;
mod release;
mod resource;
mod rollout;
mod scheduler;
mod table;
#[cfg(test)]
mod tests;
mod view;

pub use action::{Action, Adoption, Failure, FailureKind, Outcome, Purpose, Work, Write, Written};
pub use conditions::{Access, FailedCreates, Options, Peers};
pub use desired::references::{pod_spec_pointer, pod_template_pointer, scale_target, used_by_pod};
pub use effect::{Collection, Effect, OwnerQuery, Reference, Search};
pub use hashes::AppliedHash;
pub use health::{
    ContainerTrouble, Detail, Exit, Health, Locality, LogQuery, LogTail, NodeReport, PodEvent,
    PodPhase, PodReport, PodWarning, Trouble, Unlisted, assess, has_operator, reports_health,
};
pub use input::Input;
pub use live::{Baseline, HandEditor, KindEvent, Live, OtherManager};
pub use memory::{Memory, Overrides};
pub use planner::Planner;
pub use preview::{Intent, Resolved, resolve};
pub use prune::{
    Dependent, PodUsage, Policy as PruneOptions, is_protected_kind, often_owns_claims,
};
pub use record::{Record, Removals};
pub use release::Releases;
pub use resource::Resource;
pub use rollout::denial::{Denial, DenialInputs, PolicyParams};
pub use rollout::{ImageRequest, ImageVerdict};
