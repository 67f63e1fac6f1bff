//! Finds all that would keep a node from working, and changes nothing.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FsWord, StatVfsMountFlags, statfs, statvfs};

use super::credentials::Credentials;
use super::machine::Capability;
use super::network::{self, BRIDGE, Protocol};
use super::paths::{DataDir, data_dir_in_use};
use super::programs::Programs;
use super::trials::{self, OTHER_KERNEL};
use super::trust::Trust;
use super::{dns, kube_proxy, kubelet};
use crate::config::{Cidr, Config, NodeName};
use crate::control_plane::Network;
use crate::diagnostic::Diagnostic;
use crate::disk::Format;

/// The ranges with which the node has run before.
const RANGES: Format = Format {
    name: "ranges",
    version: 1,
};
/// The children of a node that was just killed take a moment to go.
const PORT_RELEASE_LIMIT: Duration = Duration::from_secs(2);
const OVERLAYFS_MAGIC: FsWord = 0x794c_7630;

#[derive(Debug, thiserror::Error)]
#[error("this machine cannot run the node yet, and nothing was changed")]
pub struct Unfit(pub Vec<Diagnostic>);

pub fn run(config: &Config, programs: &Programs, trust: Trust) -> Result<(), Unfit> {
    let mut problems = missing_rights();
    let has_rights = problems.is_empty();
    problems.extend(programs.problems());
    problems.extend(trust.check(&config.node.data_dir).err());
    problems.extend(unfit_data_dir(&config.node.data_dir));
    problems.extend(other_data_dir(&config.node.data_dir));
    problems.extend(attached(config));
    problems.extend(unfit_name(config));
    problems.extend(missing_cgroups());
    problems.extend(missing_modules(programs));
    problems.extend(trials::problems(programs, has_rights));
    problems.extend(address_problems(config, programs));
    problems.extend(taken_ports(config));
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Unfit(problems))
    }
}

fn problem(message: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
    Diagnostic::new(message).with_remedy(remedy)
}

fn missing_rights() -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for (capability, name) in [
        (Capability::SysAdmin, "CAP_SYS_ADMIN"),
        (Capability::NetAdmin, "CAP_NET_ADMIN"),
    ] {
        if !capability.is_held() {
            problems.push(problem(
                format!("this process is root, but lacks {name}"),
                "run it outside any sandbox, or in a privileged container",
            ));
        }
    }
    if let Err(error) = fs::File::open("/dev/kmsg") {
        problems.push(problem(
            format!("the kubelet cannot read /dev/kmsg: {error}"),
            "give the container that device, or link it to /dev/console",
        ));
    }
    problems
}

fn unfit_data_dir(data_dir: &Path) -> Option<Diagnostic> {
    let nearest = data_dir.ancestors().find(|folder| folder.exists())?;
    let cause = if statfs(nearest).ok()?.f_type == OVERLAYFS_MAGIC {
        "lies on overlayfs, which cannot hold containers' own overlays"
    } else if statvfs(nearest)
        .ok()?
        .f_flag
        .contains(StatVfsMountFlags::RDONLY)
    {
        "lies on a read-only file system"
    } else {
        return None;
    };
    Some(problem(
        format!("{} {cause}", data_dir.display()),
        "set node.dataDir to a folder on a writable disk",
    ))
}

/// A containerd with other data would not know the containers that run, and the kubelet would start each again.
fn other_data_dir(data_dir: &Path) -> Option<Diagnostic> {
    let in_use = data_dir_in_use()
        .read_link()
        .ok()
        .filter(|in_use| in_use != data_dir)?;
    let message = format!(
        "pods still use {}, and node.dataDir is {}",
        in_use.display(),
        data_dir.display()
    );
    Some(problem(message, "run `trueup node reset`, or reboot"))
}

fn attached(config: &Config) -> Option<Diagnostic> {
    (!config.embedded()).then(|| {
        problem(
            "the node needs the embedded control plane",
            "leave --kubeconfig out",
        )
    })
}

fn unfit_name(config: &Config) -> Option<Diagnostic> {
    let mut node = config.node.clone();
    let issued = Credentials::read(&config.state_dir).ok();
    node.kept_name = issued.and_then(|issued| issued.node_name());
    let name = node.node_name();
    NodeName::new(&name).is_none().then(|| {
        problem(
            format!("the host name `{name}` cannot name a Node"),
            "set node.name",
        )
    })
}

fn missing_cgroups() -> Option<Diagnostic> {
    let root = Path::new("/sys/fs/cgroup");
    let unified = fs::read_to_string(root.join("cgroup.controllers")).ok();
    let is_there = |name: &str| match &unified {
        Some(controllers) => controllers.split_whitespace().any(|it| it == name),
        None => root.join(name).join("tasks").exists(),
    };
    let mut missing = vec!["cpu", "cpuset", "memory", "pids"];
    missing.retain(|name| !is_there(name));
    (!missing.is_empty()).then(|| {
        problem(
            format!(
                "/sys/fs/cgroup lacks these controllers: {}",
                missing.join(", ")
            ),
            "turn them on; on a Raspberry Pi, add `cgroup_enable=memory` to cmdline.txt and reboot",
        )
    })
}

fn missing_modules(programs: &Programs) -> Vec<Diagnostic> {
    let can_load = |module| programs.output("modprobe", &["--dry-run", module]).is_ok();
    let missing = network::missing_modules().filter(|module| !can_load(module));
    missing
        .map(|module| {
            problem(
                format!("the kernel lacks the module {module}"),
                OTHER_KERNEL,
            )
        })
        .collect()
}

fn address_problems(config: &Config, programs: &Programs) -> Vec<Diagnostic> {
    let node = &config.node;
    let Some(services) = Network::of(config).service_range() else {
        return vec![problem(
            "the node needs an IPv4 range for Services",
            "put one first in the apiserver's --service-cluster-ip-range",
        )];
    };
    let mut problems = Vec::new();
    if services.overlaps(node.pod_cidr) {
        let message = format!(
            "node.podCidr {} overlaps the Services' range {services}",
            node.pod_cidr
        );
        problems.push(problem(message, "set node.podCidr to another range"));
    }
    // Without `ip`, that is the problem to name.
    let (Ok(addresses), Ok(routes)) = (network::addresses(programs), network::routes(programs))
    else {
        return problems;
    };
    let on_bridge = addresses.iter().find(|found| found.link == BRIDGE);
    if let Some(found) = on_bridge.filter(|found| found.range != node.pod_cidr) {
        let message = format!(
            "pods still use {}, and node.podCidr is {}",
            found.range, node.pod_cidr
        );
        problems.push(problem(message, "run `trueup node reset`, or reboot"));
    }
    if let Some(address) = node.address
        && address != node.gateway()
        && !addresses.iter().any(|found| found.address == address)
    {
        problems.push(problem(
            format!("node.address {address} is not an address of this machine"),
            "bring that interface up, or remove the key to get an address that needs none",
        ));
    }

    let used_before = RANGES.read_json::<Vec<Cidr>>(&ranges_file(config));
    let used_before = used_before.ok().flatten().unwrap_or_default();
    let service_remedy = "set --service-cluster-ip-range in controlPlane.extraArgs.apiserver, before the cluster's first start";
    for (what, range, remedy) in [
        ("pods'", node.pod_cidr, "set node.podCidr to a free range"),
        ("Services'", services, service_remedy),
    ] {
        let Some(route) = routes
            .iter()
            .find(|route| route.is_foreign() && route.range.overlaps(range))
        else {
            continue;
        };
        let message = format!(
            "the {what} range {range} overlaps {} on {}",
            route.range, route.link
        );
        // A box that was moved to such a network is better off with its pods running.
        if used_before.contains(&range) {
            tracing::warn!("{message}, so some addresses there cannot be reached");
        } else {
            problems.push(problem(message, remedy));
        }
    }
    problems
}

fn ranges_file(config: &Config) -> PathBuf {
    config.node.data_dir.join(RANGES.name)
}

/// Whether the preflight has ever passed with this data directory.
pub fn has_run(config: &Config) -> bool {
    ranges_file(config).exists() || DataDir::new(&config.node.data_dir).kubelet().exists()
}

/// Notes that the ranges have passed once.
pub fn remember_ranges(config: &Config) -> anyhow::Result<()> {
    let file = ranges_file(config);
    let mut ranges = vec![config.node.pod_cidr];
    ranges.extend(Network::of(config).service_range());
    RANGES.refuse_newer(&file)?;
    if RANGES.read_json(&file).ok().flatten().as_ref() == Some(&ranges) {
        return Ok(());
    }
    // A full disk must not keep the pods down.
    if let Err(error) = RANGES.write_json(&file, &ranges) {
        tracing::warn!("cannot write {}: {error}", file.display());
    }
    Ok(())
}

struct NeededPort {
    at: SocketAddrV4,
    protocol: Protocol,
    user: &'static str,
    remedy: &'static str,
}

fn needed_ports(config: &Config) -> Vec<NeededPort> {
    let (gateway, loopback) = (config.node.gateway(), Ipv4Addr::LOCALHOST);
    let other_kubelet =
        "stop the other kubelet, such as that of k3s, or attach to its cluster with --kubeconfig";
    let other_dns =
        "have the other DNS server listen on single addresses; for dnsmasq, set bind-dynamic";
    let tcp = |address, port, user, remedy| NeededPort {
        at: SocketAddrV4::new(address, port),
        protocol: Protocol::Tcp,
        user,
        remedy,
    };
    let stop = "stop what listens there";
    let mut ports = vec![
        tcp(
            config.node.internal_address(),
            kubelet::PORT,
            kubelet::NAME,
            other_kubelet,
        ),
        tcp(loopback, kubelet::HEALTH_PORT, kubelet::NAME, other_kubelet),
        tcp(loopback, kube_proxy::HEALTH_PORT, kube_proxy::NAME, stop),
        tcp(loopback, kube_proxy::METRICS_PORT, kube_proxy::NAME, stop),
        tcp(gateway, dns::PORT, dns::NAME, other_dns),
        NeededPort {
            protocol: Protocol::Udp,
            ..tcp(gateway, dns::PORT, dns::NAME, other_dns)
        },
    ];
    if let Some(apiserver) = Network::of(config).relayed_apiserver() {
        let remedy = "stop what listens there, or set controlPlane.port";
        ports.push(tcp(gateway, apiserver.port(), "the apiserver", remedy));
    }
    ports
}

fn taken_ports(config: &Config) -> Vec<Diagnostic> {
    let mut ports = needed_ports(config);
    if has_run(config) {
        // Pods are better off running while one service waits for its port. Two kubelets would end each other's pods.
        ports.retain(|port| port.user == kubelet::NAME);
    }
    let deadline = Instant::now() + PORT_RELEASE_LIMIT;
    loop {
        ports.retain(|port| port.protocol.is_taken(port.at));
        if ports.is_empty() || Instant::now() >= deadline {
            break;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    let describe = |needed: NeededPort| {
        let NeededPort { protocol, user, .. } = needed;
        let (address, port) = (needed.at.ip(), needed.at.port());
        problem(
            format!("{protocol} port {port} on {address} is in use, and {user} needs it"),
            needed.remedy,
        )
    };
    ports.into_iter().map(describe).collect()
}
