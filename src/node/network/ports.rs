//! Who listens where on this machine.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};

use serde::Deserialize;

use crate::supervise::Probe;

/// No program listens on it by name, so its ports are taken only by those that listen on every address.
const UNUSED_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 42, 42, 42);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    /// Whether a process holds this port. The address need not be there yet.
    pub fn is_taken(self, at: SocketAddrV4) -> bool {
        let mut bound = self.bind(at);
        if bound
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
        {
            bound = self.bind(SocketAddrV4::new(UNUSED_LOOPBACK, at.port()));
        }
        bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    }

    fn bind(self, at: SocketAddrV4) -> io::Result<()> {
        match self {
            Self::Tcp => TcpListener::bind(at).map(drop),
            Self::Udp => UdpSocket::bind(at).map(drop),
            Self::Sctp => Ok(()),
        }
    }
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
