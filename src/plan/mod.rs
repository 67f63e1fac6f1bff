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
//! # Parts
//!
//! | part | owns |
//! |---|---|
//! | `agenda` | the time, what must be judged again, and the effects to hand out |
//! | `conditions` | options, access, pauses and facts about the cluster as a whole |
//! | `desired` | the layers, and what each stack's files declare |
//! | `live` | which kinds are watched |
//! | `running` | the nodes, and the pods of each workload |
//! | `table` | the entries and their tallies |
//! | `rollout` | each stack's way from a reading to an enforced revision |
//! | `windows` | what may pass outside a maintenance window |
//! | `release`, `charts` | each chart's way through Helm's life cycle: what is stored of it, and what is not |
//! | `scheduler` | the queues of requests |
//! | `prune` | the removals, their holds and their delays |
//! | `record` | what is stored in the cluster |
//!
//! A part's state is private, and changes only through its own methods. Questions that need several parts
//! are pure functions in `decide` and `status`, over a read-only `View`. `planner` joins the two.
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
mod charts;
mod conditions;
mod decide;
mod denial;
mod desired;
mod effect;
mod error;
mod hashes;
mod live;
mod memory;
mod order;
mod pauses;
mod planner;
mod prune;
mod record;
mod release;
mod resource;
mod rollout;
mod running;
mod scheduler;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod view;
mod windows;

pub use action::{Action, Adoption, Failure, FailureKind, Outcome, Purpose, Work, Write, Written};
pub use conditions::{Access, FailedCreates, Options, Peers};
pub use decide::preview::{Intent, Resolved};
pub use denial::{Denial, DenialInputs, PolicyParams};
pub use desired::references::{pod_spec_pointer, pod_template_pointer, scale_target, used_by_pod};
pub use effect::{Collection, Effect, OwnerQuery, Reference, Search};
pub use hashes::Stamp;
pub use live::{
    Baseline, Detail, HandEditor, KindEvent, Live, OtherManager, assess, reports_health,
};
pub use memory::{Memory, Overrides};
pub use planner::{Planner, resolve};
pub use prune::{
    Dependent, PodUsage, Policy as PruneOptions, is_protected_kind, often_owns_claims,
};
pub use record::{Record, Removals};
pub use release::Releases;
pub use resource::Resource;
pub use running::{
    ContainerTrouble, Exit, Locality, NodeReport, PodEvent, PodPhase, PodReport, PodWarning,
    Trouble, Unlisted,
};
