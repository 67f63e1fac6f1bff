//! A small disk: the pod that fills it stops, and images that nothing needs go.

use std::fs;

use serde_json::{Value, json};

use super::processes::containers;
use super::{
    CTR, await_notice, await_page, database, declare, in_pod, pod_spec, service, web_server,
    workload,
};
use crate::support::images::{Layer, noise, write_archive};
use crate::support::objects::Manifest;
use crate::support::{DAEMON_USER, Hardware, TestHost, eventually, setting};

const PAGE: &str = "http://127.0.0.1:30080";
const MIB: u64 = 1 << 20;

fn small_host() -> TestHost {
    TestHost::boot_with(Hardware {
        disk_mib: 1000,
        memory_mib: 4000,
        process_ids: 8000,
    })
}

fn page_service() -> Value {
    service("web", "web", "NodePort", 80).with("/spec/ports/0/nodePort", 30080)
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn the_pod_that_fills_the_disk_stops_until_a_job_has_made_room() {
    let mut host = small_host();
    let web = workload("Deployment", "web", web_server("hello"));
    declare(&host, "web", &[web, page_service()]);
    let script = "while :; do [ ! -e /data/go ] || cat /dev/zero >>/data/hoard; sleep 0.2; done";
    let writer = database()
        .with("/spec/template/spec/securityContext", json!({}))
        .with("/spec/template/spec/containers/0/command/2", script);
    declare(&host, "db", &[writer]);
    host.start();
    host.await_health();
    // The hook that stops pods must leave containers with the runtime's usual limits and privileges.
    let limits = in_pod(
        &host,
        "db-0",
        "ulimit -Hn; grep NoNewPrivs /proc/self/status",
    );
    assert_eq!(limits, host.sh("ulimit -Hn").stdout + "NoNewPrivs:\t0");

    let before = containers(&host);
    let megabytes = host.disk().free_bytes() / MIB - 140;
    in_pod(
        &host,
        "db-0",
        &format!("fallocate -l {megabytes}M /data/hoard"),
    );
    await_notice(&host, "the volume of default/data-db-0 holds");
    assert_eq!(containers(&host), before);

    in_pod(&host, "db-0", "touch /data/go; sync /data");
    the_writer_is_held(&host);
    assert_eq!(containers(&host).intersection(&before).count(), 3);
    host.disk().sync();
    host.cut_power();
    host.power_on();
    host.start();
    host.sandbox.kubectl(&["delete", "events", "--all"]);
    the_writer_is_held(&host);

    let mut cleaner = pod_spec("rm /data/go /data/hoard");
    cleaner["restartPolicy"] = "OnFailure".into();
    cleaner["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    cleaner["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]);
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "cleaner"},
        "spec": {"template": {"spec": cleaner}},
    });
    declare(&host, "cleaner", &[job]);
    assert_eq!(in_pod(&host, "db-0", "ls /data"), "");
    host.sandbox.status_when("the notices have gone", |status| {
        !status["notices"].to_string().contains("disk")
    });

    // A pod's own files are not precious, so it goes on without them.
    let leaker = "if [ -e /tmp/leak ]; then echo leaked; else echo afresh; fi";
    in_pod(&host, "db-0", "cat /dev/zero >/tmp/leak 2>&1 </dev/null &");
    eventually("the pod was restarted", || {
        host.sandbox.log().contains("it starts again without that")
    });
    assert_eq!(in_pod(&host, "db-0", leaker), "afresh");
    eventually("the room is back", || host.disk().free_bytes() > 400 * MIB);

    let spool = json!({"path": "/var/lib/spool", "type": "DirectoryOrCreate"});
    let mut spooler = pod_spec("while :; do cat /dev/zero >>/spool/hoard; sleep 0.2; done");
    spooler["containers"][0]["volumeMounts"] = json!([{"name": "spool", "mountPath": "/spool"}]);
    spooler["volumes"] = json!([{"name": "spool", "hostPath": spool}]);
    host.sandbox.kubectl(&["delete", "events", "--all"]);
    let spooler = workload("Deployment", "spooler", spooler);
    declare(&host, "spooler", &[spooler]);
    the_writer_is_held(&host);
    await_notice(&host, "the hostPath volumes of the pod default/spooler-");
}

fn the_writer_is_held(host: &TestHost) {
    await_notice(host, "it was stopped, since it filled the disk");
    eventually("the kubelet has tried in vain to start it again", || {
        let events = host.sandbox.kubectl(&["get", "events"]).stdout;
        events.contains("waits for room")
    });
    // If the writer took the last byte, the ballast makes good only the reserve, and the box lives off that.
    eventually("most of the reserve is free", || {
        host.disk().free_bytes() >= 64 * MIB
    });
    await_page(host, PAGE, "hello");
}

/// `TRUEUP_TEST_BUNDLES` sets how many releases there are.
#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn bundles_keep_landing_and_the_images_that_revisions_need_stay() {
    let mut host = small_host();
    // OpenSSH's programs work only for a user who has a name.
    host.sh(&format!(
        "echo daemon-user:x:{DAEMON_USER}:{DAEMON_USER}::/nonexistent:/bin/false >>/etc/passwd
         ssh-keygen -q -t ed25519 -N '' -f key; echo \"release $(cat key.pub)\" >signers; chmod a+r signers"
    ))
    .succeeds();
    host.sandbox
        .follow(json!({"bundle": {"path": "site.tar"}, "verify": {"allowedSigners": "signers"}}));
    let mut stick = Stick::default();
    host.start();

    let last = setting("TRUEUP_TEST_BUNDLES", 5);
    for build in 1..=last {
        let image = format!("localhost/app:{build}");
        stick.deliver(&host, &image, Some(build));
        await_build(&host, build);
    }
    eventually("the first image has gone", || {
        !has(&host, "localhost/app:1")
    });

    // An image that comes back under a tag that another has had meanwhile.
    for build in [1001, 1002, 1001] {
        stick.deliver(&host, "localhost/app:stable", Some(build));
        await_build(&host, build);
    }

    // Releases that bring no image, a spell with no room, and the loss of all that containerd had.
    for _ in 0..2 {
        stick.deliver(&host, "localhost/app:stable", None);
    }
    host.disk().fill_but_for(20);
    await_notice(&host, "the disk is nearly full");
    host.cut_power();
    host.disk().make_room();
    fs::remove_dir_all(host.disk().folder().join("lib/trueup-node/containerd")).unwrap();
    host.power_on();
    host.start();
    await_page(&host, PAGE, "1001");
}

fn has(host: &TestHost, image: &str) -> bool {
    let listed = host.sh(&format!("{CTR} -n k8s.io images list --quiet"));
    listed.succeeds().stdout.lines().any(|line| line == image)
}

#[track_caller]
fn await_build(host: &TestHost, build: u64) {
    await_page(host, PAGE, &build.to_string());
}

#[derive(Default)]
struct Stick {
    serial: u32,
}

impl Stick {
    /// A release that runs `image`. With a `build`, it brings that image too: 30 MB, and a page that tells the build.
    fn deliver(&mut self, host: &TestHost, image: &str, build: Option<u64>) {
        self.serial += 1;
        let (node, serial) = (&host.sandbox, self.serial);
        let mut pod = pod_spec(&format!("exec httpd -f -p 8080 -h /www # {serial}"));
        pod["terminationGracePeriodSeconds"] = 0.into();
        pod["containers"][0]["command"][0] = "/bin/sh".into();
        pod["containers"][0]["image"] = image.into();
        pod["containers"][0]["imagePullPolicy"] = "Never".into();
        node.write("../files/web.json", workload("Deployment", "web", pod));
        node.write("../files/service.json", page_service());
        let mut flags = format!("--dir files --serial {serial} --sign-key key");
        if let Some(build) = build {
            let (page, goods) = (build.to_string(), noise(build, 30_000_000));
            let own = Layer::of(&[("www/index.html", page.as_bytes()), ("goods", &goods)]);
            write_archive(&node.root.join("app.tar"), image, &[Layer::shell(), own]);
            flags += " --image app.tar";
        }
        host.sh(&format!(
            "trueup bundle create {flags} next.tar; chmod a+r next.tar; mv next.tar site.tar"
        ))
        .succeeds();
        eventually("the bundle has landed", || {
            let source = node.fetch();
            (source["revision"] == json!(serial.to_string()))
                .then_some(())
                .ok_or(source)
        });
    }
}
