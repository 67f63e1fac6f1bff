//! Keeps a pod that takes all the memory or process ids that it can get from harming anything else.
//!
//! - The *reserve* is what pods cannot have, since the control plane, the node and the system need it. The rest is the
//!   pods' *share*. The kubelet enforces that, and a limit on each pod's processes.
//! - Inside the share, the kernel would kill whichever process is largest, and an `emptyDir` in memory belongs to no
//!   process. So a pod with no memory limit gets a *ceiling*, which follows what the other pods leave. The kernel then
//!   kills within that pod.

mod ceiling;
mod cgroup;
mod keeper;
mod pods;
mod reserve;

pub use cgroup::Cgroup;
pub use keeper::{NAME, run};
pub use reserve::Reserve;
