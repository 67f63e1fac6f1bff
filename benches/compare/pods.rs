//! A node with two pods, beside the same programs started by a script. Each runs on a test host of its own.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::process::Process;
use crate::report::{Report, Unit};
use crate::support::TestHost;

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/benches/compare/scripted-node.sh"
);
const IMAGES: &str = "/var/lib/trueup-node/images";
/// A Service leads only to pods that are Ready.
const UNTIL_IT_ANSWERS: &str =
    "until curl -fs --connect-timeout 0.1 10.96.0.80; do sleep 0.05; done";
const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: localhost/trueup/busybox:1
        command: [sh, -c, 'echo hello >/tmp/index.html; exec httpd -f -h /tmp']
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.96.0.80, selector: {app: web}, ports: [{port: 80}]}
";

pub fn run(report: &Report, duration: Duration) {
    let images = tempfile::tempdir().unwrap();
    let images = images.path().display();

    let mut host = TestHost::boot();
    measure(report, "trueup", &mut host, duration, TestHost::start_node);
    host.sh(&format!("cp {IMAGES}/*.tar {images}")).succeeds();
    drop(host);

    let mut host = TestHost::boot();
    let plane = json!({"bindAddress": "0.0.0.0", "subjectAltNames": ["10.44.0.1"]});
    host.sandbox
        .configure(json!({"node": null, "controlPlane": plane}));
    measure(report, "scripted", &mut host, duration, |host| {
        let state_dir = host.sandbox.state_dir.display().to_string();
        host.spawn(host.command([SCRIPT, &state_dir, &images.to_string()]));
    });
}

fn measure(
    report: &Report,
    who: &str,
    host: &mut TestHost,
    duration: Duration,
    start_node: impl Fn(&TestHost),
) {
    let case = report.case("two pods");
    let time_to_answer = |host: &TestHost| {
        let start = Instant::now();
        start_node(host);
        host.start_daemon();
        host.sh(UNTIL_IT_ANSWERS).succeeds().says("hello");
        start.elapsed()
    };
    host.sandbox.write("web.yaml", WORKLOAD);
    case.time("first boot to a ready pod", who, time_to_answer(host));

    sleep(duration / 2);
    let processes: Vec<_> = host
        .processes()
        .into_iter()
        .map(|(pid, _)| Process(pid))
        .collect();
    let cpu_time = || {
        processes
            .iter()
            .map(|process| process.cpu_time())
            .sum::<Duration>()
    };
    let before = cpu_time();
    sleep(duration / 2);
    let share = (cpu_time() - before).div_duration_f64(duration / 2);
    case.add(
        "pods: idle share of a core",
        who,
        Unit::Percent,
        share * 100.0,
    );
    let anonymous = processes
        .iter()
        .map(|process| process.anonymous_bytes())
        .sum();
    case.add("pods: anonymous memory", who, Unit::Bytes, anonymous);

    host.reboot();
    case.time("reboot to a ready pod", who, time_to_answer(host));
}
