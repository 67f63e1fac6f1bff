//! The Kubernetes client: requests with deadlines, watches, and the writes that the planner asks for.
//!
//! - A [`Connection`] sends [`Call`]s to one apiserver. Under leader election a [`Fence`] stops its writes
//!   once the Lease has run out.
//! - The [`Owner`] is the name under which one daemon labels objects and manages their fields.
//! - A [`Mirror`] holds a small collection in memory. A [`KindWatcher`] holds nothing: it reduces each of
//!   our objects to a few hashes for the planner. Tasks that watch report in [`ClusterEvent`]s.
//! - The *record* is the Secret that holds what must outlive the state directory.
//! - A *blocker* is something about a live object that makes the server refuse a valid manifest.
//!
//! Invariants:
//! - Every request has a deadline, and the connection never repeats one by itself.
//! - No existing object is written before its owner has been read.
//! - The server's text can quote a Secret. It reaches a person only through `failure`, if the request
//!   carried one.

mod applier;
mod backoff;
mod blocker;
mod call;
mod connection;
mod denial;
mod dependents;
mod discovery;
mod dry_run;
mod error;
mod event;
mod failed_creates;
mod failure;
mod fence;
mod filled;
mod go_syntax;
mod kind_watcher;
mod kube_event;
mod kubeconfig;
mod kubeconfig_file;
mod lease;
mod leftover;
mod machine;
mod managed_fields;
mod mirror;
mod node_watch;
mod object_client;
mod objection;
mod observed;
mod owner;
mod payload;
mod pod_status;
mod pod_watch;
mod pointer;
mod probe;
mod record;
mod served_kinds;
mod token_file;
mod validator;
mod watch;
mod watch_stream;
mod watches;
mod write;

pub use call::{Call, encode};
pub use connection::Connection;
pub use dependents::find_dependents;
pub use dry_run::{PlannedChange, Prerequisites, diff_write};
pub use error::ApiError;
pub use event::ClusterEvent;
pub use failed_creates::watch_failed_creates;
pub use failure::explain;
pub use fence::Fence;
pub use kind_watcher::KindWatcher;
pub use kube_event::{EventType, KubeEvent};
pub use lease::Candidate;
pub use mirror::{Mirror, Mirrored};
pub use node_watch::watch_nodes;
pub use objection::Objection;
pub use owner::Owner;
pub use pod_watch::{delete_pod, follow};
pub use probe::probe;
pub use record::{LastWriter, RecordContent, RecordSecret, SignedRecord, write_record};
pub use served_kinds::ServedKinds;
pub use validator::Validator;
pub use watch::{Query, Watch};
pub use watch_stream::WatchEvent;
pub use watches::{watch_autoscalers, watch_pods, watch_record};
pub use write::perform;
