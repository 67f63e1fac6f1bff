//! Health with real containers. One host serves every part, since it takes long to start.

use serde_json::{Value, json};

use super::{await_page, pod_spec, service, web_server, workload};
use crate::support::objects::{CONTAINER, Manifest, claim, object};
use crate::support::{BUSYBOX, TestHost, each, eventually, mentions};

const POD_SPEC: &str = "/spec/template/spec";
const SHOP: &str = "http://127.0.0.1:30081";
const DATABASE: &str = "http://127.0.0.1:30082";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn healthy_means_that_the_containers_run() {
    let mut host = TestHost::boot();
    let sandbox = &host.sandbox;
    sandbox.write("shop/trueup.yaml", "rollback: true\nhealthTimeout: 1h\n");
    sandbox.declare("shop/web.yaml", shop(web_server("good")));
    // The claim binds only for the pod of a stack that waits for it.
    sandbox.declare("volume.yaml", [claim("data")]);
    sandbox.write(
        "db/trueup.yaml",
        "dependsOn: [volume]\nrollback: true\nhealthTimeout: 15s\nawaitImages: false\n",
    );
    sandbox.declare("db/db.yaml", database(BUSYBOX));
    host.start();
    host.await_health();
    let stored = eventually("the database serves", || host.curl(DATABASE));

    the_boot_gate_opens_only_once_the_containers_run_again(&mut host);
    await_page(&host, DATABASE, &stored);

    a_slow_crash_and_a_broken_stateful_set_are_rolled_back(&host);
    await_page(&host, SHOP, "good");
    await_page(&host, DATABASE, &stored);

    the_status_gives_each_pod_s_reason(&host);
}

fn node_port(name: &str, port: u16) -> Value {
    service(name, name, "NodePort", 80).with("/spec/ports/0/nodePort", port)
}

fn shop(pod: Value) -> [Value; 2] {
    [workload("Deployment", "web", pod), node_port("web", 30081)]
}

/// Serves what it wrote to its volume at its very first start.
fn database(image: &str) -> [Value; 2] {
    let script = "cd /data; [ -s index.html ] || cat /proc/sys/kernel/random/uuid >index.html; exec httpd -f -p 8080";
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let set = workload("StatefulSet", "db", pod_spec(script))
        .with(&format!("{CONTAINER}/image"), image)
        .with(&format!("{POD_SPEC}/volumes"), json!([volume]))
        .with(
            &format!("{CONTAINER}/volumeMounts"),
            json!([{"name": "data", "mountPath": "/data"}]),
        );
    [set, node_port("db", 30082)]
}

fn the_boot_gate_opens_only_once_the_containers_run_again(host: &mut TestHost) {
    host.reboot();
    host.start_daemon();
    host.sandbox.converge();
    let left_in_etcd = host
        .sandbox
        .api()
        .field("Deployment/web", "/status/readyReplicas");
    assert_eq!(left_in_etcd, 1);
    host.sandbox
        .run(&["status", "--wait", "2s", "--healthy"])
        .exits(1)
        .says("since this machine started");

    host.start_node();
    host.await_health();
    let servers = host.sh("grep -al '^http[d].-f' /proc/[0-9]*/cmdline || true");
    assert!(servers.stdout.lines().count() >= 2, "{servers:?}");
}

fn a_slow_crash_and_a_broken_stateful_set_are_rolled_back(host: &TestHost) {
    let sandbox = &host.sandbox;
    sandbox.declare("shop/web.yaml", shop(pod_spec("sleep 5; exit 1")));
    sandbox.declare("db/db.yaml", database("localhost/absent:2"));
    for (stack, parts) in [
        ("shop", &["crashed", BUSYBOX, "exit code 1", "restart"][..]),
        ("db", &["db-0", "localhost/absent:2"]),
    ] {
        let story = &sandbox.stack_in_state(stack, "rolledBack")["note"];
        assert!(parts.iter().all(|part| mentions(story, part)), "{story}");
    }
}

fn the_status_gives_each_pod_s_reason(host: &TestHost) {
    let running = |name, script| workload("Deployment", name, pod_spec(script));
    let idle = |name| running(name, "sleep 3600");
    let in_container = |key: &str| format!("{CONTAINER}/{key}");
    let probe = json!({"httpGet": {"port": 80}, "periodSeconds": 1});
    let faults = [
        (
            idle("image").with(&in_container("image"), "localhost/absent:1"),
            &["ImagePull", "localhost/absent:1"][..],
        ),
        (running("crash", "exit 3"), &["exit code 3", "restart"]),
        (
            running("memory", "sleep 1; exec tail /dev/zero")
                .with(&in_container("resources/limits/memory"), "24Mi"),
            &["exit code 137"],
        ),
        (
            idle("probe").with(&in_container("readinessProbe"), probe),
            &["Readiness probe failed"],
        ),
        (
            idle("variable").with(
                &in_container("envFrom"),
                json!([{"secretRef": {"name": "no-env"}}]),
            ),
            &["CreateContainerConfigError", "no-env"],
        ),
        (
            idle("mount")
                .with(
                    &format!("{POD_SPEC}/volumes"),
                    json!([{"name": "key", "secret": {"secretName": "no-file"}}]),
                )
                .with(
                    &in_container("volumeMounts"),
                    json!([{"name": "key", "mountPath": "/key"}]),
                ),
            &["no-file", "not found"],
        ),
        (
            idle("greedy").with(&in_container("resources/requests/cpu"), 999),
            &["Unschedulable", "Insufficient cpu"],
        ),
        (
            object("batch/v1", "Job", "task")
                .with(POD_SPEC, pod_spec("exit 4").with("/restartPolicy", "Never"))
                .with("/spec/backoffLimit", 0),
            &["exit code 4", BUSYBOX, "backoff limit"],
        ),
    ];
    host.sandbox
        .write("faults/trueup.yaml", "awaitImages: false\n");
    host.sandbox.declare(
        "faults/all.yaml",
        faults.iter().map(|(object, _)| object.clone()),
    );
    for (object, parts) in faults {
        let name = format!("/{}", object["metadata"]["name"].as_str().unwrap());
        eventually(&format!("the status says {parts:?} of {name}"), || {
            let stack = host.sandbox.stack("faults");
            let mut problems = each(&stack["unhealthy"]).chain(each(&stack["errors"]));
            let is_it = |problem: &Value| {
                problem["object"]
                    .as_str()
                    .is_some_and(|id| id.ends_with(&name))
                    && parts.iter().all(|part| mentions(&problem["message"], part))
            };
            problems.any(is_it).then_some(()).ok_or(stack.to_string())
        });
    }
}
