//! A pod that sends under another's addresses, as `NET_RAW` lets it.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType, netdevice, socket};
use serde_json::json;

use super::grid::{GridPod, PODS, create_pod};
use super::policy;
use crate::support::{Output, TestHost, eventually, throughout};

const SPAN: Duration = Duration::from_millis(1200);

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn no_pod_passes_for_another() {
    let host = TestHost::boot();
    host.start();
    let api = host.sandbox.api();
    let pod = |name| json!({"matchLabels": {"pod": name}});
    let spec = json!({"podSelector": pod("a"), "ingress": [{"from": [{"podSelector": pod("b")}]}]});
    api.create(&policy("default", "only-b", spec));
    for name in PODS {
        create_pod(&api, "default", name);
    }
    let [server, friend, forger] = PODS.map(|name| GridPod::of(&host, &format!("default/{name}")));
    let mac_of = |pod| {
        ip(pod, "-brief link show eth0")
            .split_whitespace()
            .nth(2)
            .unwrap()
            .to_owned()
    };
    let (servers_mac, friends_mac) = (mac_of(&server), mac_of(&friend));
    let gets_through = |from: &GridPod, source: Ipv4Addr, to: &GridPod| {
        let socket = from
            .network
            .within(|| UdpSocket::bind((source, 0)).unwrap());
        socket.send_to(b"?", (to.address, 80)).unwrap();
        to.answer() > 0
    };
    eventually("the friend gets through", || {
        gets_through(&friend, friend.address, &server)
    });
    // With that entry the friend asks nothing of the server, and so corrects nothing there.
    let know_server = format!(
        "neighbour replace {} lladdr {servers_mac} dev eth0",
        server.address
    );
    ip(&friend, &know_server);
    let never = |what, source| {
        server.answer();
        throughout(SPAN, what, || !gets_through(&forger, source, &server));
    };

    eventually("the friend's own frame gets through", || {
        send_frame(&friend, &[], server.address);
        server.answer() > 0
    });
    server.answer();
    throughout(SPAN, "a frame with the tag of VLAN 0 is of no use", || {
        send_frame(&forger, &[0x81, 0, 0, 0], server.address);
        server.answer() == 0
    });

    ip(&forger, &know_server);
    ip(
        &forger,
        &format!("address add {}/32 dev eth0", friend.address),
    );
    never("the friend's address is of no use", friend.address);

    ip(&forger, "neighbour flush dev eth0 nud all");
    never(
        "asking for the server in the friend's name is of no use",
        friend.address,
    );
    let entry = ip(&server, &format!("neighbour show {}", friend.address));
    assert!(entry.contains(&friends_mac), "{entry}");

    let bridges_entry = format!("bridge fdb show br trueup0 | grep {friends_mac}");
    let before = host.sh(&bridges_entry).succeeds().stdout;
    ip(&forger, &format!("link set eth0 address {friends_mac}"));
    never("the friend's MAC address is of no use", forger.address);
    assert_eq!(host.sh(&bridges_entry).stdout, before);
}

/// A datagram for port 80, under the sender's own addresses, to every MAC address.
#[allow(unsafe_code)]
fn send_frame(from: &GridPod, tag: &[u8], to: Ipv4Addr) {
    let start = [
        0x45,
        0,
        0,
        29,
        0,
        0,
        0,
        0,
        64,
        libc::IPPROTO_UDP as u8,
        0,
        0,
    ];
    let mut header = [&start[..], &from.address.octets(), &to.octets()].concat();
    let words = header
        .chunks(2)
        .map(|it| u32::from(it[0]) << 8 | u32::from(it[1]));
    let checksum = !((words.sum::<u32>() % 0xffff) as u16);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    let datagram = [0, 99, 0, 80, 0, 9, 0, 0, b'?'];
    let frame = [tag, &[8, 0], &header, &datagram].concat();
    // The kernel writes the frame up to its first type.
    let (first_type, rest) = frame.split_first_chunk().unwrap();
    let open = || socket(AddressFamily::PACKET, SocketType::DGRAM, None).unwrap();
    let socket = from.network.within(open);
    let link = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: u16::from_ne_bytes(*first_type),
        sll_ifindex: netdevice::name_to_index(&socket, "eth0").unwrap() as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [0xff; 8],
    };
    let (address, size) = ((&raw const link).cast(), size_of_val(&link) as u32);
    // SAFETY: each pointer comes with the length of what it points to.
    let sent = unsafe {
        libc::sendto(
            socket.as_raw_fd(),
            rest.as_ptr().cast(),
            rest.len(),
            0,
            address,
            size,
        )
    };
    assert_eq!(sent, rest.len() as isize);
}

#[track_caller]
fn ip(pod: &GridPod, line: &str) -> String {
    let run = || Output::of(Command::new("ip").args(line.split(' ')));
    pod.network.within(run).succeeds().stdout
}
