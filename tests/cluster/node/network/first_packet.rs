//! Pods that connect in their first moment, on so few addresses that they take over each other's.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::policy;
use crate::node::{pod_spec, web_server};
use crate::support::objects::{Manifest, object};
use crate::support::{Api, TestHost, eventually, setting};

const AT_ONCE: u64 = 4;
/// Each role, and what its pods find: whether the server answers them, and whether they hear its datagrams.
const ROLES: [(&str, &str); 4] = [
    ("friend", "answered deaf"),
    ("stranger", "refused deaf"),
    // The server would take it, but its own egress does not.
    ("muted", "refused hearing"),
    ("listener", "answered hearing"),
];

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_pods_first_packet_is_judged_rightly_in_both_directions() {
    let host = TestHost::boot();
    let range = json!({"node": {"podCidr": "10.7.0.0/28"}});
    host.sandbox.configure(range);
    host.start();
    let api = host.sandbox.api();
    let roles = |roles: &[&str]| json!({"matchExpressions": [{"key": "role", "operator": "In", "values": roles}]});
    let guests = json!([{"from": [{"podSelector": roles(&["friend", "muted", "listener"])}]}]);
    let from_server = json!([{"from": [{"podSelector": roles(&["server"])}]}]);
    for (name, spec) in [
        ("closed", json!({"podSelector": {}})),
        (
            "server",
            json!({"podSelector": roles(&["server"]), "ingress": guests}),
        ),
        (
            "muted",
            json!({"podSelector": roles(&["muted"]), "policyTypes": ["Egress"]}),
        ),
        (
            "hearing",
            json!({"podSelector": roles(&["muted", "listener"]), "ingress": from_server}),
        ),
    ] {
        api.create(&policy("default", name, spec));
    }
    eventually("pods can be made", || api.exists("ServiceAccount/default"));
    api.create(&pod("server", "server", web_server("hello")));
    let (server, network) = host.pod_network("default/server");
    eventually("it serves", || host.curl(&format!("{server}:8080")));

    // The kernel counts the datagrams for which no socket is there.
    let script = format!(
        "timeout 5 wget -qO /dev/null {server}:8080 && said=answered || said=refused
         sleep 0.3; awk '/^Udp: [0-9]/ {{exit $3 > 0}}' /proc/net/snmp && heard=deaf || heard=hearing
         printf \"$said $heard\" >/dev/termination-log"
    );
    let sockets = network.within(|| [(); 13].map(|()| UdpSocket::bind("0.0.0.0:0").unwrap()));
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                for (last, socket) in (2..).zip(&sockets) {
                    // It fails while too many wait for an address that no pod has.
                    let _ = socket.set_nonblocking(true);
                    let _ = socket.send_to(b"?", (std::net::Ipv4Addr::new(10, 7, 0, last), 9));
                }
                // Not a wait: it is the pace of the probes.
                thread::sleep(Duration::from_millis(10));
            }
        });
        let lanes = (0..AT_ONCE).map(|lane| {
            let (api, script) = (&api, &script);
            let numbers = (lane..setting("TRUEUP_TEST_PODS", 16)).step_by(AT_ONCE as usize);
            scope.spawn(move || {
                for number in numbers {
                    live_briefly(api, number, script);
                }
            })
        });
        let lanes: Vec<_> = lanes.collect();
        let failures = lanes.into_iter().filter_map(|it| it.join().err()).count();
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(failures, 0);
    });
}

fn pod(name: &str, role: &str, spec: Value) -> Value {
    let pod = object("v1", "Pod", name).with("/metadata/labels/role", role);
    pod.with("/spec", spec.with("/restartPolicy", "Never"))
}

fn live_briefly(api: &Api, number: u64, script: &str) {
    let (role, expected) = ROLES[(number + number / AT_ONCE) as usize % ROLES.len()];
    let name = format!("{role}-{number}");
    api.create(&pod(&name, role, pod_spec(script)));
    let id = format!("Pod/{name}");
    let found = eventually(&format!("{name} has ended"), || {
        let message = "/status/containerStatuses/0/state/terminated/message";
        api.object(&id).pointer(message).cloned()
    });
    assert_eq!(found, expected, "{name}");
    api.delete(&id);
}
