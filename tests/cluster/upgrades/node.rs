//! A real node with a page and a database, under a client's steady requests.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Office, served_version};
use crate::support::images::sha256;
use crate::support::objects::{Manifest, claim};
use crate::support::program_sets::{KUBERNETES, OLDER, OLDEST, PINNED, ProgramSet, SERVERS};
use crate::support::{DAEMON_USER, Neighbour, TestHost, eventually, mentions, programs};
use crate::whole_box::client::Client;
use crate::whole_box::shop::{self, Release};

fn boot() -> TestHost {
    let host = TestHost::boot();
    host.name_daemon_user();
    host
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_shop_goes_through_two_minor_versions_and_loses_no_request() {
    let host = boot();
    let node = &host.sandbox;
    ProgramSet::new(node, "bin")
        .with_kubernetes(OLDEST, &KUBERNETES)
        .with_file("etcd", &programs::etcd_3_4().join("etcd"));
    let office = Office::of(node);
    let image = node.root.join("images/shop.tar");
    fs::create_dir(image.parent().unwrap()).unwrap();
    shop::write_image(&image, 0, 1);
    node.configure(json!({"node": {"imageDirs": [image.parent()]}}));
    office.write("page", &shop::page(Release::default()));
    office.write("db", &shop::database());
    office.ship(&[]);
    host.start();
    host.await_health();
    let client = Client::start(Neighbour::of(&host).into());
    let starts = eventually("the shop answers", || client.starts());

    let set = |name, version| ProgramSet::new(node, name).with_kubernetes(version, &KUBERNETES);
    let pinned = set("pinned", PINNED).with_file("etcd", &programs::path("etcd"));
    office.ship(&[&set("only-pinned", PINNED).wrapping(&KUBERNETES, ":")]);
    office.hears_of_failure("refused", "it has no kube-apiserver 1.33");

    let (_, lost_at_opening) = client.requests();
    office.ship(&[&set("older", OLDER), &pinned]);
    let status = office.hears_within(Duration::from_secs(900), "done", "");
    assert_eq!(status["upgrade"]["from"], "etcd 3.4.16, Kubernetes 1.32.3");
    host.await_health();
    assert_eq!(served_version(node), PINNED);
    let info = &node.api().list("Node")[0]["status"]["nodeInfo"];
    assert_eq!(info["kubeletVersion"], format!("v{PINNED}"));
    assert!(
        node.status()["versions"]["etcd"]
            .as_str()
            .unwrap()
            .starts_with("3.5.")
    );

    let (sent, lost) = client.requests();
    eprintln!("{} of {sent} requests were lost", lost - lost_at_opening);
    assert_eq!(
        client.starts().unwrap(),
        starts,
        "a container was restarted"
    );
    assert!(client.acknowledged().is_subset(&client.read().unwrap()));
    assert_eq!(lost, lost_at_opening, "requests were lost, of {sent}");
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn the_way_back_keeps_every_volume_and_root_runs_only_what_it_has_checked() {
    let host = boot();
    let node = &host.sandbox;
    ProgramSet::new(node, "bin").with_kubernetes(OLDER, &KUBERNETES);
    // So the rehearsal takes the place of the real servers.
    host.sh("sed -E 's/^(MemAvailable: *)[0-9]+/\\1900000/' /proc/meminfo >/run/meminfo; mount --bind /run/meminfo /proc/meminfo").succeeds();
    let office = Office::of(node);
    host.start();
    host.await_health();
    let next = |name| {
        let set = ProgramSet::new(node, name).with_kubernetes(PINNED, &KUBERNETES);
        set.wrapping(&KUBERNETES, ":")
    };

    office.ship(&[
        &next("bad-kubelet").wrapping(&["kubelet"], "echo 'Error: built wrongly' >&2; exit 1")
    ]);
    office.hears("trying", "emulates");
    eventually("the new apiserver runs", || {
        node.api().is_ready() && served_version(node) == PINNED
    });
    node.api()
        .create(&crate::support::objects::config_map("meanwhile", "1"));
    let status = office.hears_of_failure("rolledBack", "kubelet fails");
    assert_eq!(served_version(node), OLDER);
    assert!(
        node.api().exists("ConfigMap/meanwhile"),
        "a write under emulation was lost"
    );
    assert!(!mentions(&status["notices"], "etcd.newer"));

    // This apiserver fails once it is told to, which is after it has stopped emulating.
    let told = node.root.join("fail");
    let fault = format!(
        "[ ! -e {} ] || {{ echo 'Error: told to' >&2; exit 1; }}",
        told.display()
    );
    let late = next("late").wrapping(&SERVERS[..1], &fault);
    // A second bundle with the same programs takes the first one's signature off the shelf.
    node.run(&["pause"]).succeeds();
    for _ in 0..2 {
        office.ship(&[&late]);
        office.hears("waiting", "paused");
    }
    node.run(&["resume"]).succeeds();
    office.hears("trying", "runs on the node");
    eventually("the servers no longer emulate", || {
        let processes = host.processes();
        let mut lines = processes.iter().map(|(_, line)| line);
        lines
            .any(|it| it.starts_with("kube-apiserver --bind") && !it.contains("--emulated-version"))
            && node.api().is_ready()
    });
    // A rollout keeps the trial open for as long as the box does not run.
    let script = "date +%N >>/data/starts; sync /data/starts; exec sleep 3600";
    let notes = shop::running("Deployment", "notes", script)
        .with("/spec/template/spec/volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "notes"}}]))
        .with("/spec/template/spec/containers/0/volumeMounts", json!([{"name": "data", "mountPath": "/data"}]))
        .with("/spec/template/spec/containers/0/readinessProbe", json!({"exec": {"command": ["sh", "-c", "[ $(wc -l </data/starts) -gt 1 ]"]}, "periodSeconds": 1}));
    node.declare("notes.yaml", [claim("notes"), notes]);
    let starts = || {
        host.sh("cat /var/lib/trueup-node/volumes/*_notes/starts")
            .stdout
    };
    let first = eventually("the new volume is written", || {
        Some(starts()).filter(|it| !it.is_empty())
    });
    fs::write(&told, "").unwrap();
    host.kill("kube-apiserver");
    let status = office.hears_of_failure("rolledBack", "told to");
    assert!(mentions(&status["notices"], "etcd.newer-1"), "{status:#}");
    assert_eq!(served_version(node), OLDER);
    assert!(
        starts().starts_with(&first) && starts().lines().count() == 2,
        "{}",
        starts()
    );

    root_refuses_forged_orders(&host, &office, &late);
}

/// The daemon's user writes the files that a daemon would, with no daemon to put them right.
fn root_refuses_forged_orders(host: &TestHost, office: &Office, signed: &ProgramSet) {
    let node = &host.sandbox;
    host.end("trueup run", crate::support::Signal::TERM);
    let shelf = node.state_dir.join("programs");
    let plant = |path: &Path, bytes: &[u8]| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path.with_extension("new"), bytes).unwrap();
        chown(path.with_extension("new"), Some(DAEMON_USER), None).unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    };
    let hex = |bytes: &[u8]| sha256(bytes).trim_start_matches("sha256:").to_owned();
    let shelve = |name: &str, claimed: &[u8], bytes: &[u8]| {
        plant(&shelf.join("store").join(hex(claimed)).join(name), bytes);
        format!("sha256:{}", hex(claimed))
    };
    let bundle = |serial, key, set: &ProgramSet| {
        office.ship_as(serial, key, &[set]);
        fs::read(office.publisher.home.join("site.tar")).unwrap()
    };
    let mark = node.root.join("ran");
    let own = ProgramSet::new(node, "own").with_kubernetes(OLDER, &["kubelet"]);
    let own = own.wrapping(&["kubelet"], &format!("touch {}", mark.display()));
    let [chosen, proxy] = [own.folder.join("kubelet"), signed.folder.join("kube-proxy")]
        .map(|it| fs::read(it).unwrap());
    let unseen = ProgramSet::new(node, "unseen")
        .with_kubernetes(OLDER, &["kubelet"])
        .wrapping(&["kubelet"], ": unseen");
    let honest = fs::read(unseen.folder.join("kubelet")).unwrap();
    office.publisher.ssh_key("stranger");

    for (proof, name, claimed, why) in [
        (
            bundle(9, "stranger", &own),
            "kubelet",
            &chosen,
            "no allowed signer",
        ),
        (
            bundle(9, "key", signed),
            "kubelet",
            &chosen,
            "holds no such program",
        ),
        (
            bundle(9, "key", signed),
            "kubelet",
            &proxy,
            "holds no such program",
        ),
        (
            bundle(9, "key", &unseen),
            "kubelet",
            &honest,
            "not the file that was signed",
        ),
        (
            bundle(1, "key", &own),
            "kubelet",
            &chosen,
            "older than one that the node has had",
        ),
        (
            bundle(9, "key", signed),
            "../../bin/runc",
            &chosen,
            "no program of such a name",
        ),
    ] {
        let ordered = json!({"digest": shelve("kubelet", claimed, &chosen), "proof": shelve("proof", &proof, &proof)});
        let order = json!({"inForce": {name: ordered}, "onTrial": {}}).to_string();
        let refusals = || node.log().matches(why).count();
        let before = refusals();
        plant(
            &shelf.join("order"),
            format!("trueup order 1 {}\n{order}", hex(order.as_bytes())).as_bytes(),
        );
        eventually(&format!("root says {why:?}"), || refusals() > before);
    }

    // Nor does root start a release that the daemon's launch file names.
    let package = node.root.join("bin/trueup");
    let release: Value = json!({"path": own.folder.join("kubelet"), "digest": format!("sha256:{}", hex(&chosen)), "version": [9, 0, 0], "package": package, "packageMark": null});
    let launch = json!({"inForce": release, "onTrial": null}).to_string();
    plant(
        &shelf.join("launch"),
        format!("trueup launch 1 {}\n{launch}", hex(launch.as_bytes())).as_bytes(),
    );
    host.sh(&format!(
        "TRUEUP_STATE_DIR={} trueup config",
        node.state_dir.display()
    ))
    .succeeds();
    assert!(!mark.exists());
    assert!(host.pid_of("kubelet").is_some());
}
