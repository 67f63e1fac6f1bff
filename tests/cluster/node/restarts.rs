//! What pods and their data outlive: the end of any process, a reboot, a reset, new credentials and an upgrade.

mod credentials;
mod released;

use super::processes::{await_every_process, containers, kill};
use super::{await_notice, await_page, database, declare, in_pod, service, web_server, workload};
use crate::support::{Signal, TestHost, eventually, setting};

const DATABASE: &str = "http://10.213.0.1:5432";
/// All that a node may change on its host, less its own folders.
const TRACES: &str = "ip -brief link | cut -d ' ' -f 1; ip route; cut -d ' ' -f 2 /proc/self/mounts
                      (iptables-save; ip6tables-save) | grep -e '^-A' -e '^:[^ ]* -' || true
                      find /sys/fs/cgroup -name 'kubepods*'; cat /proc/sys/net/ipv4/conf/all/route_localnet";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn pods_outlive_each_process_and_their_data_a_reboot_and_a_reset() {
    let mut host = TestHost::boot();
    let mut web = web_server("hello");
    web["containers"][0]["ports"] = serde_json::json!([{"containerPort": 8080, "hostPort": 8081}]);
    declare(
        &host,
        "web",
        &[
            workload("Deployment", "web", web),
            service("web", "web", "ClusterIP", 80),
        ],
    );
    declare(
        &host,
        "db",
        &[database(), service("db", "db", "LoadBalancer", 5432)],
    );
    host.start();
    host.await_health();
    await_page(&host, DATABASE, "started");

    each_process_comes_back_and_no_container_restarts(&host);

    // A power cut can empty a file that was just saved. Both processes then go on with their copy.
    std::fs::write(&host.sandbox.config_file, "").unwrap();
    host.reboot();
    host.sh("iptables --new-chain THEIRS; iptables --append INPUT --jump THEIRS")
        .succeeds();
    let untouched = host.sh(TRACES).succeeds().stdout;
    host.start();
    await_database_after_reboot(&host);
    await_page(&host, DATABASE, "started\nstarted");
    await_page(&host, "http://10.213.0.1:8081", "hello");

    assert!(
        host.sandbox
            .log()
            .contains("the node runs with its earlier config")
    );
    host.sandbox.configure(serde_json::json!({}));

    a_reset_leaves_nothing_but_the_volumes(&host, &untouched);
}

/// Waits for the database's new container. Until the kubelet has reported the new container, the Service answers by the
/// old status, and is about to stop.
fn await_database_after_reboot(host: &TestHost) {
    let api = host.sandbox.api();
    eventually("the apiserver is ready", || api.is_ready());
    eventually("the restarted container is ready", || {
        let container = &api.object("Pod/db-0")["status"]["containerStatuses"][0];
        container["restartCount"] != 0 && container["ready"] == true
    });
    eventually("its endpoint is ready", || {
        api.list("EndpointSlice").iter().any(|slice| {
            let endpoint = &slice["endpoints"][0];
            endpoint["targetRef"]["name"] == "db-0" && endpoint["conditions"]["ready"] == true
        })
    });
}

fn each_process_comes_back_and_no_container_restarts(host: &TestHost) {
    let before = containers(host);
    assert_eq!(before.len(), 4, "two pods, each with its pause container");
    let seed = setting("TRUEUP_TEST_SEED", 1);
    let mut order = TestHost::PROCESSES;
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    for process in order {
        let step = format!("{process} was killed, with the seed {seed}");
        kill(host, process);
        await_every_process(host, &step);
        // This takes the apiserver, the kubelet, containerd, DNS and the Service's rules.
        assert_eq!(in_pod(host, "db-0", "wget -qO- web"), "hello", "{step}");
        assert_eq!(containers(host), before, "{step}");
    }
    // A new pod takes the controllers and the scheduler as well.
    declare(
        host,
        "late",
        &[workload("Deployment", "late", web_server("late"))],
    );
    host.await_health();
    assert!(containers(host).is_superset(&before));
    await_page(host, DATABASE, "started");
}

fn a_reset_leaves_nothing_but_the_volumes(host: &TestHost, untouched: &str) {
    host.sh("trueup node reset")
        .exits(1)
        .says("the node is running");
    host.sh("trueup node run")
        .exits(1)
        .says("the node is running");
    host.end("trueup node", Signal::TERM);
    await_page(host, DATABASE, "started\nstarted");
    await_notice(host, "systemctl enable --now trueup-node");

    host.sh("trueup node reset").succeeds();
    assert_eq!(host.sh(TRACES).stdout, untouched);
    host.sh("grep -l -e '^httpd' -e '^pause' -e '^containerd' /proc/[0-9]*/comm")
        .exits(1);
    host.start_node();
    await_page(host, DATABASE, "started\nstarted\nstarted");

    host.end("trueup node", Signal::TERM);
    host.sh("trueup node reset --volumes; ! grep -r started /var/lib/trueup-node/volumes")
        .succeeds();
    host.start_node();
    await_page(host, DATABASE, "started");
}
