//! Pods that take all they can get. Each stays in the source until the judge's next commit.

use std::fs;
use std::net::TcpListener;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use super::aim;
use crate::support::objects::{Manifest, claim};
use crate::support::{Neighbour, eventually};
use crate::whole_box::shop;
use crate::whole_box::site::Site;

/// The kubelet looks for a lack of disk or memory every ten seconds.
const TIME_TO_DO_HARM: Duration = Duration::from_secs(15);

/// It writes far past the size of its claim.
pub fn fill_volume(site: &mut Site, rng: &mut Rng) {
    let name = new_name(rng);
    let claim = claim(&name)
        .with("/spec/resources/requests/storage", "10Mi")
        .annotated("trueup/prune", "true");
    let volume = json!({"persistentVolumeClaim": {"claimName": name}});
    release(
        site,
        &name,
        &writer(rng, "/data/hoard"),
        volume,
        Some(claim),
    );
    // If the next burst lost etcd before that, the hoard would rightly stay, with no claim left to delete it by.
    site.when_judged(move |site| {
        let volumes = site.host.path("/var/lib/trueup-node/volumes");
        eventually("the pruned claim's volume is deleted", || {
            let mut folders = fs::read_dir(&volumes).unwrap().flatten();
            !folders.any(|folder| folder.file_name().to_string_lossy().ends_with(&name))
        });
    });
}

/// It writes to an `emptyDir`, or to its own root.
pub fn fill_scratch(site: &mut Site, rng: &mut Rng) {
    let file = rng.choice(["/data/hoard", "/hoard"]).unwrap();
    release(
        site,
        &new_name(rng),
        &writer(rng, file),
        json!({"emptyDir": {}}),
        None,
    );
}

pub fn allocate(site: &mut Site, rng: &mut Rng) {
    let script = "exec dd if=/dev/zero of=/dev/null bs=2000M count=1";
    release(site, &new_name(rng), script, json!({"emptyDir": {}}), None);
}

/// No process holds this memory, so the kernel cannot tell whom to kill.
pub fn fill_tmpfs(site: &mut Site, rng: &mut Rng) {
    let volume = json!({"emptyDir": {"medium": "Memory"}});
    release(
        site,
        &new_name(rng),
        &writer(rng, "/data/hoard"),
        volume,
        None,
    );
}

pub fn leak_processes(site: &mut Site, rng: &mut Rng) {
    // A shell ends when it cannot fork, so the first one must not need to.
    let script = "(while :; do sleep 9999 & done) & exec sleep 9999";
    release(site, &new_name(rng), script, json!({"emptyDir": {}}), None);
}

fn new_name(rng: &mut Rng) -> String {
    format!("greedy-{:08x}", rng.u32(..))
}

/// It goes on after a failed write, at full speed or at some 80 MB a second.
fn writer(rng: &mut Rng, file: &str) -> String {
    let mebibytes = rng.choice([16, 2000]).unwrap();
    format!(
        "while :; do dd if=/dev/zero bs=1M count={mebibytes} >>{file} 2>/dev/null || :; sleep 0.2; done"
    )
}

/// The pod calls the neighbour as it starts, so that the burst does not end before it has done its harm.
fn release(site: &mut Site, name: &str, script: &str, volume: Value, claim: Option<Value>) {
    let bell = site
        .neighbour
        .within(|| TcpListener::bind(("0.0.0.0", 0)))
        .unwrap();
    bell.set_nonblocking(true).unwrap();
    let port = bell.local_addr().unwrap().port();
    site.journal.detail(format!("{name}: {script}"));
    let script = format!(
        "timeout 1 nc {} {port} </dev/null || :\n{script}",
        Neighbour::ADDRESS
    );
    let deployment = shop::running("Deployment", name, &script)
        .with(
            "/spec/template/spec/volumes",
            json!([volume.with("/name", "data")]),
        )
        .with(
            "/spec/template/spec/containers/0/volumeMounts",
            json!([{"name": "data", "mountPath": "/data"}]),
        );
    site.office
        .publish_guest(name, &Vec::from_iter(claim.into_iter().chain([deployment])));

    let name = name.to_owned();
    let start = std::thread::spawn(move || aim(90, || bell.accept().is_ok()).then(Instant::now));
    site.when_all_else_has_ended(move |site| {
        let start = start.join().unwrap();
        site.journal
            .detail(format!("{name} has run: {}", start.is_some()));
        sleep(start.map_or(Duration::ZERO, |start| {
            TIME_TO_DO_HARM.saturating_sub(start.elapsed())
        }));
    });
}
