//! Whether an object really runs. A health rule for a kind goes in `rules` or `served`, with a line in `kinds`.
//!
//! - A **workload** is an object that pods belong to, such as a Deployment. A pod with no controller is its own.
//! - A **report** is the little that is kept of a Node or a Pod.
//! - A status is **stale** if it was written before this machine last started. etcd keeps such a status, and
//!   nothing corrects it until the kubelet is back, or has been missed for most of a minute.
//!
//! | file | holds |
//! |---|---|
//! | `kinds`, `rules`, `served`, `detail` | what an object's own status says, with one rule for each kind |
//! | `crashes` | the last lines of crashed containers |
//! | `nodes`, `pods`, `report`, `listing` | what is known of the nodes, and of each workload's pods |
//! | `verdict` | the first held against the second: whether it runs, and if not, whose fault that is |

mod changes;
mod crashes;
pub mod detail;
mod kinds;
mod listing;
mod nodes;
mod pods;
mod report;
pub mod rules;
mod served;
pub mod status;
pub mod verdict;

pub use crashes::{Crashes, LogQuery, LogTail};
pub use detail::{Detail, OrderedUpdate, runs_pods};
pub use kinds::{assess, has_operator, reports_health};
pub use listing::{Listing, Unlisted};
pub use nodes::{Locality, Node, NodeReport, Nodes};
pub use pods::{Pod, PodEvent, Pods};
pub use report::{ContainerTrouble, Exit, PodPhase, PodReport, PodWarning, Trouble};
pub use rules::Health;
