//! Snapshots and charts are copies: one that the disk has damaged is never applied, and is written again.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

use super::archives::Archive;
use super::charts::publish_chart;
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Web, WebReply};
use crate::support::{Sandbox, eventually, mentions, setting};

/// The folders of the state directory that hold them.
const STORED: &str = "sources marks charts";

#[derive(Clone, Copy, Debug)]
enum Damage {
    Flip,
    Cut,
    Remove,
}

impl Damage {
    fn done_to(self, bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
        let mut bytes = bytes.to_vec();
        match self {
            Self::Flip => {
                // A higher version in a header stops the daemon, as a newer release's file must.
                let header = bytes.iter().position(|byte| *byte == b'\n');
                let header = header.filter(|_| bytes.starts_with(b"trueup "));
                let at = rng.usize(header.map_or(0, |end| end - 64)..bytes.len());
                bytes[at] ^= 1 << rng.u8(..7);
            }
            Self::Cut => bytes.truncate(rng.usize(1..bytes.len())),
            Self::Remove => return None,
        }
        Some(bytes)
    }

    /// Damages a file. For a link, it is done to the target's name.
    fn hit(self, path: &Path, rng: &mut Rng) {
        let target = fs::read_link(path).map(|it| it.to_string_lossy().into_owned());
        let bytes = target.as_ref().map(|it| it.as_bytes().to_vec());
        let bytes = bytes.unwrap_or_else(|_| fs::read(path).unwrap());
        match (self.done_to(&bytes, rng), target) {
            (None, _) => fs::remove_file(path).unwrap(),
            (Some(bytes), Ok(_)) => {
                fs::remove_file(path).unwrap();
                symlink(String::from_utf8_lossy(&bytes).replace('\0', "_"), path).unwrap();
            }
            (Some(bytes), Err(_)) => {
                fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
                fs::write(path, bytes).unwrap();
            }
        }
    }
}

/// The sum of each file that the source has now, by way of its links.
fn sums_in(publisher: &Publisher, folder: &str) -> String {
    publisher.sh(&format!(
        "cd {folder}; find -L . -name .git -prune -o -type f -exec sha256sum {{}} + | sort"
    ))
}

/// `TRUEUP_TEST_SEED` picks other bits, lengths and moments.
#[test]
#[ignore = "slow"]
fn no_flipped_cut_or_removed_file_of_a_source_or_a_chart_changes_the_cluster() {
    let seed = setting("TRUEUP_TEST_SEED", 1);
    let rng = &mut Rng::with_seed(seed);
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::with_repository(&node), Web::http());
    let (repository, digest) = publish_chart(&publisher, &web);
    let helm = format!(r#"repository: "{repository}", chart: web, version: 1.0.0"#);
    node.write("unpinned/trueup.yaml", format!("helm: {{{helm}}}"));
    // The source lies above these, which must not take over.
    node.write("covered.yaml", node.config_map("covered", "lower"));
    node.write("lower.yaml", node.config_map("second", "lower"));
    let signers = publisher.ssh_key("key");
    publisher.signed_commit("key", &format!(
        r#"mkdir -p common/till common/pinned site/built _base
           echo 'PRICE: "1000"' > site/_vars.yaml; echo 'substitute: true' > common/till/trueup.yaml
           (map price '${{PRICE:=0}}'; map second 1) > common/till/maps.yaml
           map replaced common > common/replaced.yaml; map replaced site > site/replaced.yaml
           map covered 1 > site/covered.yaml; map base 1 > _base/a.yaml; ln -s ../../_base/a.yaml site/built/a.yaml
           echo '{{resources: [a.yaml], nameSuffix: -built}}' > site/built/kustomization.yaml
           echo 'helm: {{{helm}, digest: "{digest}"}}' > common/pinned/trueup.yaml"#
    ));
    let git = json!({"url": publisher.home.join("fleet.git")});
    node.follow(
        json!({"git": git, "paths": ["common", "site"], "verify": {"allowedSigners": signers}}),
    );
    node.configure(json!({"directories": [node.manifests, "source:fleet"]}));
    node.launch().stop();
    let values = || {
        let names = [
            "price",
            "second",
            "replaced",
            "covered",
            "base-built",
            "pinned",
            "unpinned",
        ];
        json!(names.map(|name| node.api().value(name)))
    };
    let declared = json!(["1000", "1", "site", "1", "1", "1.0.0", "1.0.0"]);
    assert_eq!(values(), declared);

    let stored = publisher.sh(&format!(
        "cd ../state; mkdir -p marks; tar cf ../whole.tar {STORED}; find {STORED} ! -type d ! -empty | sort"
    ));
    let stored: Vec<PathBuf> = stored.lines().map(Into::into).collect();
    assert!(stored.len() > 25, "{stored:?}");
    let committed = sums_in(&publisher, "work");
    // It has the same files, which the box must now take from its own repository.
    let next = publisher.signed_commit("key", "");
    web.answer(|_| WebReply::status(503));
    publisher.sh("mv fleet.git away.git");
    let audit = node.audit().starting_now();
    for file in stored {
        // Nothing else may need a server.
        let needs_server = file.starts_with("sources/fleet/git");
        let link = if needs_server { "away.git" } else { "nowhere" };
        for damage in [Damage::Flip, Damage::Cut, Damage::Remove] {
            let is_running = !needs_server && rng.bool();
            eprintln!("seed {seed}: {damage:?} {file:?}, running: {is_running}");
            publisher.sh(&format!(
                "ln -sfn {link} fleet.git; cd ../state; rm -rf {STORED}; tar xf ../whole.tar"
            ));
            let running = is_running.then(|| node.launch());
            damage.hit(&node.state_dir.join(&file), rng);
            let daemon = running.unwrap_or_else(|| node.start());
            if needs_server {
                node.takes(&next);
            }
            assert_eq!(node.converge()["sources"][0]["verified"], true);
            assert_eq!(audit.writes(), []);
            // No stack reads the file that is replaced.
            if file.ends_with("common/replaced.yaml") {
                node.fetch();
            }
            assert_eq!(
                sums_in(&publisher, "../state/sources/fleet/current"),
                committed
            );
            daemon.stop();
        }
    }
    assert_eq!(values(), declared);
}

#[test]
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

/// Turns a snapshot into format 1 with no checksums of its files.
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
