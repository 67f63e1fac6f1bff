//! CoreDNS on the gateway: it answers for the cluster, and forwards the rest to the machine's name servers.

use std::fs::{self, Permissions};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::machine::command_as;
use super::network::{DNS_PORT, accepts_connections};
use super::paths::in_run_dir;
use super::programs::Programs;
use super::round::Round;
use super::state_dir::Owner;
use crate::control_plane::{CLUSTER_DOMAIN, NodeRole};
use crate::panics::blocking;
use crate::programs::Tool;
use crate::supervise::{ServerSpec, Serving};

pub const NAME: &str = Tool::CoreDns.name();
pub const PORT: u16 = DNS_PORT;
/// It parses what any pod sends, so it is not root. Distributions give this id to nobody, not even to `nobody`.
const USER: Owner = Owner {
    uid: 65353,
    gid: 65353,
};
/// `resolv.conf` is often mounted from elsewhere, and then an edit raises no event in `/etc`.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// CoreDNS refuses more.
const MOST_SERVERS: usize = 15;

/// With no other server, CoreDNS is the root, and so can say that a name does not exist.
const EMPTY_ROOT_ZONE: &str = ". 5 IN SOA ns.invalid. hostmaster.invalid. 1 7200 1800 86400 5\n";

/// What the machine's `resolv.conf` and `hosts` say.
#[derive(Debug, Default, PartialEq)]
struct Upstream {
    servers: Vec<IpAddr>,
    search: Vec<String>,
    hosts: String,
}

impl Upstream {
    fn read(gateway: Ipv4Addr) -> Self {
        let text = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let hosts = fs::read("/etc/hosts").unwrap_or_default();
        Self {
            hosts: String::from_utf8_lossy(&hosts).into(),
            ..Self::parse(&text, gateway)
        }
    }

    fn parse(text: &str, gateway: Ipv4Addr) -> Self {
        let mut upstream = Self::default();
        for line in text.lines() {
            let mut words = line
                .split_whitespace()
                .take_while(|word| !word.starts_with(['#', ';']));
            match words.next() {
                Some("nameserver") => {
                    let server = words.next().and_then(|word| word.parse::<IpAddr>().ok());
                    // A machine that resolves through the cluster would have its questions go round for ever.
                    upstream
                        .servers
                        .extend(server.filter(|server| *server != gateway));
                }
                Some("search" | "domain") => upstream.search = words.map(Into::into).collect(),
                _ => {}
            }
        }
        upstream.servers.truncate(MOST_SERVERS);
        upstream
    }
}

/// Writes the `resolv.conf` that the kubelet gives to pods. A pod copies it once, so it names only our server, which
/// follows changes of the network.
pub fn write_pods_resolv_conf(round: &Round) -> anyhow::Result<PathBuf> {
    let gateway = round.config().node.gateway();
    let mut text = format!("nameserver {gateway}\n");
    let search = Upstream::read(gateway).search;
    if !search.is_empty() {
        text += &format!("search {}\n", search.join(" "));
    }
    // The kubelet's service and ours may both be writing it.
    static WRITING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = WRITING.lock();
    round.write("resolv.conf", &text)
}

pub async fn start(round: Arc<Round>) -> anyhow::Result<Serving<'static>> {
    let gateway = round.config().node.gateway();
    let (spec, upstream) = blocking(move || {
        let upstream = Upstream::read(gateway);
        prepare(&round, &upstream).map(|spec| (spec, upstream))
    })
    .await?;
    let outdated = async move {
        while blocking(move || Upstream::read(gateway)).await == upstream {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        "/etc/resolv.conf or /etc/hosts changed"
    };
    Ok(Serving::until(spec.start().await?, outdated))
}

fn prepare(round: &Round, upstream: &Upstream) -> anyhow::Result<ServerSpec> {
    let gateway = round.config().node.gateway();
    write_pods_resolv_conf(round)?;
    let kubeconfig = round.write("dns/kubeconfig", &round.kubeconfig(NodeRole::Dns))?;
    let corefile = round.write("dns/Corefile", &corefile(gateway, &kubeconfig, upstream))?;
    let node = &round.config().node;
    let hosts = hosts_for_pods(&upstream.hosts, &node.node_name(), node.internal_address());
    let hosts = round.write("dns/hosts", &hosts)?;
    let root_zone = round.write("dns/root.zone", EMPTY_ROOT_ZONE)?;
    let folder = in_run_dir("dns");
    let files = [&kubeconfig, &corefile, &hosts, &root_zone].map(|file| (file, 0o640));
    for (path, mode) in files.into_iter().chain([(&folder, 0o750)]) {
        chown(path, None, Some(USER.gid))?;
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    let mut command = unprivileged(round.programs())?;
    command
        .arg(round.programs().require(NAME)?)
        .arg("-conf")
        .arg(corefile);
    Ok(round.server(NAME, command, folder, accepts_connections(gateway, PORT)))
}

/// A command that keeps only the right to listen on port 53, and then runs the arguments that the caller adds.
pub fn unprivileged(programs: &Programs) -> anyhow::Result<Command> {
    let mut command = command_as(programs, USER)?;
    // Before util-linux 2.37, `-all` is refused on a kernel that has more capabilities than `setpriv` knows.
    command.args([
        "--inh-caps=+net_bind_service",
        "--ambient-caps=+net_bind_service",
    ]);
    Ok(command)
}

/// The node's name leads to its address, which does not change. To a pod, a loopback address would mean the pod itself.
fn hosts_for_pods(machines: &str, node_name: &str, node_address: Ipv4Addr) -> String {
    let mut hosts = format!("{node_address} {node_name}\n");
    for line in machines.trim_start_matches('\u{feff}').lines() {
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        let address = words.next().and_then(|word| word.parse::<Ipv4Addr>().ok());
        let Some(address) = address.filter(|address| !address.is_loopback()) else {
            continue;
        };
        for name in words.filter(|name| !name.eq_ignore_ascii_case(node_name)) {
            hosts += &format!("{address} {name}\n");
        }
    }
    hosts
}

/// The files that it names lie in the folder in which CoreDNS runs.
fn corefile(gateway: Ipv4Addr, kubeconfig: &Path, upstream: &Upstream) -> String {
    let servers = upstream
        .servers
        .iter()
        .map(|server| SocketAddr::new(*server, PORT).to_string());
    let servers = servers.collect::<Vec<_>>().join(" ");
    let (forward, other_names) = if servers.is_empty() {
        // A failure, unlike an unknown name, would end a resolver's way through its search list.
        (
            String::new(),
            "file root.zone {\n    reload 0\n  }".to_owned(),
        )
    } else {
        let forward = format!("forward . {servers}");
        (forward.clone(), forward + "\n  cache 30")
    };
    let kubeconfig = kubeconfig.display();
    format!(
        "{CLUSTER_DOMAIN} in-addr.arpa {{
  bind {gateway}
  kubernetes {CLUSTER_DOMAIN} in-addr.arpa {{
    kubeconfig {kubeconfig} trueup
    pods insecure
    fallthrough in-addr.arpa
  }}
  loadbalance
  {forward}
}}
. {{
  bind {gateway}
  hosts hosts {{
    ttl 30
    reload 0
    fallthrough
  }}
  {other_names}
}}
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_servers_are_taken_but_for_our_own() {
        let text = "# by DHCP\r\nsearch old.test\nnameserver 10.42.0.1\nnameserver 127.0.0.53 # stub\n\
                    nameserver fe80::1%eth0\nnameserver 2001:db8::1\r\nsearch a.test b.test ; two\noptions edns0";
        let expected = Upstream {
            servers: vec![
                "127.0.0.53".parse().unwrap(),
                "2001:db8::1".parse().unwrap(),
            ],
            search: vec!["a.test".into(), "b.test".into()],
            hosts: String::new(),
        };
        assert_eq!(Upstream::parse(text, Ipv4Addr::new(10, 42, 0, 1)), expected);
    }
}
