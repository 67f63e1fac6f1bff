//! `healthy` and `running` count the node itself, and what nothing serves.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use super::{pod_spec, service, web_server, workload};
use crate::support::images::{Layer, write_archive_with};
use crate::support::objects::{Manifest, claim, object};
use crate::support::{GATEWAY, Signal, TestHost, eventually, mentions, programs, throughout};

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_box_is_healthy_only_while_its_node_works_and_all_is_served() {
    let host = TestHost::boot();
    let images = host.sandbox.root.join("images");
    write_traefik_image(&images);
    host.sandbox
        .configure(json!({"node": {"imageDirs": [images]}}));
    let pod = web_server("hello")
        .with(
            "/volumes",
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
        )
        .with(
            "/containers/0/volumeMounts",
            json!([{"name": "data", "mountPath": "/data"}]),
        );
    let web = [
        workload("Deployment", "web", pod),
        service("web", "web", "ClusterIP", 80),
        claim("data"),
    ];
    host.sandbox.declare("web.yaml", web);
    host.start();
    host.await_health();
    host.sandbox
        .status_when("it has the versions and the volume", |status| {
            let volume = &status["machine"]["volumes"][0];
            ["etcd", "kube-apiserver", "containerd", "kubelet", "coredns"]
                .iter()
                .all(|program| status["versions"][program].is_string())
                && (&volume["claim"], &volume["size"]) == (&json!("default/data"), &json!(1 << 20))
        });

    a_short_restart_changes_nothing(&host);
    a_dns_that_hangs_and_a_kubelet_that_fails_count(&host);
    an_ingress_is_healthy_once_traefik_serves_it(&host);
    a_second_load_balancer_on_a_port_and_a_failing_cron_job_count(&host);
}

#[track_caller]
fn await_trouble(host: &TestHost, words: &str) -> Value {
    host.sandbox.status_when(words, |status| {
        status["healthy"] == false && mentions(&status["problem"], words)
    })
}

fn a_short_restart_changes_nothing(host: &TestHost) {
    host.kill("coredns");
    throughout(Duration::from_secs(3), "it is healthy", || {
        host.sandbox.status()["healthy"] == true
    });
}

fn a_dns_that_hangs_and_a_kubelet_that_fails_count(host: &TestHost) {
    let is_down_for = |words| {
        let status = await_trouble(host, words);
        assert_eq!([&status["converged"], &status["running"]], [true, false]);
    };
    let dns = eventually("DNS runs", || Pid::from_raw(host.pid_of("coredns")? as i32));
    kill_process(dns, Signal::STOP).unwrap();
    is_down_for("does not resolve");
    kill_process(dns, Signal::CONT).unwrap();
    host.await_health();

    host.sh("cd bin; mv kubelet sound; printf '#!/bin/sh\\nexit 1\\n' >kubelet; chmod +x kubelet")
        .succeeds();
    host.kill("kubelet");
    is_down_for("kubelet fails");
    host.sandbox.run(&["status", "--running"]).exits(1);
    host.sh("mv bin/sound bin/kubelet").succeeds();
    host.await_health();
}

/// conda-forge's build, with the machine's loader, under the name of the official image.
fn write_traefik_image(folder: &Path) {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("traefik-3.7.1");
    if !prefix.join("bin/traefik").exists() {
        programs::install_from_conda_forge(&prefix, &["traefik=3.7.1"]);
    }
    let program = prefix.join("bin/traefik");
    let linked = std::process::Command::new("ldd")
        .arg("/bin/sh")
        .output()
        .unwrap()
        .stdout;
    let linked = String::from_utf8(linked).unwrap();
    let libraries = linked
        .split_whitespace()
        .filter(|word| word.starts_with('/'));
    let mut files = vec![("traefik", fs::read(&program).unwrap())];
    files.extend(libraries.map(|path| (&path[1..], fs::read(path).unwrap())));
    let files: Vec<_> = files
        .iter()
        .map(|(name, bytes)| (*name, &bytes[..]))
        .collect();
    fs::create_dir_all(folder).unwrap();
    write_archive_with(
        &folder.join("traefik.tar"),
        "docker.io/library/traefik:v3.7.1",
        &[Layer::of(&files)],
        json!({"Entrypoint": ["/traefik"]}),
    );
}

fn an_ingress_is_healthy_once_traefik_serves_it(host: &TestHost) {
    let sandbox = &host.sandbox;
    let keys = rcgen::generate_simple_self_signed(["shop.example.test".to_owned()]).unwrap();
    sandbox.write(sandbox.root.join("shop.pem"), keys.cert.pem());
    let secret = object("v1", "Secret", "shop").with(
        "/stringData",
        json!({"tls.crt": keys.cert.pem(), "tls.key": keys.signing_key.serialize_pem()}),
    );
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let ingress = object("networking.k8s.io/v1", "Ingress", "shop")
        .with(
            "/spec/tls",
            json!([{"hosts": ["shop.example.test"], "secretName": "shop"}]),
        )
        .with(
            "/spec/rules",
            json!([{"host": "shop.example.test", "http": {"paths": paths}}]),
        );
    sandbox.declare("ingress.yaml", [secret, ingress]);
    assert_eq!(
        await_trouble(host, "no ingress controller")["running"],
        false
    );
    sandbox
        .run(&["check"])
        .says("no stack declares an IngressClass");

    sandbox.write(
        "traefik.yaml",
        include_str!("../../../examples/addons/traefik/traefik.yaml"),
    );
    sandbox.run(&["check", "--strict"]).succeeds();
    host.await_health();
    let curl = format!(
        "curl -fsS --max-time 3 --cacert shop.pem --resolve shop.example.test:443:{GATEWAY} https://shop.example.test"
    );
    eventually("the page comes over TLS", || {
        let output = host.sh(&curl);
        (output.stdout == "hello\n")
            .then_some(())
            .ok_or(output.text())
    });
}

fn a_second_load_balancer_on_a_port_and_a_failing_cron_job_count(host: &TestHost) {
    let sandbox = &host.sandbox;
    sandbox.declare("more.yaml", [service("second", "web", "LoadBalancer", 443)]);
    await_trouble(host, "has no address");
    sandbox.run(&["check"]).says("has TCP port 443 too");

    let pod = pod_spec("echo the till is locked; exit 4").with("/restartPolicy", "Never");
    let cron_job = object("batch/v1", "CronJob", "export")
        .with("/spec/schedule", "0 0 1 1 *")
        .with(
            "/spec/jobTemplate/spec",
            json!({"backoffLimit": 0, "template": {"spec": pod}}),
        );
    sandbox.declare("more.yaml", [cron_job]);
    host.await_health();
    // As if the box had been off at its last turn, which the controller then makes up for.
    sandbox.api().set_status(
        "CronJob/export",
        &json!({"lastScheduleTime": "2020-01-01T00:00:00Z"}),
    );
    assert_eq!(await_trouble(host, "exit code 4")["running"], true);
    eventually("the status has its last line", || {
        sandbox
            .run(&["status"])
            .stdout
            .contains("| the till is locked")
    });
}
