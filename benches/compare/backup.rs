//! A first backup of a volume that a pod is writing to, beside restic alone on the same folder.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::Report;
use crate::support::objects::{CONTAINER, Manifest, claim, deployment};
use crate::support::{BUSYBOX, TestHost, eventually};

const VOLUME: &str = "/var/lib/trueup-node/volumes/pvc-*";
const RESTIC: &str = "restic --quiet -r repository -p password --cache-dir cache";
const WRITER: &str =
    "while sleep 0.05; do dd if=/dev/urandom of=/data/xaaaa bs=4k count=1 conv=notrunc 2>&-; done";

pub fn run(report: &Report, megabytes: usize) {
    let host = TestHost::boot();
    fs::write(host.sandbox.root.join("password"), "correct horse").unwrap();
    let backup = json!({"repository": "repository", "passwordFile": "password"});
    host.sandbox.configure(json!({"backup": backup}));
    let volume = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let mount = json!([{"name": "data", "mountPath": "/data"}]);
    let writer = deployment("writer", BUSYBOX)
        .with(&format!("{CONTAINER}/command"), json!(["sh", "-c", WRITER]))
        .with(&format!("{CONTAINER}/volumeMounts"), mount)
        .with("/spec/template/spec/volumes", volume);
    host.sandbox.declare("writer.yaml", [claim("data"), writer]);
    host.start();
    eventually("the pod writes", || {
        host.sh(&format!("ls {VOLUME}/xaaaa")).code == 0
    });

    for (shape, file_size) in [
        ("MB in one busy file", megabytes),
        ("MB in files of 1 MB", 1),
    ] {
        let case = report.case(shape).sized(megabytes);
        let fill = format!("head -c {megabytes}MB /dev/urandom | split -a4 -b {file_size}MB");
        // Not a wait: the files have to be older than the times of their last writes can tell.
        host.sh(&format!("cd {VOLUME}; {fill}; sync; sleep 3"))
            .succeeds();
        let timed = |script: &str| {
            host.sh(&format!("rm -rf repository cache; {RESTIC} init; sync"))
                .succeeds();
            let start = Instant::now();
            let output = host.sh(script).succeeds();
            let time = start.elapsed();
            let stats = host.sh(&format!("{RESTIC} stats --json --mode raw-data"));
            let stored = stats.json()["total_size"].as_u64().unwrap();
            assert!(
                stored >= megabytes as u64 * 1_000_000,
                "{script} saved {stored} bytes"
            );
            (time, output)
        };
        let alone = timed(&format!("{RESTIC} backup {VOLUME}")).0;
        case.time("backup", "restic", alone);
        // trueup ends each backup with this second run, which takes its time even when there is nothing to remove.
        let start = Instant::now();
        host.sh(&format!("{RESTIC} forget --keep-last 7 --prune"))
            .succeeds();
        case.time("backup", "restic, with forget", alone + start.elapsed());
        let (time, saved) = timed("trueup backup --repository -o json");
        case.time("backup", "trueup", time);
        let frozen = saved.json()["frozenSeconds"].as_f64().unwrap();
        case.time(
            "backup: pod frozen",
            "trueup",
            Duration::from_secs_f64(frozen),
        );
    }
}
