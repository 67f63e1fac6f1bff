//! The part of trueup that runs as root, so that pods run on this machine: upstream containerd, kubelet, kube-proxy and
//! CoreDNS as services, with the network, images and volumes that they need.
//!
//! - The *machine* is a host that has passed the *preflight*, which changes nothing.
//! - A *round* is one run of the services with one set of [`Inputs`]. An edit or a renewed certificate starts another.
//! - The *gateway* is the machine's address on the pods' bridge. DNS and the apiserver answer there.
//! - A path is *trusted* if only root can change where it leads. The daemon's state directory is not: certificates and
//!   image archives are read from it as bytes, and nothing else.
//! - The *report* is what this part tells the daemon, for the status.
//!
//! Containers belong to their shims, and outlive every service here. [`stop_pods`] and [`reset`] end them.

mod containerd;
mod containers;
mod controller;
mod credentials;
mod dns;
mod doubt;
mod images;
mod kube_proxy;
mod kubelet;
mod ladder;
mod load_balancer;
mod machine;
mod mounts;
mod network;
mod paths;
mod preflight;
mod prepare;
mod programs;
mod quantity;
mod registries;
pub mod report;
mod reset;
mod round;
mod runtime;
mod scratch;
mod services;
mod shields;
mod shutdown;
mod space;
mod state_dir;
mod termination;
mod trials;
mod trust;
mod volumes;

pub use credentials::Credentials;
pub use machine::{Machine, NodeLock, command_as, require_root};
pub use network::run_as_cni_plugin;
pub use paths::create_public_dir;
pub use preflight::{Unfit, has_run};
pub use prepare::prepare;
pub use programs::{Programs, install};
pub use reset::{Volumes, reset};
pub use round::Inputs;
pub use services::services;
pub use shutdown::stop_pods;
pub use state_dir::{Owner, open as open_in_state_dir};
pub use trust::Trust;
pub use volumes::{Inventory, Moment, VolumeStore, run_as_freezer, thaw_leftovers};
