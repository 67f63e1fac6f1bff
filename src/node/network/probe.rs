//! Looks at the gateway as a pod does. A firewall that we know nothing of may stand in between.

use std::convert::Infallible;
use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::attachments::Attachments;
use super::cni::BRIDGE;
use super::ports::DNS_PORT;
use super::wanted::Firewall;
use crate::control_plane::Network;
use crate::diagnostic::Diagnostic;
use crate::node::round::Round;
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-probe";
const INTERVAL: Duration = Duration::from_secs(10);
const LIMIT: Duration = Duration::from_secs(2);
/// One pod may have a firewall of its own, as under a service mesh.
const MOST_PODS: usize = 3;

pub async fn run(
    firewall: Firewall,
    round: Arc<Round>,
    ready: Ready,
) -> anyhow::Result<Infallible> {
    ready.signal();
    let mut has_failed = false;
    loop {
        let (its_round, pods) = (round.clone(), firewall.attachments());
        let problem = blocking(move || look(&its_round, &pods)).await;
        // The first failure may be a reload of the firewall, which is about to be made up for.
        let is_repeated = std::mem::replace(&mut has_failed, problem.is_some());
        round.report_blocking(NAME, problem.filter(|_| is_repeated).as_slice());
        tokio::time::sleep(if has_failed { LIMIT } else { INTERVAL }).await;
    }
}

/// A server that is down is for its own service to report.
fn look(round: &Round, pods: &Attachments) -> Option<Diagnostic> {
    let gateway = round.config().node.gateway();
    let mut servers = vec![("DNS", SocketAddr::from((gateway, DNS_PORT)))];
    if let Some(apiserver) = Network::of(round.config()).relayed_apiserver() {
        servers.push(("the apiserver", (gateway, apiserver.port()).into()));
    }
    let (name, server) = servers.into_iter().find(|(_, server)| {
        let pods = pods.values();
        let tries = pods.filter_map(|pod| answers_from(&pod.network, *server));
        let mut tries = tries.take(MOST_PODS).peekable();
        tries.peek().is_some() && tries.all(|answers| !answers) && answers(*server)
    })?;
    let problem = format!("pods cannot reach {name} on {server}, although this machine can");
    Some(Diagnostic::new(problem).with_remedy(format!(
        "have the machine's firewall accept what comes in from {BRIDGE}, and what is forwarded from and to it"
    )))
}

fn answers(server: SocketAddr) -> bool {
    TcpStream::connect_timeout(&server, LIMIT).is_ok()
}

/// `None` if the pod has gone.
fn answers_from(network: &Path, server: SocketAddr) -> Option<bool> {
    let network = File::open(network).ok()?;
    // The thread stays in the pod's network, so it must not be one of a pool.
    let visitor = std::thread::Builder::new().spawn(move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).ok()?;
        Some(answers(server))
    });
    visitor.ok()?.join().ok()?
}
