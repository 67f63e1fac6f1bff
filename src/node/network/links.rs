//! The machine's links, IPv4 addresses and routes.

use std::net::Ipv4Addr;

use serde::Deserialize;

use super::cni::BRIDGE;
use crate::config::Cidr;
use crate::node::programs::Programs;

/// How the links start that lead to containers and virtual machines, and not to the outside.
const INNER_LINKS: [&str; 7] = ["trueup", "docker", "br-", "cni", "podman", "veth", "virbr"];
/// Every IPv4 host takes packets of the first size, and few networks any beyond the second.
const MTU_RANGE: (u32, u32) = (576, 1500);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Link {
    #[serde(rename = "ifindex")]
    pub index: u32,
    #[serde(rename = "ifname")]
    pub name: String,
    pub mtu: u32,
    pub master: Option<String>,
    flags: Vec<String>,
    addr_info: Vec<Assigned>,
}

#[derive(Deserialize)]
struct Assigned {
    local: Ipv4Addr,
    prefixlen: u8,
}

impl Link {
    pub fn is_up(&self) -> bool {
        self.flags.iter().any(|flag| flag == "UP")
    }
}

pub struct Address {
    pub link: String,
    /// The index of its link.
    pub index: u32,
    /// The MTU of its link, if that is up.
    mtu: Option<u32>,
    pub address: Ipv4Addr,
    pub range: Cidr,
}

impl Address {
    /// Whether it is on loopback or on the pods' bridge.
    pub fn is_on_own_link(&self) -> bool {
        self.link == BRIDGE || self.link == "lo"
    }

    /// Whether it is on a link of containers or virtual machines.
    pub fn is_inner(&self) -> bool {
        INNER_LINKS.iter().any(|start| self.link.starts_with(start))
    }
}

/// What fits through every link to the outside. Mobile networks and tunnels often drop more without a word.
pub fn least_mtu(addresses: &[Address]) -> u32 {
    let (least, most) = MTU_RANGE;
    let outer = addresses.iter().filter(|it| !it.is_inner());
    outer
        .filter_map(|it| it.mtu)
        .fold(most, u32::min)
        .max(least)
}

pub struct Route {
    pub link: String,
    pub range: Cidr,
}

impl Route {
    /// Whether it leads to a network that is not ours. A VPN's `0.0.0.0/1` is a default route, and leads to none.
    pub fn is_foreign(&self) -> bool {
        self.link != BRIDGE && self.link != "lo" && self.range.prefix() >= 8
    }
}

/// Blocks.
pub fn has_bridge(programs: &Programs) -> bool {
    programs.output("ip", &["link", "show", BRIDGE]).is_ok()
}

/// Blocks.
pub fn all(programs: &Programs) -> anyhow::Result<Vec<Link>> {
    let listed = programs.output("ip", &["-json", "link"])?;
    Ok(serde_json::from_str(&listed)?)
}

/// The machine's addresses, in the order of their links. Blocks.
pub fn addresses(programs: &Programs) -> anyhow::Result<Vec<Address>> {
    let links: Vec<Link> =
        serde_json::from_str(&programs.output("ip", &["-4", "-json", "address"])?)?;
    let mut addresses = Vec::new();
    for link in links {
        addresses.extend(link.addr_info.iter().map(|assigned| Address {
            link: link.name.clone(),
            index: link.index,
            mtu: link.is_up().then_some(link.mtu),
            address: assigned.local,
            range: Cidr::around(assigned.local, assigned.prefixlen),
        }));
    }
    Ok(addresses)
}

/// The machine's routes, without the default one. Blocks.
pub fn routes(programs: &Programs) -> anyhow::Result<Vec<Route>> {
    #[derive(Deserialize)]
    struct Listed {
        dst: String,
        dev: Option<String>,
    }
    let listed: Vec<Listed> =
        serde_json::from_str(&programs.output("ip", &["-4", "-json", "route"])?)?;
    let route = |listed: Listed| {
        let single = listed.dst.parse().map(|address| Cidr::around(address, 32));
        Some(Route {
            range: single.or_else(|_| listed.dst.parse()).ok()?,
            link: listed.dev?,
        })
    };
    Ok(listed.into_iter().filter_map(route).collect())
}
