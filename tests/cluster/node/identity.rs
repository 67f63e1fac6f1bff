//! The node stays the same node, and comes back by itself, whatever changes around it.

use std::fs;

use serde_json::json;

use super::{await_notice, await_page, declare, in_pod, service, web_server, workload};
use crate::control_plane_faults::Damage;
use crate::support::{Signal, TestHost, eventually};

/// Declares a page of this name, and waits until a pod gets it through DNS and the Service's rules.
#[track_caller]
fn a_new_page_answers(host: &TestHost, name: &str) {
    let objects = [
        workload("Deployment", name, web_server(name)),
        service(name, name, "ClusterIP", 80),
    ];
    declare(host, name, &objects);
    let script = format!("wget -qO- {name}");
    assert_eq!(in_pod(host, &format!("deploy/{name}"), &script), name);
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_running_node_follows_an_etcd_that_was_swapped_restored_or_lost() {
    let host = TestHost::boot();
    host.start();
    let restarts = || {
        host.sandbox
            .log()
            .matches("restarting the node's programs")
            .count()
    };
    let while_stopped = |script: &str| {
        host.end("trueup run", Signal::TERM);
        host.sh(script).succeeds();
        host.start_daemon();
        eventually("the apiserver is ready", || host.sandbox.api().is_ready());
    };
    while_stopped("cp -a state/etcd older; trueup backup backup.tar.gz");
    a_new_page_answers(&host, "first");
    assert_eq!(restarts(), 0, "etcd went on from where it was");

    for (name, script) in [
        ("overwritten", "cp -a older/. state/etcd"),
        ("restored", "trueup restore backup.tar.gz"),
        ("lost", "rm -r state/etcd state/etcd.snapshot"),
    ] {
        let before = restarts();
        while_stopped(script);
        a_new_page_answers(&host, name);
        assert_eq!(restarts(), before + 1, "{name}");
    }
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_box_boots_under_another_host_name_with_a_typo_and_an_obstacle() {
    const PAGE: &str = "http://10.213.0.1:8080";
    let mut host = TestHost::boot();
    let page = [
        workload("Deployment", "web", web_server("${NODE_NAME}")),
        service("web", "web", "LoadBalancer", 8080),
    ];
    host.sandbox.write("web/trueup.yaml", "substitute: true");
    declare(&host, "web/web", &page);
    host.start();
    await_page(&host, PAGE, "node1");

    host.sandbox
        .configure(json!({"report": {"intervall": "5m"}}));
    host.reboot();
    for name in ["node-name", "pki/node-kubelet.crt"] {
        Damage::Zeroed.strike(&host.sandbox.state_dir.join(name));
    }
    fs::remove_dir_all(host.sandbox.state_dir.join("etcd/member")).unwrap();
    // No Node can have this name.
    host.sh("busybox hostname From_DHCP; busybox httpd -p 10250")
        .succeeds();
    host.start_node();
    host.start_daemon();
    let gate = host.sandbox.run(&["status", "--wait", "5s"]);
    gate.exits(1).says("report.intervall");
    await_notice(&host, "TCP port 10250");

    host.kill("busybox httpd");
    await_page(&host, PAGE, "node1");
    let nodes = host.sandbox.kubectl(&["get", "nodes", "-o", "name"]);
    assert_eq!(nodes.stdout, "node/node1\n");
}
