//! The network of a test host, a pod or a neighbour, in which a test can open sockets of its own.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Signal, TestHost, each, eventually};

/// The machine's address on the pods' bridge, by default.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 1);

pub struct Network(File);

impl Network {
    /// `file` is such as `/proc/PID/ns/net`.
    pub fn open(file: impl AsRef<Path>) -> Self {
        Self(File::open(file).unwrap())
    }

    /// The sockets that `work` opens are this network's, also after it has returned.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let moved = scope.spawn(|| {
                move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
                    .unwrap();
                work()
            });
            moved.join().unwrap()
        })
    }

    /// The targets that take a connection from here.
    pub fn reaches(&self, targets: &[SocketAddr]) -> Vec<SocketAddr> {
        let connect = |target| TcpStream::connect_timeout(target, Duration::from_millis(500));
        thread::scope(|scope| {
            let attempt = |target| scope.spawn(move || self.within(|| connect(target).is_ok()));
            let attempts: Vec<_> = targets.iter().map(attempt).collect();
            let outcomes = attempts.into_iter().map(|it| it.join().unwrap());
            let reached = targets.iter().zip(outcomes).filter(|(_, is_open)| *is_open);
            reached.map(|(target, _)| *target).collect()
        })
    }
}

impl TestHost {
    pub fn network(&self) -> Network {
        Network::open(format!("/proc/{}/ns/net", self.init()))
    }

    /// The address and the network of the pod `NAMESPACE/NAME`, once it runs.
    #[track_caller]
    pub fn pod_network(&self, name: &str) -> (Ipv4Addr, Network) {
        let api = self.sandbox.api();
        let pod = eventually(&format!("{name} runs"), || {
            Some(api.object(&format!("Pod/{name}"))).filter(|it| it["status"]["phase"] == "Running")
        });
        let container = eventually("runc lists its container", || {
            let listed = self.sh("runc --root /run/trueup-node/runc/k8s.io list --format json");
            let listed = serde_json::from_str(&listed.stdout).ok()?;
            let id = pod["status"]["containerStatuses"][0]["containerID"].as_str()?;
            let found = each(&listed).find(|it| id.ends_with(it["id"].as_str().unwrap()));
            found.cloned()
        });
        let network = self.path(&format!("/proc/{}/ns/net", container["pid"]));
        let address = pod["status"]["podIP"].as_str().unwrap().parse().unwrap();
        (address, Network::open(network))
    }

    /// Keeps the node's own process from reacting to what `work` does.
    pub fn freeze_node_during(&self, work: impl FnOnce()) {
        let node = Pid::from_raw(self.pid_of("trueup node").unwrap() as i32).unwrap();
        kill_process(node, Signal::STOP).unwrap();
        work();
        kill_process(node, Signal::CONT).unwrap();
    }
}
