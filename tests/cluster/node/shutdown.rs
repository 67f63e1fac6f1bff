//! Pods stop in their own way and time, at a shutdown and at a reset.

use std::fs;

use serde_json::{Value, json};

use super::{await_notice, declare, pod_spec, workload};
use crate::support::images::{Layer, write_archive_with};
use crate::support::{MOMENT, Signal, TestHost, eventually, throughout};

/// A folder of the host, in which each pod has a diary.
const DIARIES: &str = "/var/lib/diaries";
const IMAGE: &str = "localhost/quits:1";
/// Longer than the ten seconds that a container gets whose own period is unknown.
const SLOW: &str = "trap 'sleep 12; nslookup kubernetes.default.svc.cluster.local && note has DNS; note saved; exit' TERM";
const SERVER: &str = r"mkdir /tmp/cgi-bin; printf '#!/bin/sh\necho hook $HTTP_X_WHY >>/diaries/called; echo' >/tmp/cgi-bin/bye
chmod +x /tmp/cgi-bin/bye; httpd -p 8080 -h /tmp; trap 'note term; exit' TERM";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn pods_get_their_hook_their_signal_and_their_grace_period() {
    let host = TestHost::boot();
    host.sh(&format!("mkdir -p {DIARIES} /etc/trueup/images"))
        .succeeds();
    let archive = host.path("/etc/trueup/images/quits.tar");
    write_archive_with(
        &archive,
        IMAGE,
        &[Layer::shell()],
        json!({"StopSignal": "SIGQUIT"}),
    );
    let exec = json!({"exec": {"command": ["sh", "-c", "echo hook >>/diaries/hooked"]}});
    let get = json!({"httpGet": {"port": "web", "path": "/cgi-bin/bye", "httpHeaders": [{"name": "X-Why", "value": "bye"}]}});
    let pods = [
        diarist("slow", 60, SLOW, json!({})),
        diarist(
            "hooked",
            60,
            "trap 'note term; exit' TERM",
            json!({"lifecycle": {"preStop": exec}}),
        ),
        diarist(
            "called",
            60,
            SERVER,
            json!({"lifecycle": {"preStop": get}, "ports": [{"name": "web", "containerPort": 8080}]}),
        ),
        diarist(
            "quits",
            60,
            "trap 'note quit; exit' QUIT; trap 'note term; exit' TERM",
            json!({"image": IMAGE}),
        ),
        diarist(
            "stubborn",
            3,
            "trap 'note term; sleep 8; note overdue' TERM",
            json!({}),
        ),
    ];
    declare(&host, "pods", &pods);
    host.start();
    let diaries = || ["slow", "hooked", "called", "quits", "stubborn"].map(|pod| diary(&host, pod));
    let await_starts = || {
        eventually("all have started", || {
            Some(diaries()).filter(|all| all == &["started"; 5])
        })
    };
    let expected = [
        "started, has DNS, saved",
        "started, hook, term",
        "started, hook bye, term",
        "started, quit",
        "started, term",
    ];

    await_starts();
    host.end("trueup node", Signal::TERM);
    host.sh("trueup node reset")
        .succeeds()
        .says("Containers ended: 5");
    assert_eq!(diaries()[0], "started, saved");
    assert_eq!(diaries()[1..], expected[1..]);
    host.sh("grep -l '^containerd' /proc/[0-9]*/comm").exits(1);

    host.start_node();
    await_starts();
    host.sh("trueup node stop-pods")
        .succeeds()
        .says("Containers ended: 5");
    await_notice(&host, "the pods were stopped for a shutdown");
    throughout(MOMENT, "no pod starts again", || diaries() == expected);

    // The shutdown was called off.
    host.end("trueup node", Signal::TERM);
    host.start_node();
    await_starts();
}

/// It begins its diary anew at each start, once `setup` has set its traps.
fn diarist(name: &str, grace: u32, setup: &str, container: Value) -> Value {
    let mut pod = pod_spec(&format!(
        "note() {{ echo \"$*\" >>/diaries/{name}; }}\n{setup}\necho started >/diaries/{name}; while :; do sleep 1 & wait; done"
    ));
    pod["terminationGracePeriodSeconds"] = grace.into();
    pod["volumes"] = json!([{"name": "diaries", "hostPath": {"path": DIARIES}}]);
    let main = &mut pod["containers"][0];
    main["command"][0] = "/bin/sh".into();
    main["volumeMounts"] = json!([{"name": "diaries", "mountPath": "/diaries"}]);
    main.as_object_mut()
        .unwrap()
        .extend(container.as_object().unwrap().clone());
    workload("Deployment", name, pod)
}

fn diary(host: &TestHost, pod: &str) -> String {
    let text = fs::read_to_string(host.path(&format!("{DIARIES}/{pod}"))).unwrap_or_default();
    text.trim_end().replace('\n', ", ")
}
