//! The kubelet.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::machine::{Capability, runs_systemd};
use super::network::{KUBELET_PORT, accepts_connections};
use super::paths::{CONTAINERD_SOCKET, RUN_DIR, in_run_dir};
use super::round::Round;
use super::shields::Reserve;
use super::{containers, dns};
use crate::config::Footprint;
use crate::control_plane::{CLUSTER_DOMAIN, NodeRole};
use crate::diagnostic::Diagnostic;
use crate::panics::blocking;
use crate::programs::Tool;
use crate::supervise::{Flags, LogRules, ServerSpec, Serving};

pub const NAME: &str = Tool::Kubelet.name();
pub const PORT: u16 = KUBELET_PORT;
pub const HEALTH_PORT: u16 = 10248;
const CONFIG: &str = "kubelet.json";
/// While this file is in the run directory, the kubelet is not started.
const HELD: &str = "pods-stopped";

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
    until_released(&round).await;
    let spec = blocking(move || prepare(&round)).await?;
    Ok(Serving::until(spec.start().await?, std::future::pending()))
}

/// Kills the kubelet from outside the node's process, and keeps it down until [`release`]. Blocks.
pub fn hold() -> anyhow::Result<()> {
    let marker = in_run_dir(HELD);
    File::create(&marker).with_context(|| format!("cannot write {}", marker.display()))?;
    containers::kill_processes(NAME, &format!("--config={}", in_run_dir(CONFIG).display()))
}

/// Lets the kubelet start again. It is called at each start of the node's process. Blocks.
pub fn lift_hold() -> io::Result<()> {
    let marker = in_run_dir(HELD);
    if marker.exists() {
        fs::remove_file(marker)?;
    }
    Ok(())
}

async fn until_released(round: &Round) {
    while in_run_dir(HELD).exists() {
        let problem = Diagnostic::new("the pods were stopped for a shutdown")
            .with_remedy("to start them again, run `systemctl restart trueup-node`");
        round.report(HELD, &[problem]);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    round.report(HELD, &[]);
}

fn prepare(round: &Round) -> anyhow::Result<ServerSpec> {
    let node = &round.config().node;
    // The kubelet reads the file of this name in its working directory.
    round.write("config.json", &round.registries().logins_by_path())?;
    let mut flags = Flags::default();
    flags
        .path("config", round.write(CONFIG, &config(round)?.to_string())?)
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
        timer_slack: round.footprint() == Footprint::Small,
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
    let reserve = Reserve::of_this_machine(round.footprint())?;
    Ok(json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": node.internal_address(),
        "port": PORT,
        "healthzPort": HEALTH_PORT,
        "authentication": {"x509": {"clientCAFile": round.write("client-ca.crt", credentials.client_authority())?}},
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
        // By default, no pod without requests could start for five minutes after an eviction.
        "evictionPressureTransitionPeriod": "15s",
        "systemReserved": {"memory": reserve.memory.to_string(), "pid": reserve.process_ids.to_string()},
        "podPidsLimit": reserve.process_ids_per_pod,
    }))
}
