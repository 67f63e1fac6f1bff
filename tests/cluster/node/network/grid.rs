//! The pods `a`, `b` and `c` in each of the namespaces `x`, `y` and `z`, and real connections between them all.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::model::End;
use super::policy;
use crate::node::pod_spec;
use crate::support::objects::{Manifest, namespace, object};
use crate::support::{Api, Network, TestHost, eventually};

pub const NAMESPACES: [&str; 3] = ["x", "y", "z"];
pub const PODS: [&str; 3] = ["a", "b", "c"];
const PORTS: [u16; 2] = [80, 81];
const LIMIT: Duration = Duration::from_secs(2);

/// A connection's source, target, protocol and port, such as `("x/a", "y/b", "TCP", 80)`.
pub type Probe = (String, String, &'static str, u16);

pub struct Grid {
    api: Api,
    pub pods: Vec<GridPod>,
    /// Two pods in a namespace of their own. Their policy is written last, and so shows when the others are in force.
    witnesses: [GridPod; 2],
    policies: Vec<Value>,
    /// A port that is never used twice, or the kernel would take a datagram for part of an earlier exchange.
    fresh_port: Cell<u16>,
}

pub struct GridPod {
    /// The pod's name, such as `x/a`.
    pub name: String,
    pub address: Ipv4Addr,
    pub network: Network,
    tcp: [TcpListener; 2],
    udp: [UdpSocket; 2],
}

/// Creates a pod. Its ports `web` and `names` are 81 if it is called `c`, and else 80.
pub fn create_pod(api: &Api, namespace: &str, name: &str) {
    let port = if name == "c" { 81 } else { 80 };
    let mut spec = pod_spec("exec sleep 9999");
    spec["containers"][0]["ports"] = json!([
        {"name": "web", "containerPort": port},
        {"name": "names", "containerPort": port, "protocol": "UDP"},
    ]);
    let pod = object("v1", "Pod", name).with("/metadata/namespace", namespace);
    eventually("the namespace has its account", || {
        api.exists(&format!("ServiceAccount/{namespace}/default"))
    });
    api.create(&pod.with("/metadata/labels/pod", name).with("/spec", spec));
}

impl GridPod {
    pub fn of(host: &TestHost, name: &str) -> Self {
        let (address, network) = host.pod_network(name);
        let (tcp, udp) = network.within(|| {
            let tcp = PORTS.map(|port| TcpListener::bind((address, port)).unwrap());
            (tcp, PORTS.map(|it| UdpSocket::bind((address, it)).unwrap()))
        });
        for (tcp, udp) in tcp.iter().zip(&udp) {
            tcp.set_nonblocking(true).unwrap();
            udp.set_nonblocking(true).unwrap();
        }
        Self {
            name: name.into(),
            address,
            network,
            tcp,
            udp,
        }
    }

    /// Takes all that has arrived, and sends each datagram back. Gives their number.
    pub fn answer(&self) -> usize {
        let mut datagrams = 0;
        for (tcp, udp) in self.tcp.iter().zip(&self.udp) {
            while tcp.accept().is_ok() {}
            while let Ok((_, sender)) = udp.recv_from(&mut [0]) {
                datagrams += 1;
                udp.send_to(b"!", sender).unwrap();
            }
        }
        datagrams
    }
}

impl Grid {
    pub fn on(host: &TestHost) -> Self {
        let api = host.sandbox.api();
        let mut names = Vec::new();
        for space in NAMESPACES {
            api.create(&namespace(space).with("/metadata/labels/ns", space));
            for pod in PODS {
                create_pod(&api, space, pod);
                names.push(format!("{space}/{pod}"));
            }
        }
        create_pod(&api, "default", "a");
        create_pod(&api, "default", "b");
        api.apply(&policy("default", "witness", json!({"podSelector": {}})));
        Self {
            pods: names.iter().map(|name| GridPod::of(host, name)).collect(),
            witnesses: ["default/a", "default/b"].map(|name| GridPod::of(host, name)),
            api,
            policies: Vec::new(),
            fresh_port: Cell::new(1024),
        }
    }

    pub fn pod(&self, name: &str) -> &GridPod {
        self.pods.iter().find(|pod| pod.name == name).unwrap()
    }

    /// The pods as the apiserver has them now, in the order of `pods`.
    pub fn ends(&self) -> Vec<End> {
        let end = |pod: &GridPod| End {
            pod: self.api.object(&format!("Pod/{}", pod.name)),
            namespace: self.api.object(&format!("Namespace/{}", &pod.name[..1])),
        };
        self.pods.iter().map(end).collect()
    }

    /// Sets the label `tier` of `x` or `x/a`. Null removes it.
    pub fn set_tier(&self, name: &str, tier: &Value) {
        let kind = if name.contains('/') {
            "Pod"
        } else {
            "Namespace"
        };
        let patch = json!({"metadata": {"labels": {"tier": tier}}});
        self.api.patch(&format!("{kind}/{name}"), "tests", &patch);
    }

    /// Puts these in place of the last ones, and waits until they are in force.
    pub fn enforce(&mut self, policies: &[Value]) {
        for old in std::mem::replace(&mut self.policies, policies.into()) {
            if policies
                .iter()
                .all(|new| new["metadata"] != old["metadata"])
            {
                self.api.delete(&self.api.path_of(&old));
            }
        }
        for policy in policies {
            // An apply would keep the `policyTypes` that the apiserver gave the last policy of that name.
            let replaced = self.api.send("PUT", &self.api.path_of(policy), policy);
            if replaced.code != 200 {
                self.api.create(policy);
            }
        }
        let [caller, callee] = &self.witnesses;
        let address = (callee.address, self.fresh_port());
        let _listener = callee
            .network
            .within(|| TcpListener::bind(address).unwrap());
        let spec = json!({"podSelector": {}, "ingress": [{"ports": [{"port": address.1}]}]});
        self.api.apply(&policy("default", "witness", spec));
        eventually("the policies are in force", || {
            (caller.network).within(|| TcpStream::connect_timeout(&address.into(), LIMIT))
        });
    }

    fn fresh_port(&self) -> u16 {
        self.fresh_port.replace(self.fresh_port.get() + 1)
    }

    /// The probes between every two pods.
    pub fn probes(&self) -> impl Iterator<Item = Probe> {
        let pairs = (self.pods.iter()).flat_map(|from| self.pods.iter().map(move |to| (from, to)));
        let pairs = pairs.filter(|(from, to)| from.name != to.name);
        pairs.flat_map(|(from, to)| {
            let kinds = ["TCP", "UDP"].into_iter();
            let kinds = kinds.flat_map(|protocol| PORTS.map(|port| (protocol, port)));
            kinds.map(|(protocol, port)| (from.name.clone(), to.name.clone(), protocol, port))
        })
    }

    /// Waits until exactly these get through, and are answered.
    #[track_caller]
    pub fn await_open(&self, what: &str, expected: &BTreeSet<Probe>) {
        eventually(&format!("the connections agree with {what}"), || {
            let open = self.open();
            let wrongly_open: Vec<_> = open.difference(expected).take(5).collect();
            let wrongly_closed: Vec<_> = expected.difference(&open).take(5).collect();
            match open == *expected {
                true => Ok(()),
                false => Err(format!(
                    "open: {wrongly_open:?}; closed: {wrongly_closed:?}"
                )),
            }
        });
    }

    pub fn open(&self) -> BTreeSet<Probe> {
        let mut open = BTreeSet::new();
        let mut senders = Vec::new();
        let own_port = self.fresh_port();
        for from in &self.pods {
            let others = self.pods.iter().filter(|to| to.name != from.name);
            let targets = others.flat_map(|to| PORTS.map(|port| (to, port)));
            from.network.within(|| {
                let sender = UdpSocket::bind((from.address, own_port)).unwrap();
                for (to, port) in targets {
                    sender.send_to(b"?", (to.address, port)).unwrap();
                    if TcpStream::connect_timeout(&(to.address, port).into(), LIMIT).is_ok() {
                        open.insert((from.name.clone(), to.name.clone(), "TCP", port));
                    }
                }
                sender.set_nonblocking(true).unwrap();
                senders.push(sender);
            });
        }
        for pod in &self.pods {
            pod.answer();
        }
        // Not a wait: it gives an answer that should not come the time to do so.
        sleep(Duration::from_millis(20));
        for (from, sender) in self.pods.iter().zip(senders) {
            while let Ok((_, server)) = sender.recv_from(&mut [0]) {
                let to = self.pods.iter().find(|to| to.address == server.ip());
                let to = to.unwrap().name.clone();
                open.insert((from.name.clone(), to, "UDP", server.port()));
            }
        }
        open
    }
}
