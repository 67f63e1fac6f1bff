//! Two daemons with one set of keys on an etcd cluster of three.

use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::*;

/// The members, and their client URLs.
fn etcd_cluster(sandbox: &Sandbox) -> (Vec<Daemon>, [String; 3]) {
    let urls = || [(); 3].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let (clients, peers) = (urls(), urls());
    let all = format!("m0={},m1={},m2={}", peers[0], peers[1], peers[2]);
    let member = |at: usize| {
        let mut etcd = Command::new(programs::path("etcd"));
        etcd.current_dir(&sandbox.root).args([
            "--name",
            &format!("m{at}"),
            "--initial-cluster",
            &all,
        ]);
        etcd.args([
            "--listen-client-urls",
            &clients[at],
            "--advertise-client-urls",
            &clients[at],
        ]);
        etcd.args([
            "--listen-peer-urls",
            &peers[at],
            "--initial-advertise-peer-urls",
            &peers[at],
        ]);
        Daemon::spawn(etcd, &sandbox.root.join("etcd.log"))
    };
    ((0..3).map(member).collect(), clients.clone())
}

#[track_caller]
fn becomes(node: &Sandbox, role: &str) {
    node.status_when(&format!("it is the {role}"), |status| {
        status["role"] == role
    });
}

#[test]
fn convergence_goes_on_when_the_leader_is_frozen_or_killed_and_when_a_member_dies() {
    let (one, two) = (Sandbox::embedded(), Sandbox::embedded());
    let (mut members, servers) = etcd_cluster(&one);
    for node in [&one, &two] {
        node.configure(json!({
            "name": "pair",
            "directories": [one.manifests],
            "leaderElection": {"enabled": true},
            "controlPlane": {"etcd": {"servers": servers}},
        }));
    }
    let save = |value: &str| one.write("app.yaml", one.config_map("shared", value));
    let shows = |node: &Sandbox, value: &str| {
        let (api, path) = (node.api(), "/api/v1/namespaces/default/configmaps/shared");
        eventually(&format!("the value is {value}"), || {
            api.send("GET", path, &json!(null)).body["data"]["value"] == value
        });
    };
    save("first");
    let first = one.start();
    assert_eq!(first.child_pid("etcd"), None);
    becomes(&one, "leader");
    one.run(&["backup", "keys.tar.gz"]).succeeds();
    two.run(&["restore", one.root.join("keys.tar.gz").to_str().unwrap()])
        .succeeds();
    let second = two.start();
    becomes(&two, "standby");
    shows(&two, "first");
    assert_eq!(two.audit().writes(), []);

    first.signal(Signal::STOP);
    save("while frozen");
    shows(&two, "while frozen");
    becomes(&two, "leader");
    // The thawed daemon finds a changed file and a changed object, and must leave both to the new leader.
    let thawed = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    let late_writes = || {
        one.audit()
            .writes()
            .into_iter()
            .filter(|write| write.time >= thawed)
            .count()
    };
    first.signal(Signal::CONT);
    becomes(&one, "standby");
    save("after the thaw");
    shows(&one, "after the thaw");
    throughout(
        Duration::from_secs(1),
        "the thawed daemon writes nothing",
        || late_writes() == 0,
    );

    second.kill();
    members.remove(0).kill();
    save("with one node and one member gone");
    shows(&one, "with one node and one member gone");
    becomes(&one, "leader");
    assert!(late_writes() > 0);
    assert_eq!(one.audit().deletes(), []);
}
