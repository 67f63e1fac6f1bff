//! The kernel's memory of connections. A packet of one that it knows is neither judged nor translated afresh.

use std::io;
use std::net::Ipv4Addr;

use rustix::net::netlink::NETFILTER;
use rustix::net::{RecvFlags, SendFlags, SocketFlags, recv, send};

use super::netlink::{self, DATAGRAM_BYTES, Message, attribute};

// From linux/netfilter/nfnetlink_conntrack.h.
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const TUPLE_ORIGINAL: u16 = 1;
const TUPLE_REPLY: u16 = 2;
const TUPLE_IP: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
const IP_SOURCE: u16 = 1;
const PROTOCOL_NUMBER: u16 = 1;
const PROTOCOL_DESTINATION_PORT: u16 = 3;

/// The attributes of one entry.
pub struct Flow<'a>(&'a [u8]);

impl Flow<'_> {
    /// Whether that is one of its two real ends, whatever NAT has made of them.
    pub fn has_end(&self, address: Ipv4Addr) -> bool {
        let source = |tuple| self.at([tuple, TUPLE_IP, IP_SOURCE]);
        [TUPLE_ORIGINAL, TUPLE_REPLY]
            .into_iter()
            .any(|tuple| source(tuple) == Some(&address.octets()))
    }

    pub fn is_udp_to(&self, port: u16) -> bool {
        let field = |field| self.at([TUPLE_ORIGINAL, TUPLE_PROTOCOL, field]);
        field(PROTOCOL_NUMBER) == Some(&[libc::IPPROTO_UDP as u8])
            && field(PROTOCOL_DESTINATION_PORT) == Some(&port.to_be_bytes())
    }

    fn at(&self, path: [u16; 3]) -> Option<&[u8]> {
        path.into_iter().try_fold(self.0, attribute)
    }
}

/// Deletes the IPv4 flows that are meant. Blocks.
pub fn forget(is_meant: impl Fn(&Flow) -> bool) -> io::Result<()> {
    let open = || netlink::socket(Some(NETFILTER), SocketFlags::empty());
    // A deletion is answered only if it fails, as when the flow has just ended. Nobody reads those answers.
    let (listing, deleting) = (open()?, open()?);
    let request = Message {
        kind: GET,
        payload: &[libc::AF_INET as u8, 0, 0, 0],
    };
    let request = request.to_request(libc::NLM_F_DUMP);
    send(&listing, &request, SendFlags::empty())?;
    let mut datagram = vec![0; DATAGRAM_BYTES];
    loop {
        let (length, _) = recv(&listing, &mut datagram[..], RecvFlags::empty())?;
        for message in netlink::messages(&datagram[..length]) {
            match i32::from(message.kind) {
                libc::NLMSG_DONE => return Ok(()),
                libc::NLMSG_ERROR => {
                    let code = message.payload.first_chunk().copied().unwrap_or_default();
                    return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(code)));
                }
                _ if is_meant(&Flow(message.attributes())) => {
                    let deletion = Message {
                        kind: DELETE,
                        ..message
                    };
                    send(&deleting, &deletion.to_request(0), SendFlags::empty())?;
                }
                _ => {}
            }
        }
    }
}
