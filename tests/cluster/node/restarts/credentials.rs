//! Credentials end under running pods.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::control_plane::credentials::{print_kubeconfig, set_serial};
use crate::node::processes::{await_every_process, containers};
use crate::node::{declare, in_pod, service, web_server, workload};
use crate::support::{TestHost, eventually};

/// What the kubelet answers to the holder of this kubeconfig.
fn kubelets_answer(host: &TestHost, kubeconfig: &std::path::Path) -> String {
    let file: Value = serde_yaml::from_slice(&fs::read(kubeconfig).unwrap()).unwrap();
    let pem = ["client-certificate-data", "client-key-data"].map(|field| {
        let encoded = file["users"][0]["user"][field].as_str().unwrap();
        BASE64_STANDARD.decode(encoded).unwrap()
    });
    fs::write(host.sandbox.root.join("client.pem"), pem.concat()).unwrap();
    let ask = "curl -s --cacert state/pki/ca.crt --cert client.pem -o /dev/null -w '%{http_code}' https://10.213.0.1:10250/pods";
    host.sh(ask).stdout
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn the_kubelet_refuses_an_ended_kubeconfig_too_and_no_container_restarts() {
    let host = TestHost::boot();
    let sandbox = &host.sandbox;
    sandbox.configure(json!({"components": {"defaultSccs": {"enforcement": "warn"}}}));
    let page = |name| {
        [
            workload("Deployment", name, web_server(name)),
            service(name, name, "ClusterIP", 80),
        ]
    };
    declare(&host, "web", &page("web"));
    host.start();
    host.await_health();
    let leaked = print_kubeconfig(sandbox, "leaked");
    assert_eq!(kubelets_answer(&host, &leaked), "200");
    let before = containers(&host);

    set_serial(sandbox, 1);
    eventually("the kubelet refuses it", || {
        kubelets_answer(&host, &leaked) == "401"
    });
    await_every_process(&host, "the serial was raised");
    // This takes the controllers, the scheduler, the kubelet, DNS and the Service's rules.
    declare(&host, "late", &page("late"));
    assert_eq!(in_pod(&host, "deploy/web", "wget -qO- late"), "late");
    host.await_health();
    assert!(containers(&host).is_superset(&before));
}
