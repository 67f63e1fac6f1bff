//! Who listens where on this machine.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::{fmt, fs};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
use serde::{Deserialize, Serialize};

use crate::supervise::Probe;

pub const DNS_PORT: u16 = 53;
pub const KUBELET_PORT: u16 = 10250;
/// No program listens on it by name, so its ports are taken only by those that listen on every address.
const UNUSED_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 42, 42, 42);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    /// The protocol as nftables spells it.
    pub fn keyword(self) -> String {
        self.to_string().to_lowercase()
    }

    /// Whether a process holds this port. The address need not be there yet.
    ///
    /// Asking never takes the port, or two services that ask at once would find each other.
    pub fn is_taken(self, at: SocketAddrV4) -> bool {
        match self {
            Self::Tcp => {
                let mut bound = bind_without_listening(at);
                if bound == Err(Errno::ADDRNOTAVAIL) {
                    bound = bind_without_listening(SocketAddrV4::new(UNUSED_LOOPBACK, at.port()));
                }
                bound == Err(Errno::ADDRINUSE)
            }
            Self::Udp => ["/proc/net/udp", "/proc/net/udp6"]
                .into_iter()
                .any(|file| lists(&fs::read_to_string(file).unwrap_or_default(), at)),
            Self::Sctp => false,
        }
    }
}

/// Such a socket is in nobody's way, and only one that listens is in its way.
fn bind_without_listening(at: SocketAddrV4) -> Result<(), Errno> {
    let flags = SocketFlags::CLOEXEC;
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    bind(&socket, &at)
}

/// Whether one of the kernel's lists of sockets has one that covers `at`.
fn lists(sockets: &str, at: SocketAddrV4) -> bool {
    // It prints an address as a number in the machine's byte order, and one of IPv6 with the IPv4 part last.
    let address = format!("{:08X}", u32::from_ne_bytes(at.ip().octets()));
    let port = format!(":{:04X}", at.port());
    let locals = sockets.lines().flat_map(|it| it.split_whitespace().nth(1));
    let mut bound = locals.filter_map(|local| local.strip_suffix(&port));
    bound.any(|it| it.ends_with(&address) || it.bytes().all(|digit| digit == b'0'))
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        })
    }
}

pub fn accepts_connections(address: Ipv4Addr, port: u16) -> Probe {
    Probe::new(move || async move {
        tokio::net::TcpStream::connect((address, port)).await?;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn a_port_is_taken_only_on_the_address_that_has_it() {
        let (ours, other) = (Ipv4Addr::new(127, 9, 8, 7), Ipv4Addr::new(127, 9, 8, 6));
        let tcp = TcpListener::bind((ours, 0)).unwrap();
        let udp = UdpSocket::bind((ours, 0)).unwrap();
        for (protocol, at) in [
            (Protocol::Tcp, tcp.local_addr()),
            (Protocol::Udp, udp.local_addr()),
        ] {
            let port = at.unwrap().port();
            assert!(protocol.is_taken(SocketAddrV4::new(ours, port)));
            assert!(!protocol.is_taken(SocketAddrV4::new(other, port)));
        }
    }
}
