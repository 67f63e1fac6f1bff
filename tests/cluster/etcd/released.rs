//! etcd's data and a backup, as each release wrote them, open whole.
//!
//! The fixtures hold no keys. The test supplies them: the shared cluster's, and for Secrets a key that is
//! public.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::node::*;
use crate::state_files::{fixture_to_save, in_envelope, public_record, releases_in};
use crate::support::objects::*;
use crate::support::*;

/// The number of objects of each of two kinds, before the backup and the snapshot, and again after them.
const COUNT: usize = 15;

/// Version 1 of the format `control-plane-keys`.
pub fn keys_file() -> String {
    let read =
        |name: &str| fs::read_to_string(shared_cluster().state_dir.join("pki").join(name)).unwrap();
    let authority = |name| json!({"certificate": read(&format!("{name}.crt")), "key": read(&format!("{name}.key"))});
    let keys = json!({
        "ca": authority("ca"),
        "frontProxyCa": authority("front-proxy-ca"),
        "serviceAccount": read("service-account.key"),
        "encryption": BASE64_STANDARD.encode("a public key, only for fixtures!"),
    });
    in_envelope("control-plane-keys", &keys.to_string())
}

fn objects(prefix: &str) -> Vec<Value> {
    let secret =
        |index| object("v1", "Secret", &format!("{prefix}{index}")).with("/data/value", "cHVibGlj");
    config_maps(prefix, COUNT, "public")
        .into_iter()
        .chain((0..COUNT).map(secret))
        .collect()
}

#[track_caller]
fn assert_holds(sandbox: &Sandbox, prefix: &str) {
    let api = sandbox.api();
    for object in objects(prefix) {
        assert_eq!(
            api.object(&api.path_of(&object))["data"],
            object["data"],
            "{object}"
        );
    }
}

fn tar(mode: &str, archive: &Path, folder: &Path, members: &[&str]) {
    fs::create_dir_all(folder).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "--gzip", mode])
        .arg(archive)
        .arg("-C")
        .arg(folder)
        .args(members);
    Output::of(&mut tar).succeeds();
}

/// Sandboxes count from one in each run, and the record in the cluster goes by the daemon's name.
fn fixture_node() -> Sandbox {
    let sandbox = Sandbox::embedded();
    sandbox.configure(
        json!({"name": "fixture", "controlPlane": {"extraArgs": {"etcd": ["--snapshot-count=100"]}}}),
    );
    sandbox
}

fn save(fixture: &Path) {
    let sandbox = fixture_node();
    sandbox.write(sandbox.state_dir.join("pki/keys"), keys_file());
    sandbox.write(
        sandbox.state_dir.join("record"),
        in_envelope("record", &public_record()),
    );
    let create = |prefix| {
        let api = sandbox.api();
        for object in objects(prefix) {
            api.create(&object);
        }
    };
    let daemon = sandbox.start();
    create("early");
    let daemon = sandbox.restart(daemon);
    eventually("a snapshot is taken", || {
        sandbox.state_dir.join(SNAPSHOT).exists()
    });
    sandbox.run(&["backup", "backup.tar.gz"]).succeeds();
    create("late");
    daemon.stop();

    let data = ["--sparse", "--exclude=keys", "etcd", SNAPSHOT];
    tar(
        "-cf",
        &fixture.join("data.tar.gz"),
        &sandbox.state_dir,
        &data,
    );
    let parts = sandbox.root.join("parts");
    tar("-xf", &sandbox.root.join("backup.tar.gz"), &parts, &[]);
    tar(
        "-cf",
        &fixture.join("backup-without-keys.tar.gz"),
        &parts,
        &["manifest", SNAPSHOT],
    );
}

fn node_on_data_of(release: &Path) -> Sandbox {
    let sandbox = fixture_node();
    tar("-xf", &release.join("data.tar.gz"), &sandbox.state_dir, &[]);
    sandbox.write(sandbox.state_dir.join("etcd/keys"), keys_file());
    sandbox
}

#[test]
#[ignore = "needs etcd 3.5, and one on PATH may be of any version"]
fn the_etcd_data_and_backups_of_all_releases_open_whole() {
    if let Some(fixture) = fixture_to_save("etcd") {
        return save(&fixture);
    }
    for release in releases_in("etcd") {
        // As it was left, and with the database lost before this release has ever run on it.
        for lose_database in [false, true] {
            let sandbox = node_on_data_of(&release);
            if lose_database {
                Damage::Emptied.strike(&sandbox.state_dir.join(DATABASE));
            }
            let _daemon = sandbox.start();
            assert_holds(&sandbox, "early");
            assert_holds(&sandbox, "late");
            assert_eq!(
                sandbox.state_dir.join("etcd.damaged-1").exists(),
                lose_database
            );
        }

        let sandbox = fixture_node();
        let parts = sandbox.root.join("parts");
        tar(
            "-xf",
            &release.join("backup-without-keys.tar.gz"),
            &parts,
            &[],
        );
        sandbox.write(parts.join("keys"), keys_file());
        tar(
            "-cf",
            &sandbox.root.join("backup.tar.gz"),
            &parts,
            &["manifest", "keys", SNAPSHOT],
        );
        sandbox.run(&["restore", "backup.tar.gz"]).succeeds();
        let _daemon = sandbox.start();
        assert_holds(&sandbox, "early");
        assert!(!sandbox.api().exists("ConfigMap/late0"));
    }
}
