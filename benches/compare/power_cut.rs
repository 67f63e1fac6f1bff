//! A box with 1 GB of images, from its boot until its page answers: after a power cut, and after a clean stop.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::Report;
use crate::support::images::{Layer, noise, write_archive};
use crate::support::objects::{CONTAINER, Manifest, deployment, object};
use crate::support::{Hardware, Signal, TestHost, eventually_within};

/// The disk holds each image three times: as an archive, and in containerd packed and unpacked.
const HARDWARE: Hardware = Hardware {
    disk_mib: 5120,
    memory_mib: 2048,
    process_ids: 8192,
};
const IMAGE_DIR: &str = "/var/lib/images";
const IMAGES: u64 = 10;
const FILES_PER_IMAGE: u64 = 1000;
const FILE_BYTES: usize = 100_000;
/// The table then gives the ratio of trueup's row to the other.
const MEASURE: &str = "boot to the page, after a power cut";
const BOOTS: usize = 3;
const UNTIL_IT_ANSWERS: &str =
    "until curl -fs --connect-timeout 0.1 10.96.0.80; do sleep 0.05; done";

pub fn run(report: &Report) {
    let case = report.case("1 GB of images");
    let mut host = TestHost::boot_with(HARDWARE);
    install(&host);
    for _ in 0..BOOTS {
        shut_down(&mut host);
        case.time(MEASURE, "after a clean stop", boot(&mut host));
        // The pod has only just started, so much of what it took is not synced.
        host.cut_power();
        case.time(MEASURE, "trueup", boot(&mut host));
    }
}

fn install(host: &TestHost) {
    host.sandbox
        .configure(json!({"node": {"imageDirs": [IMAGE_DIR]}}));
    fs::create_dir(host.path(IMAGE_DIR)).unwrap();
    for image in 0..IMAGES {
        let file = |index| {
            (
                format!("data/{index}"),
                noise(image * FILES_PER_IMAGE + index, FILE_BYTES),
            )
        };
        let files: Vec<_> = (0..FILES_PER_IMAGE).map(file).collect();
        let files: Vec<_> = files
            .iter()
            .map(|(name, bytes)| (name.as_str(), &bytes[..]))
            .collect();
        let archive = host.path(&format!("{IMAGE_DIR}/{image}.tar"));
        write_archive(&archive, &name(image), &[Layer::shell(), Layer::of(&files)]);
    }
    let script = "mkdir /www; echo hello >/www/index.html; exec httpd -f -h /www";
    let page = deployment("page", &name(IMAGES - 1))
        .with(
            &format!("{CONTAINER}/command"),
            json!(["/bin/sh", "-c", script]),
        )
        .with(&format!("{CONTAINER}/imagePullPolicy"), "Never")
        .with("/spec/template/spec/terminationGracePeriodSeconds", 1);
    let spec =
        json!({"clusterIP": "10.96.0.80", "selector": {"app": "page"}, "ports": [{"port": 80}]});
    host.sandbox.declare(
        "page.yaml",
        [page, object("v1", "Service", "page").with("/spec", spec)],
    );
    host.start();
    await_images(host);
    host.sh(UNTIL_IT_ANSWERS).succeeds().says("hello");
}

fn name(image: u64) -> String {
    format!("localhost/app-{image}:1")
}

fn await_images(host: &TestHost) {
    eventually_within(Duration::from_secs(600), "every image is there", || {
        let listed =
            host.sh("ctr --address /run/trueup-node/containerd.sock -n k8s.io images list --quiet");
        (0..IMAGES).all(|image| listed.stdout.contains(&name(image)))
    });
}

/// Stops the host's processes in the order of the units. The disk is mounted anew as after a cut, so that neither boot
/// finds it cached.
fn shut_down(host: &mut TestHost) {
    host.sh("trueup node stop-pods").succeeds();
    host.end("trueup node", Signal::TERM);
    host.end("trueup run", Signal::TERM);
    host.disk().sync();
    host.cut_power();
}

fn boot(host: &mut TestHost) -> Duration {
    host.power_on();
    let start = Instant::now();
    host.start_node();
    host.start_daemon();
    host.sh(UNTIL_IT_ANSWERS).succeeds().says("hello");
    let time = start.elapsed();
    // A box must not win by dropping its other images.
    await_images(host);
    host.await_health();
    time
}
