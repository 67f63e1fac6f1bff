//! The one owner of the cluster's addresses, and of the names under which the apiserver is known.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::config::{Cidr, Config, ControlPlane};
use crate::host;
use crate::supervise::flag_value;

/// The default range of Services. `--service-cluster-ip-range` among the apiserver's extra arguments replaces it.
pub const DEFAULT_SERVICE_RANGE: &str = "10.96.0.0/12";
pub const CLUSTER_DOMAIN: &str = "cluster.local";
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The apiserver of a daemon that was just killed takes a moment to go.
const PORT_RELEASE_LIMIT: Duration = Duration::from_secs(2);

/// The addresses of the control plane, which follow from the settings and the host name alone, never from routes, which
/// a node may lack.
pub struct Network {
    listen: SocketAddr,
    alt_names: Vec<String>,
    service_range: String,
    /// The host's name, or `None` if it cannot stand in a certificate.
    host_name: Option<String>,
    /// The address at which the pods of our own node reach this machine.
    gateway: Option<IpAddr>,
}

impl Network {
    pub fn of(config: &Config) -> Self {
        Self {
            gateway: config.node.enabled.then(|| config.node.gateway().into()),
            ..Self::on_host(&config.control_plane, &host::node_name())
        }
    }

    fn on_host(settings: &ControlPlane, host_name: &str) -> Self {
        let service_range = flag_value(&settings.extra_args.apiserver, "service-cluster-ip-range");
        let is_dns_character = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
        let is_dns_name = !host_name.is_empty() && host_name.chars().all(is_dns_character);
        Self {
            listen: SocketAddr::new(settings.bind_address, settings.port),
            alt_names: settings.subject_alt_names.clone(),
            service_range: service_range.unwrap_or(DEFAULT_SERVICE_RANGE).into(),
            host_name: is_dns_name.then(|| host_name.into()),
            gateway: None,
        }
    }

    /// Fails if the port is in use. Blocks. Any other failure to bind is for the apiserver to report: a missing address
    /// may yet come up.
    pub fn require_free_port(&self) -> anyhow::Result<()> {
        let address = self.listen;
        let deadline = Instant::now() + PORT_RELEASE_LIMIT;
        while TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
            ensure!(
                Instant::now() < deadline,
                "kube-apiserver cannot listen on {address}: address already in use; stop what listens there, \
                 set controlPlane.port, or attach to it with --kubeconfig"
            );
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// The apiserver's URL for clients on this machine.
    pub fn local_url(&self) -> String {
        self.url(&self.bound_address().unwrap_or(LOOPBACK).to_string())
    }

    /// The apiserver's URL for clients on other machines, as far as there is one.
    pub fn outside_url(&self) -> String {
        let alt_name = self.alt_names.iter().find(|name| !name.starts_with('*'));
        match (self.bound_address(), alt_name.or(self.host_name.as_ref())) {
            (None, Some(host)) => self.url(host),
            (Some(_), _) | (None, None) => self.local_url(),
        }
    }

    /// Where the Service `kubernetes` leads. The apiserver refuses to start with an address that cannot be
    /// an endpoint of it: one of the other IP family, or a link-local one.
    pub fn advertised_address(&self) -> IpAddr {
        let candidates = match self.bound_address() {
            Some(bound) => vec![bound],
            None => self.alt_addresses(),
        };
        let is_ipv6 = self
            .kubernetes_service_address()
            .is_some_and(|it| it.is_ipv6());
        let reachable = candidates
            .into_iter()
            .find(|it| it.is_ipv6() == is_ipv6 && can_be_endpoint(*it));
        reachable.or(self.gateway).unwrap_or(LOOPBACK)
    }

    /// Where the node has to pass on what pods send to the gateway, since the apiserver does not listen there itself.
    pub fn relayed_apiserver(&self) -> Option<SocketAddr> {
        let gateway = self.gateway?;
        let is_elsewhere = self.bound_address()? != gateway;
        (is_elsewhere && self.advertised_address() == gateway).then_some(self.listen)
    }

    /// The first range of the Services' addresses, if it is one of IPv4.
    pub fn service_range(&self) -> Option<Cidr> {
        self.service_range.split(',').next()?.parse().ok()
    }

    /// What the apiserver's serving certificate has to cover.
    pub fn certificate_names(&self) -> BTreeSet<String> {
        let mut addresses = vec![LOOPBACK, Ipv6Addr::LOCALHOST.into()];
        addresses.extend(self.kubernetes_service_address());
        addresses.extend(self.bound_address());
        addresses.extend(self.gateway);
        let mut names = BTreeSet::from([
            "localhost".into(),
            "kubernetes".into(),
            "kubernetes.default".into(),
            "kubernetes.default.svc".into(),
            format!("kubernetes.default.svc.{CLUSTER_DOMAIN}"),
        ]);
        names.extend(addresses.iter().map(IpAddr::to_string));
        names.extend(self.host_name.clone());
        names.extend(self.alt_names.clone());
        names
    }

    /// The bound address, or `None` if the apiserver listens on every address.
    fn bound_address(&self) -> Option<IpAddr> {
        Some(self.listen.ip()).filter(|address| !address.is_unspecified())
    }

    fn alt_addresses(&self) -> Vec<IpAddr> {
        let names = self.alt_names.iter();
        names.filter_map(|name| name.parse().ok()).collect()
    }

    /// The Service `kubernetes` gets the first address of the range, or of the first range if there are two.
    pub fn kubernetes_service_address(&self) -> Option<IpAddr> {
        let base = self.service_range.split('/').next()?;
        Some(match base.parse().ok()? {
            IpAddr::V4(base) => IpAddr::V4((base.to_bits() | 1).into()),
            IpAddr::V6(base) => IpAddr::V6((base.to_bits() | 1).into()),
        })
    }

    fn url(&self, host: &str) -> String {
        let port = self.listen.port();
        if host.contains(':') {
            format!("https://[{host}]:{port}")
        } else {
            format!("https://{host}:{port}")
        }
    }
}

fn can_be_endpoint(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(bind_address: &str, alt_names: &str) -> ControlPlane {
        ControlPlane {
            bind_address: bind_address.parse().unwrap(),
            port: 6443,
            subject_alt_names: alt_names.split_whitespace().map(Into::into).collect(),
            ..ControlPlane::default()
        }
    }

    #[test]
    fn urls_and_the_advertised_address_follow_from_the_settings() {
        // Bind address, alternative names, host name; then the local host, outside host and advertised address.
        #[rustfmt::skip]
        let cases = [
            ("127.0.0.1", "192.0.2.7",          "edge",   "127.0.0.1",     "127.0.0.1",     "127.0.0.1"),
            ("::1",       "",                   "edge",   "[::1]",         "[::1]",         "127.0.0.1"),
            ("192.0.2.1", "a.test",             "edge",   "192.0.2.1",     "192.0.2.1",     "192.0.2.1"),
            ("0.0.0.0",   "",                   "edge",   "127.0.0.1",     "edge",          "127.0.0.1"),
            ("0.0.0.0",   "",                   "(none)", "127.0.0.1",     "127.0.0.1",     "127.0.0.1"),
            ("0.0.0.0",   "*.a.test b.test",    "edge",   "127.0.0.1",     "b.test",        "127.0.0.1"),
            ("0.0.0.0",   "a.test ::1 192.0.2.7", "edge", "127.0.0.1",     "a.test",        "192.0.2.7"),
            ("::",        "2001:db8::7",        "edge",   "127.0.0.1",     "[2001:db8::7]", "127.0.0.1"),
            ("0.0.0.0",   "2001:db8::7 169.254.0.7 192.0.2.7", "edge", "127.0.0.1", "[2001:db8::7]", "192.0.2.7"),
        ];
        for (bind, alt_names, host, local, outside, advertised) in cases {
            let network = Network::on_host(&settings(bind, alt_names), host);
            let case = format!("{bind} with {alt_names:?} on {host}");
            assert_eq!(
                network.local_url(),
                format!("https://{local}:6443"),
                "{case}"
            );
            assert_eq!(
                network.outside_url(),
                format!("https://{outside}:6443"),
                "{case}"
            );
            assert_eq!(
                network.advertised_address().to_string(),
                advertised,
                "{case}"
            );
        }
    }

    #[test]
    fn the_certificate_covers_every_way_to_reach_the_apiserver() {
        const ALWAYS: &str = "127.0.0.1 ::1 localhost kubernetes kubernetes.default kubernetes.default.svc \
                              kubernetes.default.svc.cluster.local";
        // Bind address, alternative names, host name, Service range; then the further names.
        #[rustfmt::skip]
        let cases = [
            ("127.0.0.1", "",         "edge", None,                              "edge 10.96.0.1"),
            ("0.0.0.0",   "*.a.test", "a_b",  None,                              "*.a.test 10.96.0.1"),
            ("192.0.2.1", "",         "",     Some("10.43.0.0/16"),              "192.0.2.1 10.43.0.1"),
            ("::",        "",         "",     Some("fd00::/108,10.43.0.0/16"),   "fd00::1"),
            ("::",        "",         "",     Some("nonsense"),                  ""),
        ];
        for (bind, alt_names, host, range, further) in cases {
            let mut settings = settings(bind, alt_names);
            let flag = range.map(|range| format!("--service-cluster-ip-range={range}"));
            settings.extra_args.apiserver.extend(flag);
            let expected = format!("{ALWAYS} {further}");
            assert_eq!(
                Network::on_host(&settings, host).certificate_names(),
                expected.split_whitespace().map(String::from).collect(),
            );
        }
    }
}
