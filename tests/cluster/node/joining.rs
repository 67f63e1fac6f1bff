//! The manual's steps for joining a kubelet that trueup does not run.

use std::fs;

use serde_json::{Value, json};

use super::{CTR, pod_spec};
use crate::support::{BUSYBOX, Signal, TestHost, eventually};

/// The code blocks of that section, in order.
fn steps() -> Vec<String> {
    let manual = include_str!("../../../docs/reference/control-plane.md");
    let (_, section) = manual.split_once("\n## Joining a kubelet\n").unwrap();
    let blocks = section.split("```").skip(1).step_by(2);
    let unindent = |block: &str| {
        block
            .lines()
            .skip(1)
            .map(|line| line.strip_prefix("   ").unwrap_or(line).to_owned() + "\n")
            .collect()
    };
    blocks.map(unindent).collect()
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_kubelet_joins_by_the_steps_of_the_manual() {
    let [daemon_config, credentials, kubelet_config, kubelet] = &steps()[..] else {
        panic!("the manual has other steps");
    };
    let host = TestHost::boot();
    let sandbox = &host.sandbox;
    host.sh("ip address add 192.0.2.11/24 dev eth0; mkdir -p /etc/kubernetes")
        .succeeds();
    sandbox.configure(serde_yaml::from_str::<Value>(daemon_config).unwrap());
    start_a_runtime(&host);

    let state_dir = sandbox.state_dir.to_str().unwrap();
    host.sh(&credentials.replace("/var/lib/trueup", state_dir))
        .succeeds();
    host.sh("mv kubelet.kubeconfig ca.crt /etc/kubernetes")
        .succeeds();
    fs::write(host.path("/etc/kubernetes/kubelet.yaml"), kubelet_config).unwrap();
    // The host has no default route to take an address from, and its disk is shared.
    let for_this_host =
        "--node-ip 192.0.2.10 --eviction-hard 'nodefs.available<1Mi' --image-gc-high-threshold 100";
    host.spawn(host.command([
        "sh",
        "-c",
        &format!("exec {} {for_this_host}", kubelet.trim()),
    ]));

    let mut spec = pod_spec("echo joined; sleep 1000");
    spec["nodeSelector"] = json!({"kubernetes.io/hostname": "press-08"});
    sandbox.write(
        "pod.yaml",
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}),
    );
    let api = sandbox.api();
    eventually("the pod runs", || {
        api.object("Pod/a")["status"]["phase"] == "Running"
    });
    eventually("it has logged", || {
        sandbox.kubectl(&["logs", "a"]).stdout.contains("joined")
    });
}

/// The manual takes a working containerd with a pod network for granted. One run of the node leaves the makings of one.
fn start_a_runtime(host: &TestHost) {
    host.start_node();
    host.start_daemon();
    let list = format!("{CTR} --connect-timeout 1s -n k8s.io images list --quiet");
    let has_images = || {
        let listed = host.sh(&list).stdout;
        listed.contains(BUSYBOX) && listed.contains("pause")
    };
    eventually("the images are in", has_images);
    host.end("trueup node", Signal::TERM);
    // The node's own plugin gives a pod its network only while the node runs.
    let ipam = json!({"type": "host-local", "dataDir": "/run/leases", "ranges": [[{"subnet": "10.88.0.0/24"}]]});
    let plugins = json!([{"type": "bridge", "bridge": "pods0", "ipam": ipam}]);
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins});
    let file = host.path("/run/trueup-node/cni/trueup.conflist");
    fs::write(file, network.to_string()).unwrap();
    host.sh("mkdir -p /run/containerd; ln -s /run/trueup-node/containerd.sock /run/containerd/containerd.sock").succeeds();
    host.spawn(host.command(["containerd", "--config", "/run/trueup-node/containerd.toml"]));
    eventually("containerd answers", has_images);
    eventually("the apiserver is ready", || host.sandbox.api().is_ready());
}
