//! The node behind the machine's own firewall.

use super::{declare_shop, the_shop_works};
use crate::node::{await_notice, in_pod};
use crate::support::{GATEWAY, Neighbour, TestHost, eventually};

/// Rules that end in a reject, as some cloud images have them. The first rule is one that must go on holding.
const LAST_REJECT: &str = "iptables -A FORWARD -d 198.51.100.0/24 -j REJECT
    iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -m state --state ESTABLISHED,RELATED -j ACCEPT
    for chain in INPUT FORWARD; do iptables -A $chain -j REJECT --reject-with icmp-host-prohibited; done";
const UNKNOWN_FIREWALL: &str = "nft 'table inet theirs {
    chain input { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; }
}'";
/// firewalld needs a system bus, and gets one of the test host's own.
const START_FIREWALLD: &str = "mkdir -p /run/dbus; dbus-daemon --system --fork; firewalld --nopid
    until firewall-cmd --state; do sleep 0.2; done";

#[test]
#[ignore = "needs root, and ufw, firewalld and the other packages of .ci/run"]
fn pods_work_behind_each_firewall_or_the_status_says_why_not() {
    let host = TestHost::boot();
    let office = Neighbour::of(&host).serving();
    let plant = Neighbour::on_second_network(&host).serving();
    host.sh("busybox httpd -p 9000").succeeds();
    let works_behind_it = || {
        the_shop_works(&host, &office);
        let machine = (Neighbour::HOST, 9000).into();
        assert_eq!(office.reaches(&[machine, plant.server()]), []);
    };

    host.sh(LAST_REJECT).succeeds();
    declare_shop(&host);
    host.start();
    host.await_health();
    works_behind_it();
    for closed in [plant.server(), (GATEWAY, 9000).into()] {
        let connect = format!("! nc -w 2 {} {} </dev/null", closed.ip(), closed.port());
        in_pod(&host, "deploy/client", &connect);
    }

    host.sh("iptables -F; ufw default reject routed; ufw --force enable")
        .succeeds();
    works_behind_it();
    host.sh("ufw reload").succeeds();
    works_behind_it();
    host.sh("ufw disable").succeeds();

    host.sh(START_FIREWALLD).succeeds();
    works_behind_it();
    host.sh("firewall-cmd --complete-reload").succeeds();
    works_behind_it();

    host.sh(UNKNOWN_FIREWALL).succeeds();
    await_notice(&host, "pods cannot reach DNS");
    host.sandbox.run(&["status", "--running"]).exits(1);
    host.sh("nft delete table inet theirs").succeeds();
    eventually("the notice has gone", || {
        host.sandbox.run(&["status", "--running"]).code == 0
    });
}
