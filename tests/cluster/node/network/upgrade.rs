//! A box that was upgraded without a reboot from a release that turned routing on.

use crate::support::{Neighbour, Signal, TestHost, eventually};

/// What an earlier release leaves in the kernel, with kube-proxy's masquerading, which is no sign that anyone else
/// routes.
const LEFT_BEHIND: &str = "echo 1 >/proc/sys/net/ipv4/ip_forward
    ip link add trueup0 type bridge
    iptables -t nat -A POSTROUTING -s 10.213.0.0/24 -m comment --comment trueup-node -j MASQUERADE
    iptables -t nat -N KUBE-POSTROUTING; iptables -t nat -A KUBE-POSTROUTING -j MASQUERADE";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn an_upgraded_box_routes_only_if_someone_else_wants_that() {
    let host = TestHost::boot();
    let office = Neighbour::of(&host);
    let plant = Neighbour::on_second_network(&host).serving();
    let routes = || !office.reaches(&[plant.server()]).is_empty();
    host.start_daemon();
    for (owner, should_route) in [
        ("true", false),
        (
            "echo 'net.ipv4.ip_forward = 1' >/etc/sysctl.d/router.conf",
            true,
        ),
        (
            "iptables -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE",
            true,
        ),
        (
            "nft 'table ip hotspot { chain out { type nat hook postrouting priority 100; ip saddr 10.42.0.0/24 masquerade; }; }'",
            true,
        ),
    ] {
        host.sh("rm -f /etc/sysctl.conf /etc/sysctl.d/*; nft flush ruleset")
            .succeeds();
        host.sh(&format!("{LEFT_BEHIND}; {owner}")).succeeds();
        assert!(routes());
        host.start_node();
        eventually("the node has taken the bridge over", || {
            host.sh("ip -4 address show trueup0 | grep inet").code == 0
        });
        assert_eq!(routes(), should_route, "after `{owner}`");
        host.end("trueup node", Signal::TERM);
        host.sh("trueup node reset").succeeds();
        assert_eq!(routes(), should_route, "after `{owner}` and a reset");
    }
}
