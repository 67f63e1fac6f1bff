//! Snapshots and charts are copies: one that the disk has damaged is never applied, and is written again.

use std::fs;

use serde_json::{Value, json};

use super::archives::Archive;
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Web, WebReply};
use crate::support::{Sandbox, eventually, mentions};

#[test]
#[ignore = "needs curl"]
fn while_a_damaged_snapshot_cannot_be_fetched_the_status_says_so_and_drift_is_repaired() {
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::new(&node), Web::http());
    let files = "mkdir common site; map b common > common/b.yaml; map b site > site/b.yaml; map a 1000 > site/a.yaml";
    let archive = Archive::of(&publisher, files);
    archive.serve(&web, Ending::Whole);
    let url = format!("{}/fleet.tar.gz", web.url);
    node.follow(json!({"archive": {"url": url}, "paths": ["common", "site"]}));
    node.launch().stop();
    web.answer(|_| WebReply::status(503));
    publisher.sh(
        "cd ../state/sources/fleet; rm -r download current/site/b.yaml; sed -i s/1000/9000/ current/site/a.yaml",
    );
    let _daemon = node.start();
    node.refuses("its files on this node are damaged");
    let status = node.sync();
    assert_eq!(status["converged"], false);
    assert!(
        mentions(&status["notices"], "source fleet is damaged"),
        "{status}"
    );
    node.api().edit_value("a", "by hand");
    node.api().await_value("a", "1000");
    node.deletes_nothing();
    assert_eq!(node.api().value("b"), "site");

    node.takes(archive.serve(&web, Ending::Whole));
    node.converge();
}

/// Leaves of a snapshot what the release before 0.2.0 wrote.
fn forget_checksums(node: &Sandbox, publisher: &Publisher) {
    let text = fs::read_to_string(node.state_dir.join("sources/fleet/current/../about")).unwrap();
    let about: Value = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
    let old = json!({
        "revision": about["revision"], "offer": about["offer"], "settings": about["settings"], "fetchedAt": 1, "images": [],
        "mark": {"line": about["mark"]["line"], "version": null, "serial": about["mark"]["serial"], "created": null, "superseded": []},
    });
    fs::write(publisher.home.join("about"), old.to_string()).unwrap();
    publisher.sh(
        r#"cd ../state; rm -rf marks sources/fleet/files sources/fleet/current/../inventory
           (echo "trueup snapshot 1 $(sha256sum < ~/about | cut -c-64)"; cat ~/about) > sources/fleet/current/../about"#,
    );
}

#[test]
#[ignore = "needs git and ssh-keygen"]
fn a_snapshot_that_was_stored_with_no_checksums_is_checked_if_it_can_be_and_else_used() {
    let node = Sandbox::attached();
    let publisher = Publisher::with_repository(&node);
    let verify = json!({"allowedSigners": publisher.ssh_key("key")});
    publisher.signed_commit("key", "map a 1000 > a.yaml");
    node.follow(json!({"git": {"url": publisher.home.join("fleet.git")}, "verify": verify}));
    node.launch().stop();
    forget_checksums(&node, &publisher);
    node.run(&["render"]).succeeds().says("1000");
    publisher.sh("rm -rf fleet.git; sed -i s/1000/9000/ ../state/sources/fleet/current/a.yaml");
    let audit = node.audit().starting_now();
    let daemon = node.launch();
    assert_eq!(audit.writes(), []);
    eventually("it is verified with no server", || {
        node.status()["sources"][0]["verified"] == true
    });

    publisher.sh("trueup bundle create --dir work --serial 5 --sign-key key site.tar");
    node.follow(json!({"bundle": {"path": publisher.home.join("site.tar")}, "verify": verify}));
    node.takes("5");
    daemon.stop();
    forget_checksums(&node, &publisher);
    publisher.sh("mv site.tar away.tar");
    node.api().delete("ConfigMap/a");
    let _daemon = node.launch();
    assert_eq!(node.api().value("a"), "1000");
    assert_eq!(node.takes("5")["verified"], false);
    publisher.sh("trueup bundle create --dir work --serial 4 --sign-key key site.tar");
    node.refuses("its serial 4 is older than 5");
    publisher.sh("mv away.tar site.tar");
    assert_eq!(node.takes("5")["verified"], true);
}

#[test]
#[ignore = "needs git"]
fn a_pointer_to_git_lfs_fails_the_stack_that_reads_it_and_no_other() {
    let node = Sandbox::attached();
    let publisher = Publisher::with_repository(&node);
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 20480\n",
        "ab".repeat(32)
    );
    fs::write(publisher.home.join("pointer"), pointer).unwrap();
    publisher.commit(
        "mkdir -p app chart/templates; printf real > app/value; cp ../pointer app/unused.bin
         echo 'configMapGenerator: [{name: model, namespace: '$NS', files: [value], options: {disableNameSuffixHash: true}}]' > app/kustomization.yaml
         echo '{apiVersion: v2, name: c, version: 1.0.0}' > chart/Chart.yaml
         map chart 1 > chart/templates/a.yaml; cp ../pointer chart/logo.png",
    );
    node.follow(json!({"git": {"url": publisher.home.join("fleet.git")}}));
    let _daemon = node.launch();

    publisher.commit(
        "cp ../pointer app/value; cp ../pointer crds.yaml
         map chart '{{ .Files.Get `logo.png` | b64enc }}' > chart/templates/a.yaml",
    );
    node.fetch();
    for (stack, file) in [
        ("app", "value"),
        ("crds", "crds.yaml"),
        ("chart", "logo.png"),
    ] {
        let problem = node.problem(stack, "a pointer to a file in Git LFS");
        assert!(problem.to_string().contains(file), "{problem}");
    }
    assert_eq!(
        ["model", "chart"].map(|name| node.api().value(name)),
        ["real", "1"]
    );
}
