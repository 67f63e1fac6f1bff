//! OpenShift's rules for matching a pod to a security context constraint. Nothing here does I/O.
//!
//! - An [`Scc`] gives a pod *defaults* for what it leaves unset, and then *checks* it. A check that fails is a
//!   *violation*. A pod with none *fits*.
//! - A namespace's [`Ranges`] are the ids and the SELinux level that an SCC uses where it names none itself.
//! - A [`Trial`] holds one pod against each SCC in order. A *grant* lets the pod's service account or the requester
//!   use an SCC, and the first granted SCC that fits admits the pod.

mod checks;
mod constraint;
mod defaults;
mod fit;
mod ids;
mod order;
mod pod;
mod ranges;
mod refusal;
mod seccomp;
mod sysctls;
#[cfg(test)]
pub mod tests;
mod trial;
mod volumes;

pub use constraint::{DEFAULT_SCCS, Scc};
pub use fit::Mutation;
pub use ids::IdRange;
pub use order::SccSet;
pub use pod::Pod;
pub use ranges::{MCS, RangeAnnotations, Ranges, SUPPLEMENTAL_GROUPS, UID_RANGE};
pub use refusal::Rejection;
pub use trial::{Admitted, Grantee, Trial};
