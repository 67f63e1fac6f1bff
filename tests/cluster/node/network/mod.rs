//! Who reaches what: from the machine's networks, and among the pods.

mod closed;
mod firewalls;
mod first_packet;
mod forgery;
mod grid;
mod model;
mod policies;
mod upgrade;

use serde_json::{Value, json};

use super::{await_page, declare, in_pod, service, web_server, workload};
use crate::support::objects::{Manifest, object};
use crate::support::{Neighbour, TestHost, eventually};

/// A LoadBalancer's, a NodePort and a hostPort.
const PUBLISHED: [u16; 3] = [80, 30080, 8081];

fn policy(namespace: &str, name: &str, spec: Value) -> Value {
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", name);
    (policy.with("/metadata/namespace", namespace)).with("/spec", spec)
}

/// `web` says `hello` on each published port, and on the ClusterIP 10.96.0.80. `client` is there to ask it.
fn declare_shop(host: &TestHost) {
    let ports = json!([{"containerPort": 8080, "hostPort": 8081}]);
    let mut web = web_server("hello");
    web["containers"][0]["ports"] = ports;
    let outer = service("outer", "web", "LoadBalancer", 80);
    let objects = [
        workload("Deployment", "web", web),
        workload("Deployment", "client", web_server("client")),
        service("web", "web", "ClusterIP", 80).with("/spec/clusterIP", "10.96.0.80"),
        outer.with("/spec/ports/0/nodePort", 30080),
    ];
    declare(host, "shop", &objects);
}

#[track_caller]
fn the_shop_works(host: &TestHost, office: &Neighbour) {
    for port in PUBLISHED {
        eventually(&format!("the office gets the page on port {port}"), || {
            office.get(port, "/").map(|page| assert_eq!(page, "hello"))
        });
    }
    await_page(host, "http://127.0.0.1:30080", "hello");
    await_page(host, "http://127.0.0.1:8081", "hello");
    // By DNS, through a Service, and back to itself.
    assert_eq!(in_pod(host, "deploy/client", "wget -qO- web"), "hello");
    assert_eq!(in_pod(host, "deploy/web", "wget -qO- web"), "hello");
    in_pod(host, "deploy/client", "nc -w 3 10.96.0.1 443 </dev/null");
    let outside = format!("wget -qO- {}:{}", Neighbour::ADDRESS, Neighbour::PORT);
    assert_eq!(in_pod(host, "deploy/client", &outside), "neighbour");
}
