//! The embedded control plane: its processes, and who may do what.

pub mod credentials;

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const SERVERS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

/// One entry of the status's `services`, or null.
pub fn service(sandbox: &Sandbox, name: &str) -> Value {
    let status = sandbox.status();
    status["services"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|service| service["name"] == name)
        .cloned()
        .into()
}

#[track_caller]
pub fn ready_after(sandbox: &Sandbox, name: &str, restarts: u64) {
    eventually(
        &format!("{name} is ready after {restarts} restarts"),
        || {
            let service = service(sandbox, name);
            if service["state"] == "ready" && service["restarts"] == restarts {
                Ok(())
            } else {
                Err(service)
            }
        },
    );
}

fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
}

#[test]
fn every_server_works_beside_another_daemon_comes_back_when_killed_and_dies_with_the_daemon() {
    shared_cluster();
    let mut sandbox = Sandbox::with_defaults();
    sandbox.state_dir = sandbox.root.join("longer-than-a-socket-address-".repeat(5));
    sandbox.kubeconfig = sandbox.state_dir.join("admin.kubeconfig");
    let plane = json!({"bindAddress": "127.0.0.2", "subjectAltNames": ["edge.example"]});
    sandbox.configure(json!({"stateDir": sandbox.state_dir, "controlPlane": plane}));
    let daemon = sandbox.start();
    assert_eq!(
        sandbox.state_dir.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    sandbox.run(&["run"]).exits(1).says("another trueup");

    assert!(
        sandbox
            .run(&["kubeconfig"])
            .stdout
            .contains("https://127.0.0.2:")
    );
    let as_named = |name| {
        Output::of(sandbox.kubectl_command().args([
            "--tls-server-name",
            name,
            "get",
            "--raw",
            "/livez",
        ]))
    };
    as_named("edge.example").succeeds();
    as_named("other.example")
        .exits(1)
        .says("certificate is valid for");

    // Last first: a controller-manager that is still starting gives up when its apiserver goes.
    for name in SERVERS.into_iter().rev() {
        ready_after(&sandbox, name, 0);
        daemon.signal_child(name, Signal::KILL);
        ready_after(&sandbox, name, 1);
    }
    sandbox.kubectl(&["create", "deployment", "web", "--image=web"]);
    eventually(
        "one controller makes a pod and the other finds it no node",
        || {
            sandbox
                .api()
                .list("Pod")
                .iter()
                .any(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
        },
    );

    let children = SERVERS.map(|name| daemon.child_pid(name).unwrap());
    sandbox.configure(json!({"controlPlane": {"scheduler": {"enabled": false}}}));
    eventually("the scheduler is turned off", || {
        !is_running(children[3]) && service(&sandbox, "kube-scheduler").is_null()
    });
    assert!(children[..3].iter().all(|pid| is_running(*pid)));
    daemon.kill();
    eventually("no child is left", || !children.into_iter().any(is_running));
}

#[test]
fn a_port_in_use_is_named_before_anything_starts() {
    let sandbox = Sandbox::embedded();
    let port = sandbox.config()["controlPlane"]["port"].as_u64().unwrap() as u16;
    let _taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
    sandbox
        .run(&["run"])
        .exits(1)
        .says(&format!("127.0.0.1:{port}: address already in use"));
    assert!(!sandbox.state_dir.join("etcd").exists());
}

#[test]
fn a_server_that_cannot_start_gives_its_own_cause() {
    let sandbox = Sandbox::embedded();
    sandbox.configure(
        json!({"controlPlane": {"extraArgs": {"etcd": ["--no-such=1"], "apiserver": ["--nor-this=1"]}}}),
    );
    sandbox
        .run(&["apply"])
        .exits(1)
        .says("flag provided but not defined: -no-such");
    sandbox.configure(json!({"controlPlane": {"extraArgs": {"etcd": null}}}));
    let _daemon = Daemon::spawn(sandbox.command(["run"]), &sandbox.log_file);
    eventually("the log has the cause", || {
        sandbox.log().contains("unknown flag: --nor-this")
    });
    eventually("the status has it too", || {
        service(&sandbox, "kube-apiserver")["message"]
            .to_string()
            .contains("--nor-this")
    });
}

#[test]
fn without_credentials_only_health_is_answered() {
    let cluster = shared_cluster();
    let mut file: Value = cluster.run(&["kubeconfig", "-o", "json"]).succeeds().json();
    file["users"][0]["user"] = json!({});
    let sandbox = Sandbox::offline();
    let anonymous = Api::connect(&sandbox.write(sandbox.root.join("anonymous"), file));
    let code = |path| anonymous.send("GET", path, &Value::Null).code;
    assert_eq!(["/readyz", "/livez", "/healthz"].map(code), [200; 3]);
    assert_eq!(["/version", "/api", "/api/v1/secrets"].map(code), [401; 3]);
}

#[test]
fn a_kubelets_kubeconfig_registers_its_own_node_and_can_do_no_more() {
    let sandbox = Sandbox::offline();
    let name = format!("{}.example", sandbox.name);
    let printed = shared_cluster()
        .run(&["kubeconfig", "--node", &name])
        .succeeds()
        .stdout;
    let kubelet = Api::connect(&sandbox.write(sandbox.root.join("kubelet"), printed));
    let registered = kubelet.send("POST", "/api/v1/nodes", &node(&name));
    shared_cluster()
        .api()
        .send("DELETE", &format!("/api/v1/nodes/{name}"), &Value::Null);
    registered.succeeds();
    assert_eq!(
        kubelet.send("POST", "/api/v1/nodes", &node("another")).code,
        403
    );
    assert_eq!(
        kubelet
            .send(
                "GET",
                "/api/v1/namespaces/kube-system/secrets",
                &Value::Null
            )
            .code,
        403
    );

    shared_cluster()
        .run(&["kubeconfig", "--node", "Not A Name"])
        .exits(2);
    sandbox
        .run(&["kubeconfig"])
        .exits(1)
        .says("holds no control plane");
}

#[test]
fn secrets_are_encrypted_in_etcd() {
    let sandbox = Sandbox::attached();
    for kind in [&["secret", "generic"][..], &["configmap"]] {
        sandbox.kubectl(
            &[
                &["create"],
                kind,
                &["at-rest", "--from-literal=key=tell-nobody"],
            ]
            .concat(),
        );
    }
    let stored = |resource| {
        let key = format!("/registry/{resource}/{}/at-rest", sandbox.namespace);
        etcdctl(&shared_cluster().state_dir, &["get", &key], "")
            .succeeds()
            .stdout
    };
    assert!(stored("configmaps").contains("tell-nobody"));
    assert!(
        stored("secrets").contains("k8s:enc:secretbox")
            && !stored("secrets").contains("tell-nobody")
    );
}

/// Talks to an embedded etcd in the way that the manual gives.
pub fn etcdctl(state_dir: &Path, args: &[&str], input: &str) -> Output {
    let mut command = std::process::Command::new(programs::path("etcdctl"));
    command
        .current_dir(state_dir.join("run"))
        .arg("--endpoints=unix://etcd-client:0")
        .args(args);
    Output::with_input(&mut command, input)
}
