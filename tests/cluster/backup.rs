//! `backup` and `restore`, and a daemon whose cluster goes back in time.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn a_daemon_converges_again_on_a_cluster_that_was_restored_to_an_earlier_time() {
    let host = Sandbox::embedded();
    let plane = host.start();
    let sandbox = Sandbox::attached_to(&host);
    sandbox.write(
        "app.yaml",
        sandbox.config_map("edited", "1") + &sandbox.config_map("dropped", "1"),
    );
    let _daemon = sandbox.start();
    sandbox.converge();
    host.run(&["backup", "backup.tar.gz"]).succeeds();
    assert_eq!(
        host.root
            .join("backup.tar.gz")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );

    // These put the daemon's watches well ahead of the backup.
    let api = sandbox.api();
    api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "by-hand"}}));
    for count in 0..200 {
        drop(api.patch(
            "ConfigMap/by-hand",
            "tests",
            &json!({"data": {"n": count.to_string()}}),
        ))
    }
    sandbox.write(
        "app.yaml",
        sandbox.config_map("edited", "2") + &sandbox.config_map("added", "1"),
    );
    sandbox.converge();
    eventually("the dropped object is pruned", || {
        !api.exists("ConfigMap/dropped")
    });

    host.run(&["restore", "backup.tar.gz"])
        .exits(1)
        .says("the daemon is running");
    plane.stop();
    host.run(&["restore", "backup.tar.gz"])
        .succeeds()
        .says("etcd.before-restore-1");
    assert!(
        host.state_dir
            .join("etcd.before-restore-1/member/snap/db")
            .exists()
    );
    let _plane = host.start();

    assert!(!api.exists("ConfigMap/by-hand"));
    let value = |name: &str| api.object(&format!("ConfigMap/{name}"))["data"]["value"].clone();
    eventually("the files hold again", || {
        value("edited") == "2" && value("added") == "1" && value("dropped").is_null()
    });
    api.patch(
        "ConfigMap/edited",
        "kubectl-edit",
        &json!({"data": {"value": "3"}}),
    );
    eventually("drift is seen again", || value("edited") == "2");
    assert!(
        sandbox
            .audit()
            .deletes()
            .iter()
            .all(|delete| delete.name == "dropped")
    );
}

#[test]
fn a_stopped_node_is_backed_up_and_comes_up_elsewhere_and_a_damaged_backup_changes_nothing() {
    let (old, new) = (Sandbox::embedded(), Sandbox::embedded());
    old.run(&["backup", "backup.tar.gz"])
        .exits(1)
        .says("holds no control plane");
    let daemon = old.start();
    old.kubectl(&[
        "create",
        "secret",
        "generic",
        "precious",
        "--from-literal=key=value",
    ]);
    daemon.kill();
    old.run(&["backup", "backup.tar.gz"]).succeeds();

    let whole = fs::read(old.root.join("backup.tar.gz")).unwrap();
    let mut flipped = whole.clone();
    // One bit would not do: it may only move a reference within a run of zeros, which unpacks to the same bytes.
    for byte in &mut flipped[whole.len() / 2..][..64] {
        *byte = !*byte;
    }
    for damaged in [
        &whole[..whole.len() - 4],
        &whole[..whole.len() / 2],
        &flipped,
        b"",
        b"text",
    ] {
        fs::write(new.root.join("backup"), damaged).unwrap();
        new.run(&["restore", "backup"])
            .exits(1)
            .says("is not a usable backup");
        assert_eq!(fs::read_dir(&new.state_dir).unwrap().count(), 0);
    }
    fs::write(new.root.join("backup"), whole).unwrap();
    new.run(&["restore", "backup"]).succeeds();
    let _daemon = new.start();
    assert_eq!(
        new.api().object("Secret/precious")["data"]["key"],
        "dmFsdWU="
    );
}
