//! Real containers under a real kubelet, each test on a [`TestHost`] of its own. Starting a node takes the most time,
//! so one test tells a story in steps.

mod backups;
mod bundles;
mod canary;
mod disk;
mod distributions;
mod first_run;
mod health;
mod identity;
mod images;
mod joining;
mod kills;
mod network;
mod outages;
mod preflight;
mod processes;
mod pulls;
mod restarts;
mod sccs;
mod shields;
mod shutdown;
mod volumes;
mod workloads;

use serde_json::{Value, json};

use crate::support::{BUSYBOX, Output, TestHost, each, eventually};

/// `ctr`, on the node's containerd.
const CTR: &str = "ctr --address /run/trueup-node/containerd.sock";

/// A pod with one container, `main`, that runs a shell script. It ends at once when it is deleted.
fn pod_spec(script: &str) -> Value {
    json!({
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]}],
    })
}

/// Serves `page` on port 8080.
fn web_server(page: &str) -> Value {
    let mut spec = pod_spec(&format!(
        "echo {page} >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
    ));
    spec["containers"][0]["readinessProbe"] =
        json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30});
    spec
}

/// A Deployment, DaemonSet or StatefulSet whose pods have the label `app: NAME`.
fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

/// `port` leads to port 8080 of the pods of `app`.
fn service(name: &str, app: &str, kind: &str, port: u16) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"type": kind, "selector": {"app": app}, "ports": [{"name": "http", "port": port, "targetPort": 8080}]},
    })
}

/// A database. As a user that is not root, it adds a line to a file on its volume at each start, and serves that file.
fn database() -> Value {
    let mut pod = pod_spec(
        "echo started >>/data/index.html; sync /data/index.html; exec httpd -f -p 8080 -h /data",
    );
    pod["securityContext"] = json!({"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000});
    pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let mut set = workload("StatefulSet", "db", pod);
    set["spec"]["serviceName"] = "db".into();
    set["spec"]["volumeClaimTemplates"] = json!([{
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    }]);
    set
}

/// Writes one stack.
fn declare(host: &TestHost, stack: &str, objects: &[Value]) {
    let documents: Vec<_> = objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect();
    host.sandbox
        .write(format!("{stack}.yaml"), documents.concat());
}

#[track_caller]
fn await_page(host: &TestHost, url: &str, page: &str) {
    eventually(&format!("{url} says {page:?}"), || match host.curl(url) {
        Ok(found) if found == page => Ok(()),
        other => Err(other),
    });
}

/// Waits until the script succeeds in a pod, such as `db-0` or `-nshop deploy/web`, and gives what it printed.
#[track_caller]
fn in_pod(host: &TestHost, pod: &str, script: &str) -> String {
    eventually(&format!("`{script}` works in {pod}"), || {
        let mut kubectl = host.sandbox.kubectl_command();
        kubectl.arg("exec").args(pod.split(' '));
        let output = Output::of(kubectl.args(["--", "timeout", "10", "sh", "-ec", script]));
        match output.code {
            0 => Ok(output.stdout.trim_end().to_owned()),
            _ => Err(output.text()),
        }
    })
}

/// Waits for a notice in the status that holds `words`.
#[track_caller]
fn await_notice(host: &TestHost, words: &str) {
    host.sandbox
        .status_when(&format!("a notice says {words:?}"), |status| {
            each(&status["notices"]).any(|notice| notice.to_string().contains(words))
        });
}
