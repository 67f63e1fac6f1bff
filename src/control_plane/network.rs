//! The addresses and names under which the apiserver is known.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::bail;

use super::flags::value_in;
use crate::config::ControlPlane;

pub const SERVICE_RANGE: &str = "10.96.0.0/12";
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn require_free_port(settings: &ControlPlane) -> anyhow::Result<()> {
    let address = SocketAddr::new(settings.bind_address, settings.port);
    // The apiserver of a daemon that was just killed takes a moment to go.
    let deadline = Instant::now() + Duration::from_secs(2);
    loop {
        match TcpListener::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(50));
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
                "kube-apiserver cannot listen on {address}: address already in use; stop what listens there, \
                 set controlPlane.port, or attach to it with --kubeconfig"
            ),
            // Anything else is for the apiserver to report: a missing address may yet come up.
            _ => return Ok(()),
        }
    }
}

/// For clients on this machine.
pub fn local_url(settings: &ControlPlane) -> String {
    let host = if settings.bind_address.is_unspecified() {
        LOOPBACK
    } else {
        settings.bind_address
    };
    url(&host.to_string(), settings.port)
}

/// For clients on other machines, as far as there is one.
pub fn outside_url(settings: &ControlPlane) -> String {
    if !settings.bind_address.is_unspecified() {
        return local_url(settings);
    }
    let named = settings
        .subject_alt_names
        .iter()
        .find(|name| !name.starts_with('*'))
        .cloned();
    named
        .or_else(host_name)
        .map_or_else(|| local_url(settings), |host| url(&host, settings.port))
}

fn url(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    }
}

/// Where the Service `kubernetes` leads. Never guessed from routes, which a node may lack.
pub fn advertised(settings: &ControlPlane) -> IpAddr {
    if !settings.bind_address.is_unspecified() {
        return if settings.bind_address.is_loopback() {
            LOOPBACK
        } else {
            settings.bind_address
        };
    }
    let mut named = settings
        .subject_alt_names
        .iter()
        .filter_map(|name| name.parse::<IpAddr>().ok());
    named
        .find(|address| !address.is_loopback())
        .unwrap_or(LOOPBACK)
}

/// What the serving certificate has to cover.
pub fn names(settings: &ControlPlane) -> BTreeSet<String> {
    let range = value_in(&settings.extra_args.apiserver, "service-cluster-ip-range")
        .unwrap_or(SERVICE_RANGE);
    let service = range
        .split('/')
        .next()
        .and_then(|first| first.parse().ok())
        .map(|first| match first {
            IpAddr::V4(first) => IpAddr::V4((first.to_bits() | 1).into()),
            IpAddr::V6(first) => IpAddr::V6((first.to_bits() | 1).into()),
        });
    let bound = Some(settings.bind_address).filter(|address| !address.is_unspecified());
    let addresses = [LOOPBACK, Ipv6Addr::LOCALHOST.into()]
        .into_iter()
        .chain(service)
        .chain(bound);
    let in_cluster = ["", ".default", ".default.svc", ".default.svc.cluster.local"]
        .map(|rest| format!("kubernetes{rest}"));
    let canonical = |name: &String| {
        name.parse::<IpAddr>()
            .map_or_else(|_| name.clone(), |address| address.to_string())
    };
    (addresses.map(|address| address.to_string()))
        .chain(in_cluster)
        .chain(["localhost".into()])
        .chain(host_name())
        .chain(settings.subject_alt_names.iter().map(canonical))
        .collect()
}

fn host_name() -> Option<String> {
    let name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .to_lowercase();
    (!name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)))
    .then_some(name)
}
