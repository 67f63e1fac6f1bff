//! A pod that sends under another's addresses, as `NET_RAW` lets it.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::grid::{GridPod, PODS, create_pod};
use super::policy;
use crate::support::{Output, TestHost, eventually, throughout};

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
        let span = Duration::from_millis(1200);
        throughout(span, what, || !gets_through(&forger, source, &server));
    };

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

#[track_caller]
fn ip(pod: &GridPod, line: &str) -> String {
    let run = || Output::of(Command::new("ip").args(line.split(' ')));
    pod.network.within(run).succeeds().stdout
}
