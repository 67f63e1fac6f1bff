//! The way back from a Kubernetes upgrade that has already opened the data, beside a plain restart.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::Report;
use crate::support::objects::{CONTAINER, Manifest, deployment};
use crate::support::program_sets::{KUBERNETES, OLDER, PINNED, ProgramSet, SERVERS, flags};
use crate::support::upstream::Publisher;
use crate::support::{BUSYBOX, Signal, TestHost, eventually, eventually_within};

const PATIENCE: Duration = Duration::from_secs(600);

pub fn run(report: &Report) {
    let host = TestHost::boot();
    host.name_daemon_user();
    let (node, case) = (&host.sandbox, report.case("a node with one pod"));
    ProgramSet::new(node, "bin").with_kubernetes(OLDER, &KUBERNETES);
    let publisher = Publisher::new(node);
    let (signers, stick) = (publisher.ssh_key("key"), publisher.home.join("site.tar"));
    node.follow(
        json!({"bundle": {"path": stick}, "verify": {"allowedSigners": signers}, "upgrades": true}),
    );
    let ship = |serial: u32, sets: &[&ProgramSet]| {
        let create =
            format!("trueup bundle create --dir files --serial {serial} --sign-key key site.tar");
        publisher.sh(&format!(
            "mkdir -p files; map site 1 >files/site.yaml; {create}{}; chmod a+r site.tar",
            flags(sets)
        ));
    };
    ship(1, &[]);
    let pod =
        deployment("idle", BUSYBOX).with(&format!("{CONTAINER}/command"), json!(["sleep", "3600"]));
    node.declare("idle.yaml", [pod]);
    host.start();
    host.await_health();

    // Until every service of both processes is ready, since `running` excuses a short restart.
    let until_back = |since: usize| {
        eventually("the kubelet has started again", || {
            node.log()[since..].contains("starting the node")
        });
        eventually_within(PATIENCE, "the box runs", || {
            let status = node.run(&["status", "--running", "-o", "json"]);
            status.code == 0
                && crate::support::each(&status.json()["services"]).all(|it| it["state"] == "ready")
        });
    };
    let (start, since) = (Instant::now(), node.log().len());
    host.end("trueup node", Signal::TERM);
    host.end("trueup run", Signal::TERM);
    host.start_daemon();
    host.start_node();
    until_back(since);
    let restart = start.elapsed();

    let fault = "case \"$*\" in */rehearsal/* | *--emulated-version*) ;; *) exit 1 ;; esac";
    let next = ProgramSet::new(node, "next").with_kubernetes(PINNED, &KUBERNETES);
    ship(
        2,
        &[&next
            .wrapping(&KUBERNETES, ":")
            .wrapping(&SERVERS[..1], fault)],
    );
    node.run(&["sync", "--fetch"]);
    let since = eventually_within(PATIENCE, "the upgrade fails", || {
        node.log().find("the box goes back")
    });
    let start = Instant::now();
    until_back(since);
    case.time("going back", "trueup", start.elapsed());
    case.time("going back", "a plain restart", restart);
    assert!(node.state_dir.join("etcd.newer-1").exists());
    assert_eq!(node.status()["versions"]["kube-apiserver"], OLDER);
}
