//! The processes of a node, for the tests that kill them.

use std::collections::BTreeSet;

use crate::support::{TestHost, each, eventually};

/// The containers' processes, by the kernel's account and not the kubelet's.
pub fn containers(host: &TestHost) -> BTreeSet<String> {
    let listed = host
        .sh("runc --root /run/trueup-node/runc/k8s.io list --format json")
        .succeeds()
        .json();
    let running = each(&listed).filter(|container| container["status"] == "running");
    running
        .map(|container| format!("{} {}", container["id"], container["pid"]))
        .collect()
}

pub fn kill(host: &TestHost, process: &str) {
    host.kill(process);
    // As systemd would.
    match process {
        "trueup run" => host.start_daemon(),
        "trueup node" => host.start_node(),
        _ => {}
    }
}

#[track_caller]
pub fn await_every_process(host: &TestHost, step: &str) {
    eventually(&format!("all is back after {step}"), || {
        let missing = TestHost::PROCESSES
            .into_iter()
            .find(|process| host.pid_of(process).is_none());
        missing.map_or(Ok(()), Err)?;
        let status = host.sandbox.run(&["status", "-o", "json"]);
        let status =
            serde_json::from_str::<serde_json::Value>(&status.stdout).map_err(|_| "no status")?;
        let is_ready = |service: &serde_json::Value| service["state"] == "ready";
        let has_node = each(&status["services"]).any(|service| service["name"] == "kubelet");
        (has_node && each(&status["services"]).all(is_ready))
            .then_some(())
            .ok_or("a service is not ready")
    });
}
