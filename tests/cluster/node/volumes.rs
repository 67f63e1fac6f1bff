//! A pod gets its own data or waits, whatever becomes of its folder and of etcd.

use std::fs;

use serde_json::{Value, json};

use super::{await_notice, database, declare, in_pod};
use crate::support::objects::{Manifest, claim};
use crate::support::{Signal, TestHost, eventually};

const VOLUMES: &str = "/var/lib/trueup-node/volumes";
const CLAIM: &str = "PersistentVolumeClaim/data-db-0";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_claim_keeps_its_data_until_it_is_deleted_on_purpose() {
    let host = TestHost::boot();
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "kept"},
        "provisioner": "trueup/local",
        "reclaimPolicy": "Retain",
    });
    let set = database().with("/spec/volumeClaimTemplates/0/spec/storageClassName", "kept");
    declare(&host, "db", &[class, set]);
    host.start();
    in_pod(&host, "db-0", "echo first >/data/mark; sync");

    its_data_outlives_etcd(&host);
    assert_eq!(mark(&host), "first");
    its_pod_waits_while_the_disk_is_away(&host);
    assert_eq!(mark(&host), "first");

    // The data of a claim that was deleted stays on the disk, and no later claim gets it, even with no etcd to say so.
    let (api, volume) = (host.sandbox.api(), volume_name(&host));
    host.sandbox
        .kubectl(&["delete", "--wait=false", "pvc/data-db-0", "pod/db-0"]);
    eventually("a new claim is bound", || {
        let claim = api.get(CLAIM).unwrap_or_default();
        claim["status"]["phase"] == "Bound" && claim["spec"]["volumeName"] != volume
    });
    assert_eq!(mark(&host), "none");
    in_pod(&host, "db-0", "echo second >/data/mark; sync");
    its_data_outlives_etcd(&host);
    assert_eq!(mark(&host), "second");
    host.sh(&format!("grep -q first {VOLUMES}/*/mark"))
        .succeeds();

    it_starts_empty_only_when_told_to(&host);
    assert_eq!(mark(&host), "none");

    // Nobody has approved the deletion of a claim that goes with etcd.
    host.end("trueup run", Signal::TERM);
    host.sandbox.write("db.yaml", "# closed\n");
    start_without_etcd(&host);
    await_notice(&host, "the data of the claim default/data-db-0");
}

fn mark(host: &TestHost) -> String {
    in_pod(host, "db-0", "cat /data/mark || echo none")
}

fn volume_name(host: &TestHost) -> Value {
    host.sandbox.api().field(CLAIM, "/spec/volumeName")
}

/// The node runs on meanwhile, and so does the old pod.
fn its_data_outlives_etcd(host: &TestHost) {
    let before = volume_name(host);
    host.end("trueup run", Signal::TERM);
    start_without_etcd(host);
    host.await_ready_node();
    host.await_health();
    assert_ne!(volume_name(host), before);
}

fn start_without_etcd(host: &TestHost) {
    let state = &host.sandbox.state_dir;
    fs::remove_dir_all(state.join("etcd/member")).unwrap();
    for snapshot in ["etcd.snapshot", "etcd/previous.snapshot"] {
        let _ = fs::remove_file(state.join(snapshot));
    }
    host.start_daemon();
}

fn its_pod_waits_while_the_disk_is_away(host: &TestHost) {
    restart_pod_after(host, &format!("mv {VOLUMES} {VOLUMES}.away"));
    await_notice(host, "its data is gone");
    await_failed_mount(host);
    host.sandbox.run(&["status", "--healthy"]).exits(1);
    assert!(!host.path(VOLUMES).exists());
    host.sh(&format!("mv {VOLUMES}.away {VOLUMES}")).succeeds();
}

fn it_starts_empty_only_when_told_to(host: &TestHost) {
    let volume = volume_name(host);
    let folder = format!("{VOLUMES}/{}_*", volume.as_str().unwrap());
    restart_pod_after(host, &format!("rm -r {folder}"));
    await_notice(host, "trueup/start-empty");
    await_failed_mount(host);
    host.sandbox
        .kubectl(&["annotate", "pvc/data-db-0", "trueup/start-empty=true"]);
}

/// Runs a script and restarts the pod, as over a reboot but quicker.
fn restart_pod_after(host: &TestHost, script: &str) {
    host.end("trueup node", Signal::TERM);
    host.sh(&format!("trueup node reset; {script}")).succeeds();
    host.sandbox
        .kubectl(&["delete", "--force", "--wait=false", "pod/db-0"]);
    host.start_node();
}

fn await_failed_mount(host: &TestHost) {
    let api = host.sandbox.api();
    eventually("the kubelet says that it cannot mount the volume", || {
        let pod = api.get("Pod/db-0").unwrap_or_default();
        api.list("Event").iter().any(|event| {
            event["reason"] == "FailedMount"
                && event["involvedObject"]["uid"] == pod["metadata"]["uid"]
        })
    });
}

/// The class and the commands are the manual's own.
#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_volume_of_k3s_is_taken_over_and_a_claim_can_grow() {
    let host = TestHost::boot();
    let folder =
        "/var/lib/rancher/k3s/storage/pvc-0b7c1d52-6f0e-4c8a-9d35-1e2f3a4b5c6d_default_data-db-0";
    host.sh(&format!(
        "mkdir -p -m 777 {folder}; echo k3s >{folder}/mark"
    ))
    .succeeds();
    let local_path = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local-path"},
        "provisioner": "trueup/local",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    });
    host.sandbox.write("class.yaml", local_path);
    host.sh("install -d -m 700 /var/lib/trueup-node/volumes
        cp -a /var/lib/rancher/k3s/storage/pvc-* /var/lib/trueup-node/volumes/")
        .succeeds();
    let class = "/spec/volumeClaimTemplates/0/spec/storageClassName";
    let set = database().with(class, "local-path");
    let mounted = json!([{"name": "more", "persistentVolumeClaim": {"claimName": "more"}}]);
    declare(
        &host,
        "db",
        &[set.with("/spec/template/spec/volumes", mounted)],
    );
    declare(&host, "more", &[claim("more")]);
    host.start();
    assert_eq!(mark(&host), "k3s");

    let size = "/spec/resources/requests/storage";
    declare(&host, "more", &[claim("more").with(size, "20Mi")]);
    let (api, grown) = (host.sandbox.api(), "PersistentVolumeClaim/more");
    api.await_field(grown, "/status/capacity/storage", "20Mi");
    let volume = api.field(grown, "/spec/volumeName");
    let volume = format!("PersistentVolume/{}", volume.as_str().unwrap());
    assert_eq!(api.field(&volume, "/spec/capacity/storage"), "20Mi");
    host.await_health();
    assert_eq!(in_pod(&host, "db-0", "cat /data/index.html"), "started");
}
