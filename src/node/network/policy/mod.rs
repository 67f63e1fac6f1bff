//! NetworkPolicy.
//!
//! - The *cluster* is what the apiserver says of policies, pods and namespaces.
//! - A *member* is a pod with its address. Only those take part: a pod on the machine's network counts as the machine.
//! - A policy's *subjects* are the members that it selects, and a rule's *peers* are the other ends that it allows.

mod cluster;
mod compile;
mod describe;
mod objects;

pub use cluster::Cluster;
pub use compile::compile;
pub use describe::describe;
