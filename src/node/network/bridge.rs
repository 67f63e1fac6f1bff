//! Keeps the bridge, the route for Services and the pods' links as they should be, and takes them down.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{sleep, timeout};

use super::attachments::Attachment;
use super::cni::{self, BRIDGE};
use super::links::{self, Link};
use super::netlink::Changes;
use super::wanted::Firewall;
use super::{earlier, firewall, host_firewall, iptables};
use crate::control_plane::Network;
use crate::node::containers;
use crate::node::programs::Programs;
use crate::node::round::Round;
use crate::panics::blocking;
use crate::supervise::Ready;

/// A bridge with no hardware address takes that of a port, and pods lose their gateway when that port's pod ends.
const BRIDGE_MAC: &str = "02:74:72:75:65:00";
/// Marks our route, so that it is found again whatever the range was.
const ROUTE_PROTOCOL: &str = "116";
/// A network manager may drop the route.
const REPAIR_INTERVAL: Duration = Duration::from_secs(60);
/// Each pod that starts or ends changes its link several times.
const SETTLE: Duration = Duration::from_millis(500);
const BRIDGE_FILTER: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

/// The missing kernel modules, of those that the kernel does not load by itself.
pub fn missing_modules() -> impl Iterator<Item = &'static str> {
    let file_systems = fs::read_to_string("/proc/filesystems").unwrap_or_default();
    let modules = [
        ("overlay", file_systems.contains("\toverlay\n")),
        ("br_netfilter", Path::new(BRIDGE_FILTER).exists()),
    ];
    modules
        .into_iter()
        .filter_map(|(module, is_loaded)| (!is_loaded).then_some(module))
}

pub async fn keep_up(
    firewall: Firewall,
    round: Arc<Round>,
    ready: Ready,
) -> anyhow::Result<Infallible> {
    let changes = Changes::of_addresses_and_links()?;
    let mut is_first = true;
    loop {
        let (firewall, round) = (firewall.clone(), round.clone());
        blocking(move || repair(&firewall, &round, is_first)).await?;
        is_first = false;
        ready.signal();
        let _ = timeout(REPAIR_INTERVAL, changes.next()).await;
        sleep(SETTLE).await;
    }
}

fn ip(programs: &Programs, line: &str) -> anyhow::Result<String> {
    programs.output("ip", &line.split(' ').collect::<Vec<_>>())
}

/// Leaves alone what is right already, so no pod notices it.
fn repair(firewall: &Firewall, round: &Round, is_first: bool) -> anyhow::Result<()> {
    let (programs, node) = (round.programs(), &round.config().node);
    for module in missing_modules() {
        programs.output("modprobe", &[module])?;
    }
    let earlier_pods = firewall.attachments();
    let links = links::all(programs)?;
    let addresses = links::addresses(programs)?;
    let mtu = node
        .mtu
        .map_or_else(|| links::least_mtu(&addresses), Into::into);

    let bridge = links.iter().find(|link| link.name == BRIDGE);
    let gateway = node.gateway();
    let has_gateway = (addresses.iter()).any(|it| it.link == BRIDGE && it.address == gateway);
    if bridge.is_none() {
        ip(programs, &format!("link add {BRIDGE} type bridge"))?;
    }
    if is_first || !has_gateway || bridge.is_none_or(|it| !it.is_up() || it.mtu != mtu) {
        // With these, what pods send each other passes the policies, and a Service's reply is translated back.
        let filters = "type bridge nf_call_iptables 1 nf_call_ip6tables 1";
        let settings = format!("address {BRIDGE_MAC} mtu {mtu} up {filters}");
        ip(programs, &format!("link set {BRIDGE} {settings}"))?;
        let address = format!("{gateway}/{}", node.pod_cidr.prefix());
        ip(programs, &format!("address replace {address} dev {BRIDGE}"))?;
        // kube-proxy and our own rules lead 127.0.0.1 to pods. On any other link this would open loopback.
        let switch = format!("/proc/sys/net/ipv4/conf/{BRIDGE}/route_localnet");
        fs::write(&switch, "1").with_context(|| format!("cannot write {switch}"))?;
    }
    // With no default route, a connection to a Service would fail before kube-proxy's rules see it.
    if let Some(services) = Network::of(round.config()).service_range() {
        let route = format!("{services} dev lo src {gateway} proto {ROUTE_PROTOCOL}");
        ip(programs, &format!("route replace {route}"))?;
    }
    cni::write_config(round, mtu)?;

    // A pod that came or went while the links were listed is not judged by that list.
    let pods = firewall.attachments();
    for pod in (pods.values()).filter(|pod| earlier_pods.get(&pod.address) == Some(pod)) {
        let link = links.iter().find(|link| link.name == pod.link);
        if let Err(error) = reconnect(programs, pod, link, mtu) {
            tracing::warn!("the link of {} cannot be repaired: {error:#}", pod.pod());
        }
    }
    Ok(())
}

fn reconnect(
    programs: &Programs,
    pod: &Attachment,
    link: Option<&Link>,
    mtu: u32,
) -> anyhow::Result<()> {
    let Some(link) = link else {
        tracing::warn!("{} has lost its link, and is started again", pod.pod());
        containers::end_sandbox(programs, &pod.sandbox);
        return Ok(());
    };
    let name = &link.name;
    if link.master.as_deref() != Some(BRIDGE) || !link.is_up() {
        ip(programs, &format!("link set {name} master {BRIDGE} up"))?;
        let hairpin = format!("link set {name} type bridge_slave hairpin on");
        ip(programs, &hairpin)?;
    }
    if link.mtu != mtu {
        let (network, mtu) = (format!("--net={}", pod.network.display()), mtu.to_string());
        let inside = [&network, "ip", "link", "set", "eth0", "mtu", &mtu];
        programs.output("nsenter", &inside)?;
        ip(programs, &format!("link set {name} mtu {mtu}"))?;
    }
    Ok(())
}

/// Leaves the machine's routing and firewall as the node found them. Blocks.
pub fn tear_down(programs: &Programs) -> anyhow::Result<()> {
    let has_bridge = links::has_bridge(programs);
    // With no trace of our node, any rules of a kube-proxy are another distribution's.
    if !has_bridge && !firewall::has_run() {
        return Ok(());
    }
    if !firewall::has_run() {
        earlier::undo(programs)?;
    }
    iptables::remove(programs)?;
    host_firewall::leave_firewalld(programs);
    ip(
        programs,
        &format!("route flush dev lo proto {ROUTE_PROTOCOL}"),
    )?;
    if has_bridge {
        ip(programs, &format!("link delete {BRIDGE}"))?;
    }
    firewall::tear_down(programs)
}
