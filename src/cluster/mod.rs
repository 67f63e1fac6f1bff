//! The planner's side of the cluster: it carries out the planner's actions, and watches what its decisions need.
//!
//! - The [`Owner`] is the name under which one daemon labels objects and manages their fields.
//! - A [`KindWatcher`] reduces each of our objects of one kind to a few hashes, and holds none of them.
//! - The *record* is the Secret that holds what must outlive the state directory.
//! - A *failure* is an error of the server, classified for the planner and worded so that it quotes no secret.

mod apply;
mod discovery;
mod event;
mod failure;
mod fields;
mod kube_event;
mod last_lines;
mod lease;
mod objection;
mod observed;
mod owner;
mod probe;
mod record;
mod served_kinds;
mod validator;
mod watches;

pub use apply::dependents::find_dependents;
pub use apply::dry_run::{PlannedChange, Prerequisites, diff_write};
pub use apply::write::perform;
pub use event::ClusterEvent;
pub use kube_event::{EventType, KubeEvent};
pub use last_lines::read_last_lines;
pub use lease::Candidate;
pub use objection::Objection;
pub use owner::Owner;
pub use probe::probe;
pub use record::{LastWriter, RecordContent, RecordSecret, SignedRecord, write_record};
pub use served_kinds::ServedKinds;
pub use validator::Validator;
pub use watches::context::{watch_autoscalers, watch_record};
pub use watches::failed_creates::watch_failed_creates;
pub use watches::kinds::KindWatcher;
pub use watches::nodes::watch_nodes;
pub use watches::pods::{PodInterest, delete_pod, watch_pods, watch_storage_classes};
