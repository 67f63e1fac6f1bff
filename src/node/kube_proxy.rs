//! kube-proxy, which makes Services answer.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::machine::Capability;
use super::network::accepts_connections;
use super::paths::RUN_DIR;
use super::round::Round;
use crate::control_plane::NodeRole;
use crate::panics::blocking;
use crate::programs::Tool;
use crate::supervise::{LogRules, ServerSpec, Serving};

pub const NAME: &str = Tool::KubeProxy.name();
/// A kubelet that starts calls each pod unready until it has probed it again. Until kube-proxy starts, the rules in the
/// kernel go on leading to those pods.
const FIRST_PROBES: Duration = Duration::from_secs(4);
pub const HEALTH_PORT: u16 = 10256;
pub const METRICS_PORT: u16 = 10249;

const LOG_RULES: LogRules = LogRules {
    // It doubts that NodePorts are meant to answer on every address.
    is_harmless: |text| text.contains("configuration may be incomplete or incorrect"),
    ..LogRules::NONE
};

pub async fn start(round: Arc<Round>) -> anyhow::Result<Serving<'static>> {
    if round.is_upgrade() {
        tokio::time::sleep(FIRST_PROBES).await;
    }
    let mut flushes = round.firewall_flushes().subscribe();
    let spec = blocking(move || prepare(&round)).await?;
    // By itself it notices that only after 30 s, and after `iptables -F` not at all.
    let outdated = async move {
        let _ = flushes.changed().await;
        "the firewall was flushed"
    };
    Ok(Serving::until(spec.start().await?, outdated))
}

fn prepare(round: &Round) -> anyhow::Result<ServerSpec> {
    let node = &round.config().node;
    let kubeconfig = round.write(
        "kube-proxy.kubeconfig",
        &round.kubeconfig(NodeRole::KubeProxy),
    )?;
    let config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "hostnameOverride": node.node_name(),
        "bindAddress": node.internal_address(),
        // Only in this mode can a rule of ours lead 127.0.0.1 to the NodePorts.
        "mode": "iptables",
        // Its own way to do that opens loopback on every link, behind one rule that a flush removes.
        "iptables": {"localhostNodePorts": false},
        "clusterCIDR": node.pod_cidr,
        // The kernel sizes the table by the machine's memory, and in a container it cannot be set.
        "conntrack": {"maxPerCore": 0},
        "healthzBindAddress": format!("127.0.0.1:{HEALTH_PORT}"),
        "metricsBindAddress": format!("127.0.0.1:{METRICS_PORT}"),
        "oomScoreAdj": if Capability::SysResource.is_held() { -999 } else { 0 },
    });
    let mut command = round.programs().command(NAME)?;
    command
        .arg("--config")
        .arg(round.write("kube-proxy.json", &config.to_string())?);
    let probe = accepts_connections(Ipv4Addr::LOCALHOST, HEALTH_PORT);
    Ok(ServerSpec {
        log_rules: LOG_RULES,
        ..round.server(NAME, command, RUN_DIR.into(), probe)
    })
}
