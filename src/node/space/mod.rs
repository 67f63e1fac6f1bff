//! The owner of the node's disk. It keeps the [`RESERVE`](crate::disk::RESERVE) free for etcd and the next fetch.
//!
//! - The disk is *low* once a fifth of it is left, or 4 GiB of a large one. The status then names what takes the most,
//!   and unused images go.
//! - It is *short* once the reserve is touched. Then pods' logs go, and then the pod that fills it is *stopped*: its
//!   containers are killed, and the *gate* keeps them from starting again. One that has filled no volume, but its
//!   `emptyDir` or its own root, loses those files and starts afresh, as after an eviction.
//! - The *ballast* is a file that holds room back. A pod can write faster than it can be stopped, and as root it can
//!   take the very last block, so what it took of the reserve is made good from there.
//!
//! None of this needs the apiserver. The kubelet's eviction for the disk is off: it takes no account of volumes, so it
//! ends the wrong pods, frees nothing, and deletes images that an offline box cannot get again.

mod ballast;
mod gate;
mod keeper;
mod logs;
mod usage;

pub use gate::base_runtime_spec;
pub use keeper::{NAME, is_low, run};
