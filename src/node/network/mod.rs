//! The pods' network, which needs no other: a bridge with the gateway's address, a route for Services, and a firewall.
//!
//! - The *table* is our part of nftables. It closes the box to its neighbours, does the pods' NAT, holds the
//!   NetworkPolicies and ties each pod's address to its link. The *firewall* is the service that writes it.
//! - The *routing rules* keep the box closed while the table is gone.
//! - The *host firewall* is whatever else filters on this machine.
//! - An *attachment* is one pod's address and link. The *plugin* reports it, and waits until the table knows it.
//! - A *claim* is a port of the machine that a manifest asks for. It is *held* if a program of the machine has it.

mod attachments;
mod bridge;
mod claims;
mod cni;
mod conntrack;
mod earlier;
pub mod firewall;
pub mod follower;
mod forwarding;
pub mod host_firewall;
mod iptables;
mod links;
mod netlink;
mod plugin;
mod policy;
mod ports;
pub mod probe;
mod relay;
mod routing_rules;
mod table;
mod wanted;

pub use bridge::{keep_up, missing_modules, tear_down};
pub use cni::{BRIDGE, CNI_CACHE, NETWORK_NAME, link_plugins};
pub use links::{Address, addresses, routes};
pub use netlink::Changes;
pub use plugin::run_as_cni_plugin;
pub use ports::{DNS_PORT, KUBELET_PORT, Protocol, accepts_connections};
pub use relay::relay;
pub use wanted::Firewall;
