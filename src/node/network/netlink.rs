//! The kernel's word on links and firewall rules, and the framing of its messages.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::netlink::{NETFILTER, SocketAddrNetlink};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};
use tokio::net::UdpSocket;

/// The kernel puts no more than this into one datagram, unless it is offered more.
pub const DATAGRAM_BYTES: usize = 8192;
const HEADER_BYTES: usize = 16;
/// Every netfilter message begins with a family, a version and a resource id.
const NETFILTER_HEADER_BYTES: usize = 4;
/// The attribute that names the table, in messages on tables, chains, rules, sets and elements alike.
const TABLE_ATTRIBUTE: u16 = 1;

pub fn socket(protocol: Option<Protocol>, flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    Ok(rustix::net::socket_with(family, kind, flags, protocol)?)
}

/// A subscription. It holds what has happened since it was made or last read.
pub struct Changes(UdpSocket);

impl Changes {
    pub fn of_addresses() -> io::Result<Self> {
        Self::subscribe(None, &[libc::RTNLGRP_IPV4_IFADDR])
    }

    pub fn of_addresses_and_links() -> io::Result<Self> {
        Self::subscribe(None, &[libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_LINK])
    }

    pub fn of_addresses_and_forwarding() -> io::Result<Self> {
        let groups = [
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV4_NETCONF,
            libc::RTNLGRP_IPV4_RULE,
        ];
        Self::subscribe(None, &groups)
    }

    /// That covers `iptables` too, unless it is the legacy one.
    pub fn of_nftables() -> io::Result<Self> {
        Self::subscribe(Some(NETFILTER), &[libc::NFNLGRP_NFTABLES as u32])
    }

    fn subscribe(protocol: Option<Protocol>, groups: &[u32]) -> io::Result<Self> {
        let socket = socket(protocol, SocketFlags::NONBLOCK)?;
        let mask = groups.iter().map(|group| 1 << (group - 1)).sum();
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, mask))?;
        // tokio has no netlink socket, and any datagram socket is read alike.
        Ok(Self(UdpSocket::from_std(socket.into())?))
    }

    /// Waits for a change, and takes all that have queued up behind it.
    pub async fn next(&self) {
        // An error means that messages were lost, which is a change too.
        let _ = self.0.recv(&mut [0; 1]).await;
        while self.0.try_recv(&mut [0; 1]).is_ok() {}
    }

    /// Waits for a change that may concern the nftables table of this name.
    pub async fn next_in_table(&self, table: &str) {
        let mut datagram = vec![0; DATAGRAM_BYTES];
        let is_its_name = |name: &[u8]| name.strip_suffix(b"\0") == Some(table.as_bytes());
        while let Ok(length) = self.0.recv(&mut datagram).await {
            let mut tables = messages(&datagram[..length])
                .filter_map(|message| attribute(message.attributes(), TABLE_ATTRIBUTE));
            if tables.any(is_its_name) {
                return;
            }
        }
    }
}

pub struct Message<'a> {
    pub kind: u16,
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// The attributes of a netfilter message.
    pub fn attributes(&self) -> &'a [u8] {
        let attributes = self.payload.get(NETFILTER_HEADER_BYTES..);
        attributes.unwrap_or_default()
    }

    pub fn to_request(&self, flags: libc::c_int) -> Vec<u8> {
        let length = (HEADER_BYTES + self.payload.len()) as u32;
        let flags = (flags | libc::NLM_F_REQUEST) as u16;
        let sequence_and_port = [0; 8];
        [
            &length.to_ne_bytes()[..],
            &self.kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &sequence_and_port,
            self.payload,
        ]
        .concat()
    }
}

pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(*datagram.first_chunk()?) as usize;
        let message = Message {
            kind: u16::from_ne_bytes(*datagram.get(4..)?.first_chunk()?),
            payload: datagram.get(HEADER_BYTES..length)?,
        };
        let rest = datagram.get(length.next_multiple_of(4)..);
        datagram = rest.unwrap_or_default();
        Some(message)
    })
}

/// The value of the first attribute of this kind.
pub fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(*attributes.first_chunk()?));
        let found = u16::from_ne_bytes(*attributes.get(2..)?.first_chunk()?);
        let value = attributes.get(4..length)?;
        if found & libc::NLA_TYPE_MASK as u16 == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
