//! A lost sector inside a stored value, which etcd does not notice.

use std::fs;

use serde_json::{Value, json};

use super::node::*;
use crate::control_plane::etcdctl;
use crate::support::objects::*;
use crate::support::*;

fn long_role(name: &str) -> Value {
    let rule = |index| json!({"apiGroups": [""], "resources": [format!("{name}-rule-{index}-")], "verbs": ["get"]});
    cluster_role(name).with("/rules", (0..60).map(rule).collect::<Vec<_>>())
}

/// Zeroes a sector of the role in every copy, since pages that bbolt has freed hold the value too.
fn zero_a_sector_of(sandbox: &Sandbox, role: &str) {
    let path = sandbox.state_dir.join(DATABASE);
    let mut database = fs::read(&path).unwrap();
    let marker = format!("{role}-rule-5-");
    let places: Vec<_> = (0..database.len())
        .filter(|at| database[*at..].starts_with(marker.as_bytes()))
        .collect();
    assert!(!places.is_empty());
    for place in places {
        database[place..][..512].fill(0);
    }
    fs::write(path, database).unwrap();
}

#[test]
fn a_zeroed_sector_in_an_object_is_put_back_or_else_named_with_a_way_out_that_works() {
    let sandbox = Sandbox::embedded();
    let daemon = sandbox.start();
    let stored = sandbox.api().create(&long_role("first"));
    daemon.stop();
    zero_a_sector_of(&sandbox, "first");
    let daemon = sandbox.start();
    let found = sandbox.api().object("ClusterRole/first");
    assert_eq!(
        (&found["rules"], &found["metadata"]["uid"]),
        (&stored["rules"], &stored["metadata"]["uid"])
    );
    sandbox.status_when("it says so", |status| {
        mentions(&status["notices"], "clusterroles/first was put back")
    });

    // This one is in no snapshot, and the log goes too.
    eventually("there is a snapshot", || {
        sandbox.state_dir.join(SNAPSHOT).exists()
    });
    sandbox.api().create(&long_role("second"));
    daemon.stop();
    zero_a_sector_of(&sandbox, "second");
    Damage::Removed.strike(&sandbox.state_dir.join(FIRST_LOG));
    let _daemon = Daemon::spawn(sandbox.command(["run"]), &sandbox.log_file);
    let key = "/registry/clusterroles/second";
    eventually("the status names it", || {
        let status = sandbox.run(&["status", "-o", "json"]).stdout;
        status.contains(&format!("zeroed bytes in {key}")) && status.contains("del KEY")
    });
    etcdctl(&sandbox.state_dir, &["del", key], "").succeeds();
    eventually("the apiserver is ready", || sandbox.api().is_ready());
    assert!(sandbox.api().exists("ClusterRole/first"));
}
