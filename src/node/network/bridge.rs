//! Sets the pods' network up, and takes it down.

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::cni::BRIDGE;
use super::{links, rules};
use crate::control_plane::Network;
use crate::node::programs::Programs;
use crate::node::round::Round;
use crate::panics::blocking;
use crate::supervise::Ready;

/// Without one of its own, a bridge takes the lowest of its ports', and pods lose their gateway when that pod ends.
const BRIDGE_MAC: &str = "02:74:72:75:65:00";
/// Marks our route, so that it is found again whatever the range was.
const ROUTE_PROTOCOL: &str = "116";
/// A reload of the firewall drops our rules, and a network manager may drop the route.
const REPAIR_INTERVAL: Duration = Duration::from_secs(60);
const BRIDGE_FILTER: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

/// Of those that the kernel does not load by itself.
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

pub async fn keep_up(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    loop {
        let round = round.clone();
        blocking(move || set_up(&round)).await?;
        ready.signal();
        tokio::time::sleep(REPAIR_INTERVAL).await;
    }
}

/// Leaves alone what is right already, so no pod notices it.
fn set_up(round: &Round) -> anyhow::Result<()> {
    let programs = round.programs();
    let node = &round.config().node;
    for module in missing_modules() {
        programs.output("modprobe", &[module])?;
    }
    // Without the second, a Service's reply from a pod on the same bridge is not translated back.
    for switch in ["/proc/sys/net/ipv4/ip_forward", BRIDGE_FILTER] {
        fs::write(switch, "1").with_context(|| format!("cannot write {switch}"))?;
    }
    let ip = |line: String| programs.output("ip", &line.split(' ').collect::<Vec<_>>());
    if !bridge_exists(programs) {
        ip(format!(
            "link add {BRIDGE} address {BRIDGE_MAC} type bridge"
        ))?;
    }
    let gateway = node.gateway();
    if !links::addresses(programs)?
        .iter()
        .any(|found| found.address == gateway)
    {
        ip(format!(
            "address add {gateway}/{} dev {BRIDGE}",
            node.pod_cidr.prefix()
        ))?;
    }
    ip(format!("link set {BRIDGE} up"))?;
    // With no default route, a connection to a Service would fail before kube-proxy's rules see it.
    if let Some(services) = Network::of(round.config()).service_range() {
        ip(format!(
            "route replace {services} dev lo src {gateway} proto {ROUTE_PROTOCOL}"
        ))?;
    }
    rules::add(programs, node.pod_cidr)
}

fn bridge_exists(programs: &Programs) -> bool {
    programs.output("ip", &["link", "show", BRIDGE]).is_ok()
}

/// Forwarding stays on, since other software may have come to rely on it.
pub fn tear_down(programs: &Programs) -> anyhow::Result<()> {
    // Without our bridge, any rules of a kube-proxy are another distribution's.
    if !bridge_exists(programs) {
        return Ok(());
    }
    // kube-proxy opens this for NodePorts on 127.0.0.1, and guards it with one of the rules that go next.
    fs::write("/proc/sys/net/ipv4/conf/all/route_localnet", "0")?;
    rules::remove(programs)?;
    programs.output(
        "ip",
        &["route", "flush", "dev", "lo", "proto", ROUTE_PROTOCOL],
    )?;
    programs.output("ip", &["link", "delete", BRIDGE])?;
    Ok(())
}
