//! The kubelet.

use std::net::Ipv4Addr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::dns;
use super::machine::{Capability, runs_systemd};
use super::network::accepts_connections;
use super::paths::{CONTAINERD_SOCKET, RUN_DIR};
use super::round::Round;
use crate::config::Footprint;
use crate::control_plane::{CLUSTER_DOMAIN, NodeRole};
use crate::panics::blocking;
use crate::programs::Tool;
use crate::supervise::{Flags, LogRules, ServerSpec, Serving};

pub const NAME: &str = Tool::Kubelet.name();
pub const PORT: u16 = 10250;
pub const HEALTH_PORT: u16 = 10248;

const LOG_RULES: LogRules = LogRules {
    // It says the first after each deletion of a pod, and the others as it starts.
    is_harmless: |text| {
        [
            "when try to find container",
            "unknown method RuntimeConfig",
            "Failed to set rlimit",
            "Error getting the current node from lister",
            "error getting node",
            "checkpoint is not found",
            "no imagefs label for configured runtime",
            "invalid capacity 0 on image filesystem",
            "Skipping pod synchronization",
            "unable to find data in memory cache",
            "failed to get summary stats",
            "no relationship found between node",
        ]
        .iter()
        .any(|words| text.contains(words))
    },
    ..LogRules::NONE
};

pub async fn start(round: Arc<Round>) -> anyhow::Result<Serving<'static>> {
    let spec = blocking(move || prepare(&round)).await?;
    Ok(Serving::until(spec.start().await?, std::future::pending()))
}

fn prepare(round: &Round) -> anyhow::Result<ServerSpec> {
    let node = &round.config().node;
    let mut flags = Flags::default();
    flags
        .path(
            "config",
            round.write("kubelet.json", &config(round)?.to_string())?,
        )
        .path(
            "kubeconfig",
            round.write("kubelet.kubeconfig", &round.kubeconfig(NodeRole::Kubelet))?,
        )
        .path("root-dir", round.data_dir().kubelet())
        .path("cert-dir", round.data_dir().kubelet().join("pki"))
        .set("hostname-override", node.node_name())
        .set("node-ip", node.internal_address());
    let mut command = round.programs().command(NAME)?;
    command.args(flags.with(&node.extra_args.kubelet));
    let probe = accepts_connections(Ipv4Addr::LOCALHOST, HEALTH_PORT);
    Ok(ServerSpec {
        log_rules: LOG_RULES,
        // Never containerd, whose containers would inherit its slack timers.
        dozes: round.footprint() == Footprint::Small,
        ..round.server(NAME, command, RUN_DIR.into(), probe)
    })
}

fn config(round: &Round) -> anyhow::Result<Value> {
    let node = &round.config().node;
    let credentials = round.credentials();
    let serving = credentials.of(NodeRole::KubeletServer);
    // The network's own address, the gateway and the broadcast address are no pod's.
    let pod_addresses = (1_u32 << (32 - node.pod_cidr.prefix())) - 3;
    let least_free_memory = match round.footprint() {
        Footprint::Normal => "100Mi",
        // On a box of 512 MB the default would leave nothing for pods.
        Footprint::Small => "20Mi",
    };
    Ok(json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": node.internal_address(),
        "port": PORT,
        "healthzPort": HEALTH_PORT,
        "authentication": {"x509": {"clientCAFile": round.write("ca.crt", credentials.authority())?}},
        "tlsCertFile": round.write("kubelet.crt", &serving.certificate)?,
        "tlsPrivateKeyFile": round.write("kubelet.key", &serving.key)?,
        "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
        "cgroupDriver": if runs_systemd() { "systemd" } else { "cgroupfs" },
        "clusterDNS": [node.gateway()],
        "clusterDomain": CLUSTER_DOMAIN,
        "resolvConf": dns::write_pods_resolv_conf(round)?,
        "maxPods": pod_addresses.min(110),
        "failSwapOn": false,
        "failCgroupV1": false,
        "oomScoreAdj": if Capability::SysResource.is_held() { -999 } else { 0 },
        "makeIPTablesUtilChains": false,
        // It creates this folder, by default under /usr.
        "volumePluginDir": round.data_dir().kubelet().join("volume-plugins"),
        // `node-disk` and `node-images` look after the disk, so the kubelet evicts only for memory.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": least_free_memory},
    }))
}
