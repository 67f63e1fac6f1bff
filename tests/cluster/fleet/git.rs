//! Sources in git, with the real git, ssh, sshd and gpg.

use std::fs;

use serde_json::json;

use super::{BASIC, PASSWORD, keeps_password_to_itself};
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};
use crate::support::{Sandbox, eventually};

#[test]
fn a_branch_a_tag_a_range_and_a_commit_are_fetched_over_https() {
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::with_repository(&node), Web::https());
    publisher.serve_git(&web, BASIC);
    let first = publisher.commit("map a 1 > a.yaml; echo '*.yaml export-ignore' > .gitattributes");
    let second = publisher.commit("git tag -a -m old v1.9.0; map a 2 > a.yaml");
    let third = publisher.commit("git tag v1.10.0; git branch '$(id);`id`'; map a 3 > a.yaml");
    publisher.sh("cd work; git tag v2.0.0; git tag v1.11.0-rc.1; git push -q --tags");
    let credentials = node.write(node.root.join("credentials"), "Aladdin:wrong sesame\n");
    let follow = |key: &str, value: &str| {
        let url = format!("{}/fleet.git", web.url);
        let git = json!({"url": url, key: value, "credentialsFile": "credentials", "caFile": publisher.ca_file(&web)});
        node.follow(json!({"git": git}));
    };
    follow("branch", "main");
    let _daemon = node.start();
    node.refuses("check `credentialsFile`");

    fs::write(credentials, format!("\u{feff}Aladdin:{PASSWORD}\r\n")).unwrap();
    assert_eq!(node.takes(&third)["verified"], false);
    assert_eq!(node.api().value("a"), "3");
    for (key, value, commit, expected) in [
        ("tag", "v1.9.0", &first, "1"),
        ("semver", "1.x", &second, "2"),
        ("commit", &first, &first, "1"),
        ("branch", "$(id);`id`", &second, "2"),
    ] {
        follow(key, value);
        node.takes(commit);
        assert_eq!(node.api().value("a"), expected, "{key}");
    }
    let history = node.run(&["history", "a", "-o", "json"]).stdout;
    assert!(
        [first, second, third]
            .iter()
            .all(|commit| history.contains(commit)),
        "{history}"
    );
    publisher.commit("git clone -q ../fleet.git vendor");
    follow("branch", "main");
    node.refuses("vendor is a submodule");
    follow("branch", "absent");
    node.refuses("refs/heads/absent");
    follow("semver", "3.x");
    node.refuses("no tag in the range 3.x");
    keeps_password_to_itself(&node);
}

#[test]
#[ignore = "needs root and sshd"]
fn over_ssh_only_signed_commits_that_go_forwards_are_taken() {
    let node = Sandbox::attached();
    let publisher = Publisher::with_repository(&node);
    let (sshd, signers) = (publisher.start_sshd(), publisher.ssh_key("key"));
    publisher.ssh_key("other");
    let signed = |edit| publisher.signed_commit("key", edit);
    let first = signed("map a 1 > a.yaml");
    let second = signed("map a 2 > a.yaml");
    // As a key is after a copy from Windows: open to others, with CRLF and no last line end.
    publisher.sh(
        r#"printf %s "$(sed 's/$/\r/' deploy_key)" > 'my key'; echo "* $(cat other.pub)" > hosts"#,
    );
    let home = &publisher.home;
    let mut git = json!({
        "url": publisher.ssh_url(sshd.port), "branch": "main",
        "sshKeyFile": home.join("my key"), "knownHostsFile": home.join("hosts"),
    });
    node.follow(json!({"git": git, "verify": {"allowedSigners": signers}}));
    let daemon = node.start();
    node.refuses("`knownHostsFile`");
    publisher.sh("cp known_hosts hosts");
    assert_eq!(node.takes(&second)["verified"], true);

    publisher.commit("map a unsigned > a.yaml");
    node.refuses("is not signed");
    publisher.signed_commit("other", "");
    node.refuses("no valid signature");
    publisher.sh(&format!(
        "cd work; git reset -q --hard {first}; git push -qf origin main"
    ));
    node.refuses("never goes backwards");
    // The mark outlasts both the daemon and the repository.
    daemon.kill();
    fs::remove_dir_all(node.state_dir.join("sources/fleet/git")).unwrap();
    let _daemon = node.start();
    node.refuses("never goes backwards");
    assert_eq!(node.api().value("a"), "2");

    publisher.sh(&format!("cd work; git reset -q --hard {second}"));
    node.takes(&signed("map a 3 > a.yaml"));
    git["branch"] = json!(null);
    git["commit"] = json!(first);
    node.follow(json!({"git": git, "verify": {"allowedSigners": signers}}));
    node.takes(&first);
    assert_eq!(node.api().value("a"), "1");
}

#[test]
#[ignore = "needs gpg"]
fn a_tag_signed_with_gpg_counts_only_under_its_own_name() {
    let node = Sandbox::attached();
    let publisher = Publisher::with_repository(&node);
    // The agent would outlive the test.
    let with_gpg = |script: &str| {
        publisher.sh(&format!(
            "trap 'gpgconf --kill all' EXIT; cd work; {script}; git push -qf --tags"
        ))
    };
    publisher.commit("map a 0 > a.yaml");
    let first = publisher.commit("map a 1 > a.yaml");
    with_gpg(
        "for user in release other; do gpg -q --batch --passphrase '' --quick-gen-key $user@example.test ed25519; done
         gpg --export --armor release@ > ../keyring; git tag -u release@ -m one v1.0.0",
    );
    let git = json!({"url": publisher.home.join("fleet.git"), "semver": ">=1"});
    node.follow(json!({"git": git, "verify": {"gpgKeyring": publisher.home.join("keyring")}}));
    let _daemon = node.start();
    assert_eq!(node.takes(&first)["verified"], true);

    // A release from another branch does not descend from the last.
    let second = publisher.commit("git checkout -q -b next HEAD~; map a 2 > a.yaml");
    with_gpg("git tag v2.0.0");
    node.refuses("is not signed");
    with_gpg("git tag -f -u other@ -m two v2.0.0");
    node.refuses("no valid signature");
    with_gpg("git tag -f -u release@ -m two v2.0.0; gpg --export release@ > ../keyring");
    node.takes(&second);

    with_gpg("git update-ref refs/tags/v3.0.0 refs/tags/v1.0.0");
    node.refuses("signed under another name, v1.0.0");
    publisher.sh("git -C fleet.git tag -d v3.0.0 v2.0.0");
    node.refuses("v1.0.0 is older than v2.0.0");
    assert_eq!(node.api().value("a"), "2");
}

#[test]
fn a_plain_web_server_is_polled_and_a_damaged_repository_is_fetched_afresh() {
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::with_repository(&node), Web::http());
    let home = publisher.home.clone();
    web.answer(move |request| {
        match fs::read(home.join(request.path[1..].split('?').next().unwrap())) {
            Ok(bytes) => WebReply::ok(bytes),
            Err(_) => WebReply::status(404),
        }
    });
    let publish = |value: &str| {
        let commit = publisher.commit(&format!("map a {value} > a.yaml"));
        publisher.sh("git -C fleet.git update-server-info");
        commit
    };
    publish("1");
    node.follow(json!({"git": {"url": format!("{}/fleet.git", web.url), "branch": "main"}, "interval": "1s"}));
    let daemon = node.launch();
    daemon.kill();
    let repository = node.state_dir.join("sources/fleet/git/repository");
    publisher.sh(&format!(
        "find {}/objects -type f -exec truncate -s 0 {{}} +",
        repository.display()
    ));
    let second = publish("2");
    let _daemon = node.start();
    node.api().await_value("a", "2");
    eventually("the status has the commit", || {
        node.status()["sources"][0]["revision"] == *second
    });
}
