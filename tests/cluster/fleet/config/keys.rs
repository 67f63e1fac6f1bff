//! One box from its enrolment through a change of every key.

use std::fs;

use serde_json::json;

use super::{SEAL, config_of, notice, settles_at, write};
use crate::control_plane::credentials::{await_answer, print_kubeconfig};
use crate::support::Sandbox;
use crate::support::upstream::Publisher;

const SECRET: &str = "xyzzy-plugh";

#[test]
#[ignore = "needs root, for sshd"]
fn an_enrolled_box_changes_every_key_and_keeps_them_with_no_network_and_no_snapshot() {
    let node = Sandbox::embedded();
    let publisher = Publisher::with_repository(&node);
    let sshd = publisher.start_sshd();
    for key in ["old", "new", "next_deploy_key"] {
        publisher.ssh_key(key);
    }
    let url = publisher.ssh_url(sshd.port);
    let at = |name: &str| publisher.home.join(name).display().to_string();
    let (key, login, server) = (
        publisher.sh("cat old.pub"),
        at("deploy_key"),
        at("known_hosts"),
    );
    let enroll = [
        "enroll",
        "--source",
        &url,
        "--var",
        "SITE=oslo",
        "-o",
        "json",
        "--own-age-key",
        "--login",
        &login,
        "--server-key",
        &server,
        "--key",
    ];
    node.run(&[&enroll[..], &[&at("old")]].concat())
        .exits(2)
        .says("private key");
    assert!(!node.root.join("config.d").exists());
    let enrolled = node.run(&[&enroll[..], &[&key]].concat()).succeeds().json();
    let own = publisher.sh(&format!(
        "age-keygen -y {}/age.key",
        node.state_dir.display()
    ));
    assert_eq!(enrolled["ageRecipients"], json!([own]));

    let first = publisher.signed_commit("old", &format!(
        "{SEAL}; mkdir -p common/till sites/oslo sites/porto keys
         echo 'substitute: true' > common/till/trueup.yaml; map till '${{PIN}}-${{TOWN}}' > common/till/a.yaml
         echo 'vars: {{TOWN: any}}' > common/_config.yaml; echo 'name: porto' > sites/porto/_config.yaml
         printf 'vars:\\n  PIN: {SECRET}\\n  TOWN: Oslo\\n' > sites/oslo/_config.yaml; seal {own} sites/oslo/_config.yaml"
    ));
    let daemon = node.start();
    assert_eq!(settles_at(&node, &first)["ageRecipients"], json!([own]));
    node.api().await_value("till", &format!("{SECRET}-Oslo"));
    let leaked = print_kubeconfig(&node, "leaked");
    await_answer(&leaked, 200);

    // The revision that drops the old signer has to be signed by the new one, which the box does not know yet.
    let config = json!({
        "sources": [{
            "name": "fleet",
            "git": {"url": url, "sshKeyFile": "../keys/deploy", "knownHostsFile": server},
            "paths": ["common", "sites/${SITE}"],
            "verify": {"allowedSigners": "../keys/signers"},
            "configures": true,
        }],
        "sops": {"ageKeyFile": "../keys/age"},
        "controlPlane": {"credentialsSerial": 1},
    });
    let next = publisher.sh("age-keygen -o next.age 2>/dev/null; age-keygen -y next.age");
    let ship_keys = format!(
        "{SEAL}; cp ../new.signers keys/signers; cp ../next_deploy_key keys/deploy; cp ../next.age keys/age
         seal {next} keys/deploy; seal {own} keys/age; cat ../next_deploy_key.pub >> ../deploy_key.pub; {}",
        write("common/_config.yaml", &config)
    );
    publisher.signed_commit("old", &ship_keys);
    node.fetch();
    notice(&node, "was undone");
    let both = publisher.signed_commit("old", "cat ../old.signers >> keys/signers");
    assert_eq!(settles_at(&node, &both)["ageRecipients"], json!([next]));
    await_answer(&leaked, 401);

    fs::remove_file(node.state_dir.join("age.key")).unwrap();
    let last = publisher.signed_commit("new", &format!(
        "{SEAL}; cp ../new.signers keys/signers; cp ../next_deploy_key.pub ../deploy_key.pub
         echo 'TAX: 25' > common/_vars.yaml; seal {next} common/_vars.yaml; map till '${{PIN}}-${{TAX}}' > common/till/a.yaml"
    ));
    settles_at(&node, &last);
    node.api().await_value("till", &format!("{SECRET}-25"));
    publisher.signed_commit("old", ":");
    node.refuses("no valid signature");

    let shown = node.run(&["config"]).succeeds().stdout;
    assert!(
        shown.contains("# vars.PIN is from source:fleet/sites/oslo/_config.yaml:2\n"),
        "{shown}"
    );
    assert!(shown.contains("config.d/enrolled.yaml:"), "{shown}");
    node.run(&["support", "support.tar.gz"]).succeeds();
    let unpacked = publisher.sh("tar -xzOf ../support.tar.gz");
    for text in [
        shown,
        unpacked,
        node.log(),
        node.status().to_string(),
        node.run(&["render"]).stdout,
    ] {
        assert!(!text.contains(SECRET), "{text}");
    }
    let state = node.state_dir.display();
    let stored = format!(
        "grep -rlsF --exclude-dir=etcd --exclude='etcd*' -e {SECRET} -e $(tail -1 next.age) {state} || true"
    );
    assert_eq!(publisher.sh(&stored), "");

    // A reboot empties the tmpfs. The snapshot and one copy of the config are gone too, and so is the server.
    let age_key = config_of(&node)["sops"]["ageKeyFile"].take();
    let age_key = std::path::Path::new(age_key.as_str().unwrap());
    daemon.kill();
    publisher.sh(&format!(
        "rm -r {} {state}/sources; : > {state}/shipped/first/store.key; mv fleet.git away.git",
        age_key.parent().unwrap().display()
    ));
    let _daemon = node.start();
    assert_eq!(
        fs::read(age_key).unwrap(),
        fs::read(at("next.age")).unwrap()
    );
    publisher.sh("mv away.git fleet.git");
    settles_at(
        &node,
        &publisher.signed_commit("new", "map b 1 > common/b.yaml"),
    );
    node.api().await_value("b", "1");
    fs::remove_dir_all(age_key.parent().unwrap()).unwrap();
}
