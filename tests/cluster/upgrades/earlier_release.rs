//! A running node of an earlier release gets this build, by the steps in `CHANGELOG.md`.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::json;

use crate::support::program_sets::ProgramSet;
use crate::support::{Neighbour, Signal, TestHost, eventually, programs};
use crate::whole_box::client::Client;
use crate::whole_box::shop::{self, Release};

#[test]
#[ignore = "needs an earlier release's build"]
fn a_running_node_of_an_earlier_release_keeps_its_pods_and_data() {
    let earlier = env::var_os("TRUEUP_TEST_EARLIER").map(PathBuf::from);
    let earlier = earlier.expect("TRUEUP_TEST_EARLIER names an earlier release's binary");
    let host = TestHost::boot();
    let node = &host.sandbox;
    let packaged = ProgramSet::new(node, "bin")
        .with_file("trueup", &earlier)
        .with_file("etcd", &programs::etcd_3_4().join("etcd"));
    let image = node.root.join("images/shop.tar");
    fs::create_dir(image.parent().unwrap()).unwrap();
    shop::write_image(&image, 0, 1);
    node.configure(json!({"node": {"imageDirs": [image.parent()]}}));
    node.declare("page.yaml", shop::page(Release::default()));
    node.declare("db.yaml", shop::database());
    host.start();
    host.sh("trueup status --wait 180s --healthy").succeeds();
    let client = Client::start(Neighbour::of(&host).into());
    let starts = eventually("the shop answers", || client.starts());
    eventually("the shop has sold", || !client.acknowledged().is_empty());
    let (_, lost_at_opening) = client.requests();

    host.sh("trueup backup before.tar.gz").succeeds();
    packaged
        .with_file("trueup", programs::trueup())
        .with_file("etcd", &programs::path("etcd"));
    host.end("trueup node", Signal::TERM);
    host.end("trueup run", Signal::TERM);
    host.start_daemon();
    host.start_node();
    node.run(&["status", "--wait", "10m", "--running"])
        .succeeds();

    host.await_health();
    assert_eq!(
        client.starts().unwrap(),
        starts,
        "a container was restarted"
    );
    assert!(client.acknowledged().is_subset(&client.read().unwrap()));
    let (sent, lost) = client.requests();
    eprintln!("{} of {sent} requests were lost", lost - lost_at_opening);

    // The new node can also start a pod, on the volume that the earlier one made.
    let sold = client.acknowledged();
    node.kubectl(&["delete", "pods", "--all", "--namespace", &node.namespace])
        .succeeds();
    eventually("the shop answers from new pods", || {
        client
            .starts()
            .is_ok_and(|new| new[0] != starts[0] && new[1] != starts[1])
    });
    assert!(sold.is_subset(&client.read().unwrap()));
}
