//! The pods' network, which needs no other: a bridge with the gateway's address, a route for Services, and NAT.

mod bridge;
mod links;
mod ports;
mod relay;
mod rules;

pub use bridge::{BRIDGE, cni_config, keep_up, missing_modules, tear_down};
pub use links::{Address, AddressChanges, addresses, routes};
pub use ports::{Protocol, accepts_connections};
pub use relay::relay;
