//! Tries DNS and the apiserver as a pod does. A firewall that we know nothing of may stand in between, and a server
//! that hangs still counts as ready.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::attachments::Attachments;
use super::cni::BRIDGE;
use super::ports::DNS_PORT;
use super::wanted::Firewall;
use crate::control_plane::{CLUSTER_DOMAIN, Network};
use crate::diagnostic::Diagnostic;
use crate::node::round::Round;
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-probe";
const INTERVAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);
const LIMIT: Duration = Duration::from_secs(1);
/// A shorter failure may be a reload of the firewall, which is about to be made up for.
const PATIENCE: Duration = Duration::from_secs(3);
/// One pod may have a firewall of its own, as under a service mesh.
const MOST_PODS: usize = 3;

/// Ready once it has a verdict, so that no box passes for healthy untried.
pub async fn run(
    firewall: Firewall,
    round: Arc<Round>,
    ready: Ready,
) -> anyhow::Result<Infallible> {
    let (mut failing_since, mut has_verdict) = (None, false);
    loop {
        let (began, its_round, pods) = (Instant::now(), round.clone(), firewall.attachments());
        let problem = blocking(move || look(&its_round, &pods)).await;
        failing_since = problem.as_ref().and(failing_since.or(Some(began)));
        if failing_since.is_none_or(|since: Instant| since.elapsed() >= PATIENCE) {
            round.report_outage(NAME, problem.as_slice());
            if !std::mem::replace(&mut has_verdict, true) {
                ready.signal();
            }
        }
        tokio::time::sleep(if problem.is_some() { RETRY } else { INTERVAL }).await;
    }
}

/// A server that does not listen is for its own service to report.
fn look(round: &Round, pods: &Attachments) -> Option<Diagnostic> {
    let gateway = round.config().node.gateway();
    let unreachable = |name: &str, server: SocketAddr| {
        Diagnostic::new(format!("pods cannot reach {name} on {server}")).with_remedy(format!(
            "have the machine's firewall accept what comes in from {BRIDGE}, and what is forwarded from and to it"
        ))
    };
    let dns = SocketAddr::from((gateway, DNS_PORT));
    let from_pods = works_for_pods(pods, move || resolves(dns));
    if from_pods != Some(true) {
        if !resolves(dns) {
            let silent =
                Diagnostic::new(format!("DNS on {dns} does not resolve the cluster's names"))
                    .with_remedy("see what coredns says in `journalctl -u trueup-node`");
            return listens(dns).then_some(silent);
        }
        if from_pods == Some(false) {
            return Some(unreachable("DNS", dns));
        }
    }
    // Pods go by way of its Service, so this tries kube-proxy's rules too.
    let network = Network::of(round.config());
    let server = network.relayed_apiserver()?;
    let service = SocketAddr::from((network.kubernetes_service_address()?, 443));
    let is_cut_off = !works_for_pods(pods, move || listens(service))?
        && listens(server)
        && listens((gateway, server.port()).into());
    is_cut_off.then(|| unreachable("the apiserver", service))
}

/// `None` if there is no pod to try it from.
fn works_for_pods(
    pods: &Attachments,
    test: impl Fn() -> bool + Copy + Send + 'static,
) -> Option<bool> {
    let tries = pods.values().filter_map(|pod| within(&pod.network, test));
    let mut tries = tries.take(MOST_PODS).peekable();
    tries.peek()?;
    Some(tries.any(|works| works))
}

/// `None` if the pod has gone.
fn within(network: &Path, test: impl FnOnce() -> bool + Send + 'static) -> Option<bool> {
    let network = File::open(network).ok()?;
    // The thread stays in the pod's network, so it must not be one of a pool.
    let visitor = std::thread::Builder::new().spawn(move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).ok()?;
        Some(test())
    });
    visitor.ok()?.join().ok()?
}

fn listens(server: SocketAddr) -> bool {
    TcpStream::connect_timeout(&server, LIMIT).is_ok()
}

/// Whether it gives an address for the one Service that every cluster has.
fn resolves(server: SocketAddr) -> bool {
    // RFC 1035: an id, "recursion desired" and one question; then the name, of type A and class IN.
    let mut query = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in format!("kubernetes.default.svc.{CLUSTER_DOMAIN}").split('.') {
        query.push(label.len() as u8);
        query.extend(label.bytes());
    }
    query.extend([0, 0, 1, 0, 1]);
    let ask = || -> io::Result<bool> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(server)?;
        socket.set_read_timeout(Some(LIMIT))?;
        socket.send(&query)?;
        let mut header = [0; 12];
        socket.recv(&mut header)?;
        let (error, answers) = (header[3] & 0xf, [header[6], header[7]]);
        Ok(error == 0 && answers != [0, 0])
    };
    ask().unwrap_or(false)
}
