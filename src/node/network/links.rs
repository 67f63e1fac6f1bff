//! The machine's IPv4 addresses and routes.

use std::io;
use std::net::Ipv4Addr;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::Deserialize;
use tokio::net::UdpSocket;

use super::cni::BRIDGE;
use crate::config::Cidr;
use crate::node::programs::Programs;

pub struct Address {
    pub link: String,
    pub address: Ipv4Addr,
    pub range: Cidr,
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

/// In the order of their links. Blocks.
pub fn addresses(programs: &Programs) -> anyhow::Result<Vec<Address>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Link {
        ifname: String,
        addr_info: Vec<Assigned>,
    }
    #[derive(Deserialize)]
    struct Assigned {
        local: Ipv4Addr,
        prefixlen: u8,
    }
    let links: Vec<Link> =
        serde_json::from_str(&programs.output("ip", &["-4", "-json", "address"])?)?;
    let mut addresses = Vec::new();
    for link in links {
        addresses.extend(link.addr_info.iter().map(|assigned| Address {
            link: link.ifname.clone(),
            address: assigned.local,
            range: Cidr::around(assigned.local, assigned.prefixlen),
        }));
    }
    Ok(addresses)
}

/// Without the default one. Blocks.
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

/// The kernel's word that an address has come or gone.
pub struct AddressChanges(UdpSocket);

impl AddressChanges {
    pub fn subscribe() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, None)?;
        rustix::net::bind(
            &socket,
            &SocketAddrNetlink::new(0, libc::RTMGRP_IPV4_IFADDR as u32),
        )?;
        // tokio has no netlink socket, and any datagram socket is read alike.
        Ok(Self(UdpSocket::from_std(socket.into())?))
    }

    pub async fn next(&self) {
        // An error means that messages were lost, which is a change too.
        let _ = self.0.recv(&mut [0; 1]).await;
    }
}
