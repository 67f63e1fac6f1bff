//! A node with many pods, first with no NetworkPolicy and then with two for each pod.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::contenders::poll;
use crate::process::Process;
use crate::report::{Case, Report, Unit};
use crate::support::objects::{Manifest, object};
use crate::support::{Api, BUSYBOX, Network, TestHost, eventually, eventually_within};

const SAMPLES: usize = 15;
const TRANSFER_MIB: usize = 2048;
const SETTLE: Duration = Duration::from_secs(5);
const PODS_OF_AN_APP: usize = 2;

pub fn run(report: &Report, pods: usize) {
    let host = TestHost::boot();
    host.start();
    let api = host.sandbox.api();
    eventually("pods can be made", || api.exists("ServiceAccount/default"));
    let apps = pods / PODS_OF_AN_APP;
    for number in 0..pods {
        api.create(&pod(
            &format!("p{number}"),
            number % apps,
            "exec sleep 99999",
        ));
    }
    eventually_within(Duration::from_secs(900), "all pods run", || {
        let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
        api.list("Pod").iter().all(is_running)
    });
    let (_, client) = host.pod_network("default/p1");
    let (address, server) = host.pod_network("default/p0");
    let bench = Bench {
        case: report.case(&format!("{pods} pods")),
        host: &host,
        api: &api,
        client,
        server,
        address,
    };
    bench.measure("no policy");

    // Each app takes connections from the next three, and makes them to the three before it.
    for app in 0..apps {
        for step in 1..=3 {
            let spec = ingress(app, (app + step) % apps, 8000 + step as u16);
            api.create(&policy(&format!("in-{app}-{step}"), spec));
        }
        let to = [1, 2, 3].map(|step| json!({"podSelector": of_app((app + apps - step) % apps)}));
        let spec =
            json!({"podSelector": of_app(app), "policyTypes": ["Egress"], "egress": [{"to": to}]});
        api.create(&policy(&format!("out-{app}"), spec));
    }
    let who = format!("{} policies", 4 * apps);
    bench.measure(&who);
    bench.edits(&who);
}

struct Bench<'a> {
    case: Case<'a>,
    host: &'a TestHost,
    api: &'a Api,
    /// The network of a pod of app 1.
    client: Network,
    /// The network of a pod of app 0.
    server: Network,
    address: Ipv4Addr,
}

impl Bench<'_> {
    fn measure(&self, who: &str) {
        sleep(SETTLE);
        let listener = self.listen(8001);
        for _ in 0..SAMPLES {
            let time = self.transfer(&listener);
            self.case.time("2 GiB from pod to pod", who, time);
        }
        for number in 0..SAMPLES {
            let name = format!("new-{number}");
            let call = format!("nc {} 8001 </dev/null", self.address);
            let start = Instant::now();
            self.api.create(&pod(&name, 1, &call));
            listener.accept().unwrap();
            let time = start.elapsed();
            self.case.time("new pod to its first connection", who, time);
            self.api.delete(&format!("Pod/{name}"));
            eventually("it has gone", || !self.api.exists(&format!("Pod/{name}")));
        }
        let node = Process(self.host.pid_of("trueup node").unwrap());
        let memory = node.anonymous_bytes();
        (self.case).add("anonymous memory of `node run`", who, Unit::Bytes, memory);
    }

    fn listen(&self, port: u16) -> TcpListener {
        let address = (self.address, port);
        self.server.within(|| TcpListener::bind(address).unwrap())
    }

    fn transfer(&self, listener: &TcpListener) -> Duration {
        let address = listener.local_addr().unwrap();
        let mut sender = self.client.within(|| TcpStream::connect(address).unwrap());
        let (mut receiver, _) = listener.accept().unwrap();
        let start = Instant::now();
        thread::spawn(move || {
            let block = vec![0; 1 << 20];
            (0..TRANSFER_MIB).try_for_each(|_| sender.write_all(&block))?;
            io::Result::Ok(())
        });
        let mut block = vec![0; 1 << 20];
        for _ in 0..TRANSFER_MIB {
            receiver.read_exact(&mut block).unwrap();
        }
        start.elapsed()
    }

    /// Times edits, from before the request to the apiserver until a port that the edit opens takes a connection.
    fn edits(&self, who: &str) {
        for port in (9000..).take(SAMPLES) {
            let _listener = self.listen(port);
            let target = SocketAddr::from((self.address, port));
            assert_eq!(self.client.reaches(&[target]), []);
            sleep(Duration::from_secs(1));
            let start = Instant::now();
            self.api.apply(&policy("in-0-1", ingress(0, 1, port)));
            let is_open = || TcpStream::connect(target).is_ok();
            self.client.within(|| poll("the edit is in force", is_open));
            let time = start.elapsed();
            self.case.time("edit of a policy to in force", who, time);
        }
    }
}

fn of_app(app: usize) -> Value {
    json!({"matchLabels": {"app": format!("a{app}")}})
}

fn ingress(app: usize, from: usize, port: u16) -> Value {
    let rule = json!({"from": [{"podSelector": of_app(from)}], "ports": [{"port": port}]});
    json!({"podSelector": of_app(app), "ingress": [rule]})
}

fn policy(name: &str, spec: Value) -> Value {
    object("networking.k8s.io/v1", "NetworkPolicy", name).with("/spec", spec)
}

fn pod(name: &str, app: usize, script: &str) -> Value {
    let container = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]});
    let spec = json!({"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1});
    let pod = object("v1", "Pod", name).with("/metadata/labels/app", format!("a{app}"));
    pod.with("/spec", spec)
}
