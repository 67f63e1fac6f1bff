//! What checking a source's snapshot adds to a restart.
//!
//! The same folder is read in turns as a source, and as a plain directory, which nothing checks. Beside the directory
//! the daemon follows a signed source of one empty commit, so that both restarts have a first poll in them.

use std::time::Duration;

use serde_json::json;

use crate::contenders::{Cluster, Running};
use crate::report::{Report, Unit};
use crate::support::upstream::Publisher;
use crate::workload::{Layout, Workload};

const PAIRS: usize = 7;

pub fn run(report: &Report, size: usize, layout: Layout) {
    let cluster = Cluster::start();
    let workload = Workload::config_maps(cluster.sandbox(), size, layout);
    let node = &workload.sandbox;
    let publisher = Publisher::with_repository(node);
    let signers = publisher.ssh_key("key");
    let empty = publisher.home.join("empty.git");
    publisher.signed_commit("key", "echo nothing >README.md");
    publisher.sh("git clone -q --bare fleet.git empty.git");
    publisher.signed_commit("key", "git config gc.auto 0; cp -r ../../manifests/. .");
    let git = json!({"url": publisher.home.join("fleet.git")});
    let restart = || {
        let (running, time) = Running::converged(node);
        let source = node.status()["sources"][0].clone();
        running.daemon.stop();
        (time, source)
    };
    let as_source = || {
        node.configure(json!({"directories": []}));
        node.follow(json!({"git": git, "verify": {"allowedSigners": signers}}));
        let (time, source) = restart();
        assert_eq!(source["verified"], true);
        time
    };
    let as_directory = || {
        let snapshot = node.state_dir.join("sources/fleet/current");
        let verify = json!({"allowedSigners": signers});
        let other = json!({"name": "other", "git": {"url": empty}, "verify": verify});
        node.configure(json!({"directories": [snapshot], "sources": [other]}));
        restart().0
    };
    as_source();
    as_directory();
    workload.verify();

    let case = report.case(layout.describe()).sized(size);
    let audit = node.audit().starting_now();
    for pair in 0..PAIRS {
        let (checked, unchecked): (Duration, Duration) = if pair % 2 == 0 {
            (as_source(), as_directory())
        } else {
            let unchecked = as_directory();
            (as_source(), unchecked)
        };
        case.time("restart from a snapshot", "trueup", checked);
        case.time("restart from a snapshot", "unchecked", unchecked);
        let added = (checked.div_duration_f64(unchecked) - 1.0) * 100.0;
        case.add(
            "what checking a snapshot adds",
            "trueup",
            Unit::Percent,
            added,
        );
    }
    assert_eq!(audit.writes(), []);
    workload.verify();
}
