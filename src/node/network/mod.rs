//! The pods' network, which needs no other: a bridge with the gateway's address, a route for Services, and NAT.

mod bridge;
mod cni;
mod links;
mod ports;
mod relay;
mod rules;

pub use bridge::{keep_up, missing_modules, tear_down};
pub use cni::{BRIDGE, NETWORK_NAME, cni_config};
pub use links::{Address, AddressChanges, addresses, routes};
pub use ports::{Protocol, accepts_connections};
pub use relay::relay;
