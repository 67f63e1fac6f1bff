//! What a good signature does not prove: the version, the repository, the time, and that its key still counts.

use std::fs;

use serde_json::json;

use crate::support::Sandbox;
use crate::support::upstream::Publisher;

const SIGNING: &str = "git -c gpg.format=ssh -c user.signingKey=$HOME/key";

/// It trusts the keys in the publisher's `signers`, which at first are `key` and `second`.
fn following(picks: &str, value: &str) -> (Sandbox, Publisher) {
    let node = Sandbox::attached();
    let publisher = Publisher::with_repository(&node);
    let git = json!({"url": publisher.home.join("fleet.git"), picks: value});
    follow_with_two_keys(&node, &publisher, json!({"git": git}));
    (node, publisher)
}

fn follow_with_two_keys(node: &Sandbox, publisher: &Publisher, mut source: serde_json::Value) {
    publisher.ssh_key("key");
    publisher.ssh_key("second");
    publisher.sh("cat key.signers second.signers > signers");
    source["verify"] = json!({"allowedSigners": publisher.home.join("signers")});
    node.follow(source);
}

fn reset(publisher: &Publisher, commit: &str) {
    publisher.sh(&format!(
        "cd work; git reset -q --hard {commit}; git push -qf origin main"
    ));
}

fn release(publisher: &Publisher, version: &str, edit: &str) -> String {
    let commit = publisher.signed_commit("key", edit);
    publisher.sh(&format!(
        "cd work; {SIGNING} tag -s -m release {version}; git push -q --tags"
    ));
    commit
}

#[test]
fn a_tag_with_no_signature_proves_no_version() {
    let (node, publisher) = following("semver", "1.x");
    publisher.signed_commit("key", "map a 0 > a.yaml");
    let first = release(&publisher, "v1.0.0", "map a 1 > a.yaml");
    let daemon = node.start();
    node.takes(&first);
    publisher.sh("git -C fleet.git tag v1.999.0 main");
    node.takes(&first);
    publisher.sh("git -C fleet.git tag -d v1.999.0");
    let on_a_branch = "git checkout -q -b next HEAD~; map a 2 > a.yaml";
    node.takes(&release(&publisher, "v1.0.1", on_a_branch));

    // A box that has to replace its repository still finds what two branches have in common.
    daemon.stop();
    let config = node.state_dir.join("sources/fleet/git/repository/config");
    fs::write(config, "[co").unwrap();
    let third = release(
        &publisher,
        "v1.1.0",
        "git checkout -q main; map a 3 > a.yaml",
    );
    let _daemon = node.start();
    node.takes(&third);
}

#[test]
fn a_signed_tag_from_another_repository_is_refused() {
    let (node, publisher) = following("semver", "1.x");
    let first = release(&publisher, "v1.0.0", "map a 1 > a.yaml");
    let _daemon = node.start();
    node.takes(&first);
    publisher.sh(&format!(
        "git init -q other; cd other; map b 1 > b.yaml; git add .; {SIGNING} commit -qS -m other
         {SIGNING} tag -s -m other v1.7.0; git push -q ../fleet.git v1.7.0"
    ));
    node.refuses("v1.7.0 may be of another repository");
    node.deletes_nothing();
}

#[test]
fn a_key_that_has_expired_signs_nothing_whatever_date_it_states() {
    let (node, publisher) = following("branch", "main");
    let backdated = |value: &str| {
        let edit =
            format!("export GIT_COMMITTER_DATE=2024-06-01T12:00:00Z; map a {value} > a.yaml");
        publisher.signed_commit("key", &edit)
    };
    let expire_at = |date: &str| {
        publisher.sh(&format!(
            r#"echo "release valid-before=\"{date}\" $(cat key.pub)" > signers"#
        ))
    };
    expire_at("29990101");
    let first = backdated("1");
    let _daemon = node.start();
    assert_eq!(node.takes(&first)["verified"], true);
    expire_at("20250101");
    backdated("2");
    node.refuses("no valid signature");
    assert_eq!(node.status()["sources"][0]["verified"], false);
    assert_eq!(node.api().value("a"), "1");
}

#[test]
fn a_commit_whose_key_was_removed_is_not_verified_and_may_be_dropped() {
    let (node, publisher) = following("branch", "main");
    let first = publisher.signed_commit("key", "map a 1 > a.yaml");
    let second = publisher.signed_commit("key", "map a 2 > a.yaml");
    let _daemon = node.start();
    node.takes(&second);
    node.takes(&publisher.signed_commit("second", "map a 3 > a.yaml"));

    publisher.sh("cp key.signers signers");
    assert_eq!(node.sync()["sources"][0]["verified"], false);
    node.refuses("no valid signature");
    assert_eq!(node.status()["sources"][0]["verified"], false);
    reset(&publisher, &first);
    node.refuses(&format!("does not descend from {second}"));
    reset(&publisher, &second);
    assert_eq!(node.takes(&second)["verified"], true);
    assert_eq!(node.api().value("a"), "2");
}

#[test]
fn a_box_that_has_lost_its_note_takes_no_old_revision() {
    let (node, publisher) = following("branch", "main");
    let first = publisher.signed_commit("key", "map a 1 > a.yaml");
    let second = publisher.signed_commit("key", "map a 2 > a.yaml");
    let mut daemon = node.launch();
    let losses = [
        (
            "truncate -s 40 sources/fleet/current/../about",
            "never goes backwards",
        ),
        ("rm sources/fleet/current", "never goes backwards"),
        ("rm -r sources", "never goes backwards"),
        (
            "truncate -s 0 sources/fleet/current/../about marks/fleet",
            "lost both notes",
        ),
    ];
    for (loss, refusal) in losses {
        reset(&publisher, &second);
        node.takes(&second);
        daemon.stop();
        reset(&publisher, &first);
        publisher.sh(&format!("cd ../state; {loss}"));
        daemon = node.start();
        let source = node.fetch();
        assert_eq!(node.api().value("a"), "2", "{loss}");
        assert!(
            source["error"].to_string().contains(refusal),
            "{loss}: {source}"
        );
    }
    publisher.sh("cd ../state; rm -r sources/fleet marks/fleet");
    node.takes(&first);
}

#[test]
fn with_no_stick_a_bundle_is_restored_and_is_verified_only_while_its_key_is_listed() {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    let stick = publisher.home.join("site.tar");
    follow_with_two_keys(&node, &publisher, json!({"bundle": {"path": stick}}));
    let create = |serial: &str, key: &str| {
        publisher.sh(&format!(
            "mkdir -p files; map a {serial} > files/a.yaml
             trueup bundle create --dir files --serial {serial} --sign-key {key} site.tar"
        ))
    };
    create("5", "key");
    let daemon = node.launch();
    create("999", "second");
    node.takes("999");
    fs::remove_file(&stick).unwrap();

    publisher.sh("cp key.signers signers");
    node.refuses("signed by no key that `verify` trusts now");
    assert_eq!(node.status()["sources"][0]["verified"], false);
    publisher.sh("cat second.signers key.signers > signers");
    assert_eq!(node.takes("999")["verified"], true);

    daemon.stop();
    fs::remove_dir_all(node.state_dir.join("sources/fleet/snapshots")).unwrap();
    let _daemon = node.launch();
    assert_eq!(node.takes("999")["verified"], true);

    publisher.sh("cp key.signers signers");
    create("4", "key");
    node.refuses("its serial 4 is older than 5");
    create("6", "key");
    assert_eq!(node.takes("6")["verified"], true);
}
