//! What root takes from the daemon's user. That user's tool is trueup itself, run with a config of that user's own.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{config_of, fleet, notice, settles_at, write};
use crate::fleet::oci::SIGN;
use crate::support::upstream::Publisher;
use crate::support::{DAEMON_USER, Sandbox, Signal, TestHost, eventually};

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn the_node_follows_a_signed_config_and_its_undoing_and_nothing_else_of_the_daemons() {
    let host = TestHost::boot();
    let node = &host.sandbox;
    let user = format!("trueup:x:{DAEMON_USER}:{DAEMON_USER}::/nonexistent:/bin/false");
    host.sh(&format!("echo {user} >>/etc/passwd")).succeeds();
    let publisher = Publisher::with_repository(node);
    publisher.ssh_key("key");
    publisher.ssh_key("next");
    let thiefs = publisher.ssh_key("thief");
    node.follow(fleet(&publisher, "main"));
    let mut source = fleet(&publisher, "main");
    source["verify"]["allowedSigners"] = "_signers".into();
    let ship = |key: &str, signers: &str, flag: &str, more: Value| {
        let mut config = json!({"sources": [source], "node": {"extraArgs": {"kubelet": [flag]}}});
        config["programs"] = more;
        let edit = format!(
            "map a 1 > a.yaml; (cd ..; cat {signers}) > _signers; {}",
            write("_config.yaml", &config)
        );
        publisher.signed_commit(key, &edit)
    };
    let await_flag = |flag: &str| {
        eventually(&format!("the kubelet runs with {flag}"), || {
            let line = fs::read_to_string(format!("/proc/{}/cmdline", host.pid_of("kubelet")?));
            line.ok().filter(|line| line.contains(flag))
        })
    };
    let first = ship(
        "key",
        "key.signers next.signers",
        "--max-pods=41",
        json!({}),
    );
    host.start();
    settles_at(node, &first);
    await_flag("--max-pods=41");

    ship("next", "next.signers", "--no-such-flag=1", json!({}));
    node.run(&["sync", "--fetch"]);
    notice(node, "was undone, since kubelet fails");
    await_flag("--max-pods=41");

    // The daemon's user starts afresh with a signer of its own, and hands root a proof that is good under that.
    ship(
        "thief",
        "thief.signers",
        "--max-pods=66",
        json!({"binDir": "/usr/bin"}),
    );
    host.end("trueup run", Signal::TERM);
    let mut own = node.config();
    own["sources"][0]["verify"]["allowedSigners"] = json!(thiefs);
    let own = node.write(node.root.join("thief.yaml"), own);
    fs::remove_dir_all(node.state_dir.join("shipped")).unwrap();
    host.spawn(host.as_daemon_user(&["run", "--config", own.to_str().unwrap()]));
    eventually("root refuses it", || {
        node.log()
            .contains("the node runs with its earlier config: it has no valid signature")
    });
    await_flag("--max-pods=41");
    let as_root = host.sh("trueup config -o json").succeeds().json();
    assert_eq!(
        as_root["programs"]["binDir"],
        node.config()["programs"]["binDir"]
    );
    assert_eq!(
        as_root["node"]["extraArgs"]["kubelet"],
        json!(["--max-pods=41"])
    );
    let signers = as_root["sources"][0]["verify"]["allowedSigners"]
        .as_str()
        .unwrap();
    let signers = host.sh(&format!("cat {signers}")).succeeds().stdout;
    assert_eq!(signers.trim(), publisher.sh("cat key.signers next.signers"));
}

/// A box with no node, whose root is a command. The daemon runs as root too, and its files are given away afterwards.
struct Pair {
    node: Sandbox,
    publisher: Publisher,
    recipient: String,
}

impl Pair {
    fn new() -> Self {
        let node = Sandbox::attached();
        let publisher = Publisher::with_repository(&node);
        let recipient = publisher.sh("age-keygen -o age.key 2>/dev/null; age-keygen -y age.key");
        node.configure(json!({
            "node": {"dataDir": node.root.join("data")},
            "sops": {"ageKeyFile": publisher.home.join("age.key")},
        }));
        Self {
            node,
            publisher,
            recipient,
        }
    }

    /// A script that writes a release into the working directory. The config is partly encrypted, and behind a link.
    fn release(&self, number: u32) -> String {
        format!(
            "mkdir -p _real; map a 1 > a.yaml; echo '{{backup: {{keep: {number}}}, vars: {{A: b}}}}' > _real/c.yaml
             sops encrypt --age {} --encrypted-regex vars --in-place _real/c.yaml; ln -sf _real/c.yaml _config.yaml",
            self.recipient
        )
    }

    /// Has a daemon with no past begin the trial of what is offered, and gives the release that root then has.
    fn hand_over(&self, tamper: impl FnOnce(PathBuf)) -> Value {
        let state = &self.node.state_dir;
        let _ = fs::remove_dir_all(state);
        let daemon = self.node.start();
        notice(&self.node, "is on trial");
        daemon.kill();
        tamper(state.join("shipped/proofs/1"));
        self.as_root()
    }

    fn as_root(&self) -> Value {
        let state = self.node.state_dir.display();
        self.publisher.sh(&format!("chown -R 65534 {state}"));
        config_of(&self.node)["backup"]["keep"].take()
    }

    /// `publish` offers the release with this number, and `go_back` the first once more.
    fn play(&self, publish: impl Fn(u32), go_back: impl FnOnce()) {
        const DEFAULT: u32 = 14;
        publish(1);
        let spoil_each_part = |proof: PathBuf| {
            assert!(fs::read_dir(&proof).unwrap().count() >= 2);
            for part in fs::read_dir(proof).unwrap().map(|it| it.unwrap().path()) {
                let whole = fs::read(&part).unwrap();
                let mut spoiled = whole.clone();
                // Past a tar header, where there is one.
                spoiled[if whole.len() > 2000 {
                    530
                } else {
                    whole.len() / 2
                }] ^= 1;
                fs::write(&part, spoiled).unwrap();
                if !part.ends_with("signatures") {
                    assert_eq!(self.as_root(), DEFAULT, "{}", part.display());
                }
                fs::write(&part, whole).unwrap();
            }
        };
        assert_eq!(self.hand_over(spoil_each_part), 1);
        publish(2);
        fs::remove_dir_all(&self.node.state_dir).unwrap();
        let daemon = self.node.start();
        eventually("it passes", || {
            self.node.log().contains("has passed its trial")
        });
        self.node.converge();
        daemon.stop();
        assert_eq!(self.as_root(), 2);
        go_back();
        assert_eq!(self.hand_over(drop), 2);
    }
}

#[test]
#[ignore = "needs root"]
fn root_checks_a_tag_signed_with_gpg_itself_and_never_goes_backwards() {
    let pair = Pair::new();
    let publisher = &pair.publisher;
    publisher.sh("gpg -q --batch --passphrase '' --quick-gen-key release@example.test ed25519; gpg --export > keyring");
    pair.node.follow(json!({
        "git": {"url": publisher.home.join("fleet.git"), "semver": "1.x"},
        "verify": {"gpgKeyring": publisher.home.join("keyring")},
        "configures": true,
    }));
    let publish = |number| {
        publisher.commit(&pair.release(number));
        publisher.sh(&format!("cd work; git tag -s -u release@example.test -m release v1.{number}.0; git push -q --tags; gpgconf --kill all"));
    };
    pair.play(publish, || {
        drop(publisher.sh("git -C fleet.git tag -d v1.2.0"))
    });
}

#[test]
#[ignore = "needs root"]
fn root_checks_a_bundle_itself_and_never_goes_backwards() {
    let pair = Pair::new();
    let publisher = &pair.publisher;
    pair.node.follow(json!({
        "bundle": {"path": publisher.home.join("site.tar")},
        "verify": {"allowedSigners": publisher.ssh_key("key")},
        "configures": true,
    }));
    let publish = |number| {
        publisher.sh(&format!(
            "mkdir -p files; (cd files; {})
             trueup bundle create --dir files --serial {number} --sign-key key {number}.tar; cp {number}.tar site.tar",
            pair.release(number)
        ));
    };
    pair.play(publish, || drop(publisher.sh("cp 1.tar site.tar")));
}

#[test]
#[ignore = "needs root, a registry, oras and cosign"]
fn root_checks_an_artifact_itself_and_never_goes_backwards() {
    let pair = Pair::new();
    let publisher = &pair.publisher;
    let registry = publisher.start_registry(json!({}));
    let repository = format!("{}/fleet", registry.address);
    publisher.sh("cosign generate-key-pair");
    pair.node.follow(json!({
        "oci": {"url": format!("oci://{repository}"), "plainHttp": true},
        "verify": {"cosignKeys": [publisher.home.join("cosign.pub")]},
        "configures": true,
    }));
    let publish = |number| {
        publisher.sh(&format!(
            "mkdir -p files; (cd files; {}); tar -czf files.tgz -C files .
             oras push --plain-http {repository}:latest,{number} files.tgz
             {SIGN} --key cosign.key -a serial={number} {repository}:{number}",
            pair.release(number)
        ));
    };
    let go_back = format!("oras tag --plain-http {repository}:1 latest");
    pair.play(publish, || drop(publisher.sh(&go_back)));
}
