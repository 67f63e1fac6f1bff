//! A whole box, as each release left it, comes up with no network and has lost nothing.
//!
//! The box lives at the packages' paths on a test host. Its fixture holds no private key: the test supplies them, with
//! public values for all that the fixture's files are encrypted under. Nor does it hold containerd's folders or the
//! images that trueup makes itself, since those contain other projects' programs.

use std::path::Path;

use serde_json::{Value, json};

use crate::etcd::released::keys_file;
use crate::node::{CTR, await_page, database, service};
use crate::state_files::{
    fixture_to_save, in_envelope, public_record, public_store_key, releases_in,
};
use crate::support::upstream::Publisher;
use crate::support::{DAEMON_USER, Output, Signal, TestHost, each, eventually, mentions};

const CONFIG: &str = "/etc/trueup/config.yaml";
/// These boxes have the earlier default pod range.
const DATABASE: &str = "http://10.42.0.1:5432";
const PUBLISH: &str = include_str!("publish.sh");

struct Machine(TestHost);

impl Machine {
    fn boot() -> Self {
        let machine = Self(TestHost::boot());
        // OpenSSH's programs work only for a user who has a name.
        machine.sh(&format!(
            "echo trueup:x:{DAEMON_USER}:{DAEMON_USER}::/nonexistent:/bin/false >>/etc/passwd; mkdir /etc/trueup"
        ));
        machine
    }

    #[track_caller]
    fn sh(&self, script: &str) -> Output {
        self.try_sh(script).succeeds()
    }

    #[track_caller]
    fn try_sh(&self, script: &str) -> Output {
        let script = format!(
            "export TRUEUP_CONFIG={CONFIG} KUBECONFIG=/var/lib/trueup/admin.kubeconfig\n{script}"
        );
        self.0.sh(&script)
    }

    fn supply_keys(&self) {
        let write = |path: &str, content| self.0.sandbox.write(self.0.path(path), content);
        write("/var/lib/trueup/etcd/keys", keys_file());
        write("/var/lib/trueup/store.key", public_store_key());
        write("/var/lib/trueup-node/config/store.key", public_store_key());
        self.sh("chown -R trueup: /var/lib/trueup");
    }

    fn start(&self) {
        for mut command in [self.0.as_daemon_user(&["run"]), self.0.node_command()] {
            command
                .env("TRUEUP_CONFIG", CONFIG)
                .env("TRUEUP_STATE_DIR", "/var/lib/trueup");
            self.0.spawn(command);
        }
    }

    #[track_caller]
    fn await_value(&self, config_map: &str, value: &str) {
        eventually(&format!("{config_map} is {value}"), || {
            let found = self.try_sh(&format!(
                "kubectl get configmap {config_map} -o jsonpath={{.data.value}}"
            ));
            (found.stdout == value).then_some(()).ok_or(found.text())
        });
    }

    /// A source's status after a fetch.
    #[track_caller]
    fn fetch(&self, name: &str) -> Value {
        let status = self.try_sh("trueup sync --now -o json").json();
        let source = each(&status["sources"]).find(|source| source["name"] == name);
        source.cloned().expect(name)
    }
}

fn save(fixture: &Path) {
    let machine = Machine::boot();
    let host = &machine.0;
    let ssh = json!({"allowedSigners": "/var/lib/centre/signers"});
    let config = json!({
        "node": {"enabled": true},
        "programs": {"install": false},
        "sources": [
            {"name": "git", "git": {"url": "/var/lib/centre/fleet.git", "branch": "main"}, "verify": ssh},
            {"name": "stick", "bundle": {"path": "/var/lib/centre/stick.tar"}, "verify": ssh},
            {
                "name": "oci",
                "oci": {"url": "oci://127.0.0.1:5000/fleet", "tag": "stable", "plainHttp": true},
                "verify": {"cosignKeys": ["/var/lib/centre/cosign.pub"]},
            },
        ],
    });
    host.sandbox.write(host.path(CONFIG), config);
    host.sandbox.write("../db.json", database());
    host.sandbox
        .write("../service.json", service("db", "db", "LoadBalancer", 5432));
    host.sandbox.write(
        host.path("/var/lib/trueup/record"),
        in_envelope("record", &public_record()),
    );
    machine.supply_keys();
    let tools = Publisher::new(&host.sandbox).sh(r#"dirname "$(command -v cosign)""#);
    machine.sh(&format!("PATH=$PATH:{tools}\n{PUBLISH}"));
    machine.start();
    machine.sh("trueup status --wait 3m --healthy");
    await_page(host, DATABASE, "started");
    machine.sh("trueup pause oci --reason stocktaking; trueup backup backup.tar.gz");
    host.end("trueup node", Signal::TERM);
    host.end("trueup run", Signal::TERM);

    let fixture = fixture.display();
    machine.sh(&format!(
        "mkdir parts; tar -xf backup.tar.gz -C parts
         tar -czf {fixture}/backup-without-keys.tar.gz -C parts manifest etcd.snapshot
         cp /var/lib/centre/bundle-3.tar {fixture}/bundle.tar; rm /var/lib/centre/bundle-3.tar
         cd /; tar -czf {fixture}/box.tar.gz --sparse --numeric-owner --one-file-system \
             --exclude=keys --exclude='*.key' --exclude='*.kubeconfig' --exclude=encryption.yaml \
             --exclude='*~local-volume/*/*' \
             --exclude=var/lib/trueup-node/containerd --exclude=var/lib/trueup-node/images \
             etc/trueup var/lib/centre var/lib/trueup var/lib/trueup-node"
    ));
}

/// `docs/contributing/testing.md` says how to add a release's box.
#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn the_boxes_of_all_releases_open_whole() {
    if let Some(fixture) = fixture_to_save("box") {
        return save(&fixture);
    }
    for release in releases_in("box") {
        let machine = Machine::boot();
        let (host, release) = (&machine.0, release.display());
        machine.sh(&format!(
            "tar -xf {release}/box.tar.gz -C / --numeric-owner"
        ));
        machine.supply_keys();
        // Only what the release stored knows the name, the config and the sources' files.
        machine.sh(
            "hostname elsewhere; mkdir /etc/trueup/config.d; echo 'nod: {}' >/etc/trueup/config.d/typo.yaml
             mv /var/lib/centre/fleet.git /var/lib/centre/away.git; rm /var/lib/centre/stick.tar",
        );
        machine.start();
        await_page(host, DATABASE, "started\nstarted");
        assert_eq!(
            machine.sh("kubectl get nodes -o name").stdout,
            "node/node1\n"
        );
        machine.sh("rm /etc/trueup/config.d/typo.yaml; kubectl delete configmap git chart stick");
        for (name, value) in [
            ("git", "node1"),
            ("chart", "1.2.3"),
            ("stick", "2"),
            ("oci", "1"),
        ] {
            machine.await_value(name, value);
        }
        machine.try_sh("trueup status oci").says("stocktaking");
        machine.sh("trueup render oci").says("ConfigMap");
        machine.sh("trueup render chart").says("1.2.3");
        machine
            .sh(&format!("{CTR} -n k8s.io images list --quiet"))
            .says("localhost/notes:1");
        assert!(!host.sandbox.log().contains("set aside"));

        // Each verified source still knows how far it had come.
        machine.sh(
            "cd /var/lib/centre; cp -p bundle-1.tar stick.tar; mv away.git fleet.git
             cat first-commit >fleet.git/refs/heads/main",
        );
        assert!(mentions(
            &machine.fetch("stick")["error"],
            "serial 1 is older than 2"
        ));
        let git = machine.fetch("git");
        assert!(mentions(&git["error"], "does not descend"), "{git}");
        // Its signature still counts, but does not cover its chart, which that release could not pin.
        assert_eq!(git["verified"], false);
        machine.try_sh("trueup status --all").says("helm.digest");
        machine.sh(&format!(
            "install -m 644 {release}/bundle.tar /var/lib/centre/stick.tar"
        ));
        assert_eq!(machine.fetch("stick")["revision"], "3");
        machine.await_value("stick", "3");
    }
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_spare_takes_the_nodes_name_from_the_backup_of_any_release() {
    for release in releases_in("box") {
        let host = TestHost::boot();
        host.sandbox.write("../parts/keys", keys_file());
        let backup = release.join("backup-without-keys.tar.gz");
        host.sh(&format!(
            "tar -xf {} -C parts; tar -czf backup.tar.gz -C parts manifest keys etcd.snapshot
             hostname spare; trueup restore backup.tar.gz",
            backup.display()
        ))
        .succeeds()
        .says("takes the backup's name node1, in place of spare");
    }
}
