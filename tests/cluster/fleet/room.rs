//! Fetches on a small disk: what does not fit or is refused costs no room, and the next revision lands.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::archives::Archive;
use super::charts::{serve_charts, use_chart};
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Relay, Web, WebReply};
use crate::support::{Output, Sandbox, eventually};

/// What trueup leaves for etcd, in MiB.
const RESERVE: u64 = 96;

/// The state directory, in memory.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn with_room(node: &Sandbox, mebibytes: u64) -> Self {
        fs::create_dir_all(&node.state_dir).unwrap();
        let options = format!("size={}m,mode=700", RESERVE + mebibytes);
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &options, "tmpfs"]);
        Output::of(mount.arg(&node.state_dir)).succeeds();
        Self(node.state_dir.clone())
    }

    /// The space in use, in whole MiB.
    fn used(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.0).unwrap();
        ((disk.f_blocks - disk.f_bfree) * disk.f_frsize) >> 20
    }

    #[track_caller]
    fn is_emptied(&self) {
        eventually("nothing is left of it", || self.used() == 0);
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// Waits for several more polls, and asserts that they download next to nothing.
#[track_caller]
fn is_not_downloaded_again(web: &Web, relay: &Relay) {
    let await_requests = || {
        web.forget_requests();
        eventually("it polls", || web.requests().len() >= 3);
    };
    await_requests();
    let before = relay.bytes();
    await_requests();
    assert!(relay.bytes() - before < 100_000);
}

fn release(publisher: &Publisher, name: &str, filler: &str, mebibytes: u64) -> Archive {
    let files = format!(
        "map {name} {mebibytes} > {name}.yaml; head -c {mebibytes}M /dev/{filler} > filler"
    );
    Archive::of(publisher, &files)
}

#[test]
#[ignore = "needs root"]
fn an_archive_that_does_not_fit_or_is_refused_leaves_nothing_behind() {
    let (node, web) = (Sandbox::attached(), Web::http());
    let (publisher, relay) = (Publisher::new(&node), Relay::to(web.port));
    let disk = SmallDisk::with_room(&node, 16);
    let url = format!("http://127.0.0.1:{}/fleet.tar.gz", relay.port);
    node.follow(json!({"archive": {"url": url}, "interval": "1s"}));
    let first = release(&publisher, "a", "zero", 0);
    first.serve(&web, Ending::Whole);
    let _daemon = node.launch();

    web.answer(|_| WebReply::ok(vec![0; 120 << 20]));
    node.refuses("has no room for it");
    disk.is_emptied();
    release(&publisher, "a", "zero", 20).serve(&web, Ending::Whole);
    node.refuses("has no room for it");
    disk.is_emptied();
    web.answer(|request| WebReply::file(request, &vec![1; 4 << 20]));
    node.refuses("is no .tar.gz");
    disk.is_emptied();
    is_not_downloaded_again(&web, &relay);

    node.takes(release(&publisher, "a", "zero", 1).serve(&web, Ending::Whole));
    assert_eq!(node.api().value("a"), "1");
}

#[test]
#[ignore = "needs root"]
fn the_unused_copies_of_one_source_give_way_to_another() {
    let (node, one, other) = (Sandbox::attached(), Web::http(), Web::http());
    let publisher = Publisher::new(&node);
    let disk = SmallDisk::with_room(&node, 24);
    let source = |name: &str, web: &Web| json!({"name": name, "archive": {"url": web.url}, "interval": "1000h"});
    node.configure(json!({"sources": [source("fleet", &one), source("other", &other)]}));
    release(&publisher, "a", "zero", 0).serve(&one, Ending::Whole);
    release(&publisher, "b", "zero", 15).serve(&other, Ending::Whole);
    let _daemon = node.launch();
    release(&publisher, "b", "urandom", 2).serve(&other, Ending::Whole);
    node.fetch();
    assert_eq!(disk.used(), 15 + 2 + 2);

    let large = release(&publisher, "a", "zero", 18);
    large.serve(&one, Ending::Whole);
    // The other source's copies stay for as long as it is being fetched itself.
    eventually("it lands", || node.fetch()["revision"] == *large.digest);
    assert_eq!(disk.used(), 18 + 2);
    assert_eq!([node.api().value("a"), node.api().value("b")], ["18", "2"]);
    other.forget_requests();
    node.fetch();
    assert_ne!(other.requests()[0].header("if-none-match"), "");
}

#[test]
#[ignore = "needs root and docker-registry"]
fn an_artifact_that_does_not_fit_or_is_refused_leaves_no_layer_behind() {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    let registry = publisher.start_registry(json!({}));
    let disk = SmallDisk::with_room(&node, 10);
    let repository = format!("{}/fleet", registry.address);
    let push = |files: &str| {
        publisher.sh(&format!(
            "rm -rf files; mkdir files; cd files; map a 1 > a.yaml; {files}
             oras push --plain-http {repository}:latest * >&2; oras resolve --plain-http {repository}:latest"
        ))
    };
    node.follow(json!({"oci": {"url": format!("oci://{repository}"), "plainHttp": true}}));
    let _daemon = node.start();
    // The first fits as layers but not twice, and each layer of the second would fit alone.
    for layers in [3, 8] {
        push(&format!(
            "for n in $(seq {layers}); do head -c 3M /dev/urandom > $n; done"
        ));
        node.refuses("has no room for it");
        disk.is_emptied();
    }
    node.takes(&push(":"));
}

#[test]
#[ignore = "needs root"]
fn a_chart_that_no_stack_uses_gives_way_and_one_in_use_does_not() {
    let (node, web) = (Sandbox::attached(), Web::http());
    let publisher = Publisher::new(&node);
    let disk = SmallDisk::with_room(&node, 2);
    publisher.sh(
        r#"mkdir -p web/templates; map '"{{ .Release.Name }}"' '{{ .Chart.Version }}' > web/templates/a.yaml
           pack() { echo "{apiVersion: v2, name: web, version: $1}" > web/Chart.yaml; helm package web -d charts; }
           head -c 1M /dev/urandom > web/filler; pack 1.0.0; pack 2.0.0; pack 3.0.0
           for n in 1 2; do head -c 4M /dev/urandom > web/$n; done; pack 4.0.0; helm repo index charts"#,
    );
    let repository = serve_charts(&publisher, &web);
    let use_chart = |stack, version| use_chart(&node, stack, &repository, version);
    use_chart("stays", "1.0.0");
    let _daemon = node.launch();
    for version in ["2.0.0", "3.0.0"] {
        use_chart("moves", version);
        node.api().await_value("moves", version);
    }
    // Each is there as a download, and as the chart.
    assert_eq!(disk.used(), 6);

    use_chart("large", "4.0.0");
    node.problem("large", "has no room for it");
    assert_eq!(disk.used(), 2);
    web.answer(|_| WebReply::status(503));
    for (stack, version) in [("first", "1.0.0"), ("third", "3.0.0")] {
        use_chart(stack, version);
        node.api().await_value(stack, version);
    }
}

#[test]
#[ignore = "needs root"]
fn a_commit_that_does_not_fit_or_is_refused_costs_no_room_and_can_be_reverted() {
    let (node, web) = (Sandbox::attached(), Web::http());
    let (publisher, relay) = (Publisher::with_repository(&node), Relay::to(web.port));
    let disk = SmallDisk::with_room(&node, 10);
    publisher.serve_git(&web, "");
    publisher.sh("git config --global core.compression 0; git -C fleet.git config uploadpack.allowFilter true");
    let signers = publisher.ssh_key("key");
    let signed = |edit| {
        publisher.commit_with(
            "-c gpg.format=ssh -c user.signingKey=$HOME/key commit -S",
            edit,
        )
    };
    let url = format!("http://127.0.0.1:{}/fleet.git", relay.port);
    node.follow(
        json!({"git": {"url": url}, "verify": {"allowedSigners": signers}, "interval": "1s"}),
    );
    signed("map a 1 > a.yaml");
    let _daemon = node.launch();

    publisher.commit("head -c 4M /dev/urandom > filler");
    node.refuses("is not signed");
    disk.is_emptied();
    is_not_downloaded_again(&web, &relay);
    node.takes(&signed("git reset -q --hard HEAD~; map a 2 > a.yaml"));
    disk.is_emptied();

    signed("head -c 12M /dev/urandom > filler");
    node.refuses("has no room for it");
    disk.is_emptied();
    node.takes(&signed("rm filler; map a 3 > a.yaml"));
    disk.is_emptied();
    node.takes(&signed("map a 4 > a.yaml"));
    assert_eq!(node.api().value("a"), "4");
}
