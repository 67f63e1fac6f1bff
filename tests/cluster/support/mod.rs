//! What tests and benchmarks stand on. Everything is synchronous, and panics with the reason.
//!
//! ```ignore
//! let sandbox = Sandbox::attached();
//! sandbox.write("app.yaml", sandbox.config_map("a", "1"));
//! let _daemon = sandbox.start();
//! sandbox.converge();
//!
//! let (api, audit) = (sandbox.api(), sandbox.audit().starting_now());
//! api.patch("ConfigMap/a", "kubectl-edit", &json!({"data": {"value": "2"}}));
//! eventually("the edit is undone", || api.object("ConfigMap/a")["data"]["value"] == "1");
//! assert_eq!(audit.writes().len(), 1);
//! ```
#![allow(
    dead_code,
    unused_imports,
    reason = "the tests and the benchmark each use a part"
)]

mod api;
mod audit;
mod daemon;
mod disk;
pub mod far_registry;
mod host;
pub mod images;
mod knobs;
mod neighbour;
mod network;
pub mod objects;
mod output;
pub mod program_sets;
pub mod programs;
mod sandbox;
mod scratch;
mod steps;
pub mod upstream;
mod wait;
pub mod web;

pub use api::{Answer, Api};
pub use audit::{Audit, Request};
pub use daemon::{Daemon, Signal};
pub use disk::Disk;
pub use host::{BUSYBOX, DAEMON_USER, Hardware, TestHost};
pub use knobs::setting;
pub use neighbour::Neighbour;
pub use network::{GATEWAY, Network};
pub use output::Output;
pub use sandbox::{Sandbox, shared_cluster};
pub use scratch::{free_port, shared_data};
pub use steps::{MOMENT, at_rest, bare_cluster, each, mentions};
pub use wait::{eventually, eventually_within, throughout};
