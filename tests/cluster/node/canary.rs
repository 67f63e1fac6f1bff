//! A bad release stops at the canary. Three daemons run their pods on one real node, each in a namespace of its own.

use std::fs;

use serde_json::{Value, json};

use super::{pod_spec, web_server, workload};
use crate::support::objects::{Manifest, object};
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};
use crate::support::{Sandbox, TestHost, eventually, mentions};

const RINGS: [(&str, &str); 3] = [
    ("berlin", "canary"),
    ("oslo", "stable"),
    ("porto", "stable"),
];
const PASSWORD: &str = "swordfish";
const LAST_LINE: &str = "cannot log in with ***";

/// Commits the pod to the canary's branch, and gives the commit.
fn release(publisher: &Publisher, pod: Value) -> String {
    let secret = object("v1", "Secret", "db").with("/stringData/PASSWORD", PASSWORD);
    let pod = pod.with(
        "/containers/0/envFrom",
        json!([{"secretRef": {"name": "db"}}]),
    );
    let objects = [secret, workload("Deployment", "web", pod)];
    let text = objects.map(|it| format!("---\n{}\n", it.with("/metadata/namespace", "${SPACE}")));
    fs::write(publisher.home.join("work/shop/web.yaml"), text.concat()).unwrap();
    publisher.sh("cd work; git add .; git commit -qm release; git push -q origin main:canary; git rev-parse HEAD")
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_bad_release_stops_at_the_canary_and_the_centre_learns_why() {
    let host = TestHost::boot();
    host.start();
    let boxes = RINGS.map(|_| Sandbox::attached_to(&host.sandbox));
    let publisher = Publisher::with_repository(&boxes[0]);
    let gateway = publisher.start_pushgateway();
    let url = format!("http://{}", gateway.address);
    publisher.sh("mkdir work/shop; echo '{substitute: true, rollback: true, healthTimeout: 20s}' >work/shop/trueup.yaml");
    let good = release(&publisher, web_server("good"));
    publisher.sh("git -C work push -q origin main:stable");
    for (node, (site, ring)) in boxes.iter().zip(RINGS) {
        let git = json!({"url": publisher.home.join("fleet.git"), "branch": ring});
        node.follow(json!({"git": git, "interval": "2s"}));
        node.configure(json!({
            "vars": {"NODE_NAME": site, "SPACE": node.namespace, "RING": ring},
            "report": {"url": url, "format": "pushgateway", "labels": {"ring": "${RING}"}},
        }));
    }
    let [daemon, _oslo, _porto] = boxes.each_ref().map(Sandbox::start);
    let canary = &boxes[0];
    let fleet = |flags: &str| {
        let args: Vec<_> = ["fleet", &url]
            .into_iter()
            .chain(flags.split_whitespace())
            .collect();
        canary.run(&args)
    };
    eventually("three boxes are healthy", || {
        fleet("").stdout.contains("3 boxes  3 healthy")
    });
    fleet(&format!("--revision {} --for 1s", &good[..7])).succeeds();
    fleet("--select ring=none").exits(1).says("no such box");

    let bad = release(
        &publisher,
        pod_spec("echo cannot log in with $PASSWORD; exit 3").with(
            "/containers/0/readinessProbe",
            json!({"tcpSocket": {"port": 8080}}),
        ),
    );
    publisher.sh(&format!(
        "if trueup fleet {url} --select ring=canary --revision {bad} --wait 5s; then git -C work push -q origin main:stable; fi"
    ));
    let screen = eventually("the centre hears of the rollback", || {
        Some(fleet("--select ring=canary")).filter(|it| it.stdout.contains("rolled back"))
    });
    let words = screen
        .exits(1)
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for part in [
        "exit code 3",
        &format!("at {}, not {}: berlin", &good[..12], &bad[..12]),
    ] {
        assert!(words.contains(part), "{words}");
    }
    fleet(&format!("--select ring=stable --revision {good}"))
        .succeeds()
        .says("2 healthy");
    fleet(&format!("--select ring=stable --revision {bad}"))
        .exits(1)
        .says("2 behind");
    canary
        .run(&["status", "--running", "--wait", "60s"])
        .succeeds();
    assert!(
        !publisher
            .sh(&format!("curl -sf {url}/metrics"))
            .contains("cannot log in")
    );

    let _daemon = canary.restart(daemon);
    the_last_lines_outlive_the_pod_and_leave_the_box_only_if_allowed(canary);
}

fn the_last_lines_outlive_the_pod_and_leave_the_box_only_if_allowed(canary: &Sandbox) {
    eventually("the crashed pod is gone", || {
        canary.api().list("Pod").len() == 1
    });
    canary
        .run(&["status", "--running", "--wait", "60s"])
        .succeeds()
        .says(LAST_LINE);
    canary.run(&["support", "support.tar.gz"]).succeeds();
    let archive = Publisher::new(canary).sh("tar -xzOf ../support.tar.gz");
    assert!(archive.contains(LAST_LINE) && !archive.contains(PASSWORD));

    let web = Web::https();
    web.answer(|_| WebReply::status(204));
    canary.write(canary.root.join("ca.pem"), &web.certificate);
    for logs in [false, true] {
        canary.configure(
            json!({"report": {"url": web.url, "format": "json", "caFile": "ca.pem", "logs": logs}}),
        );
        eventually("the report has the lines only if allowed", || {
            let report: Value = serde_json::from_slice(&web.requests().pop()?.body).unwrap();
            assert!(!mentions(&report, PASSWORD) && (logs || !mentions(&report, LAST_LINE)));
            (mentions(&report["problem"], "exit code 3") && mentions(&report, LAST_LINE) == logs)
                .then_some(())
        });
    }
}
