//! Which certificates each server, and each person, gets.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::network::Network;
use crate::config::{Config, Node};
use crate::disk::Layout;
use crate::object::is_dns_subdomain;
use crate::pki::{Authority, CertSpec, CertSubject, Keys, Serial, issue_kubeconfig};
use crate::programs::Tool;

pub const FRONT_PROXY_USER: &str = "front-proxy-client";
pub const NODE_USER: &str = "trueup:node";
const MASTERS: &str = "system:masters";

pub fn serial(config: &Config) -> Serial {
    Serial(config.control_plane.credentials_serial)
}

/// The apiserver's certificates, with the credentials of the daemon, the admin and the node, which are of no use
/// without the apiserver.
pub fn for_apiserver(config: &Config) -> Vec<CertSpec> {
    let layout = Layout::new(&config.state_dir);
    let network = Network::of(config);
    let serving = CertSubject::server(Tool::Apiserver.name(), network.certificate_names());
    let kubelet_client = CertSubject::client("kube-apiserver-kubelet-client").in_group(MASTERS);
    let front_proxy = CertSubject::client(FRONT_PROXY_USER);
    let daemon = CertSubject::client("trueup").in_group(MASTERS);
    let mut specs = vec![
        CertSpec::pair("apiserver", serving),
        CertSpec::pair("kubelet-client", kubelet_client),
        CertSpec::pair("front-proxy-client", front_proxy).signed_by(Authority::FrontProxy),
        CertSpec::kubeconfig(layout.reconciler_kubeconfig(), network.local_url(), daemon),
        CertSpec::kubeconfig(layout.admin_kubeconfig(), network.local_url(), admin()),
    ];
    if config.node.enabled {
        let for_node =
            |role: NodeRole| CertSpec::pair(role.file_name(), role.subject(&config.node));
        specs.extend(NodeRole::ALL.map(for_node));
    }
    specs
}

/// Who on our own node gets a credential. The stack `builtin:node` has the rights of the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeRole {
    Kubelet,
    KubeletServer,
    KubeProxy,
    Dns,
    /// The controllers for volumes and LoadBalancer Services.
    Controllers,
}

impl NodeRole {
    pub const ALL: [Self; 5] = [
        Self::Kubelet,
        Self::KubeletServer,
        Self::KubeProxy,
        Self::Dns,
        Self::Controllers,
    ];

    /// The name of its certificate and key in `pki`, without the extension.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Kubelet => "node-kubelet",
            Self::KubeletServer => "node-kubelet-server",
            Self::KubeProxy => "node-kube-proxy",
            Self::Dns => "node-dns",
            Self::Controllers => "node-controllers",
        }
    }

    fn subject(self, node: &Node) -> CertSubject {
        let name = node.node_name();
        match self {
            Self::Kubelet => kubelet(&name),
            Self::KubeletServer => {
                let mut names = vec![node.internal_address().to_string()];
                names.extend(is_dns_subdomain(&name).then_some(name));
                CertSubject::server("kubelet", names)
            }
            Self::KubeProxy => CertSubject::client("system:kube-proxy"),
            Self::Dns => CertSubject::client("trueup:dns"),
            Self::Controllers => CertSubject::client(NODE_USER),
        }
    }
}

fn kubelet(node: &str) -> CertSubject {
    CertSubject::client(format!("system:node:{node}")).in_group("system:nodes")
}

/// A controller's certificates. Kubernetes' default roles are bound to the user `system:PROGRAM`.
pub fn for_controller(config: &Config, tool: Tool) -> Vec<CertSpec> {
    vec![CertSpec::kubeconfig(
        controller_kubeconfig(&Layout::new(&config.state_dir), tool),
        Network::of(config).local_url(),
        CertSubject::client(format!("system:{}", tool.name())),
    )]
}

pub fn controller_kubeconfig(layout: &Layout, tool: Tool) -> PathBuf {
    layout.pki(&format!("{}.kubeconfig", tool.name()))
}

fn admin() -> CertSubject {
    CertSubject::client("admin").in_group(MASTERS)
}

/// The one for whom `trueup kubeconfig` issues a kubeconfig.
pub enum Holder {
    Admin,
    /// The kubelet of the node of this name.
    Node(String),
}

/// A kubeconfig with a new credential. It needs no running daemon and writes nothing.
pub fn kubeconfig(
    config: &Config,
    holder: &Holder,
    server: Option<&str>,
) -> anyhow::Result<String> {
    ensure!(
        config.embedded(),
        "trueup is attached to another cluster, and holds no keys for it"
    );
    let layout = Layout::new(&config.state_dir);
    let keys = Keys::read(&layout)?.with_context(|| {
        format!(
            "{} holds no control plane; start `trueup run` first, or give its --state-dir",
            config.state_dir.display()
        )
    })?;
    let network = Network::of(config);
    let (subject, url) = match holder {
        Holder::Admin => (admin(), network.local_url()),
        Holder::Node(name) => (kubelet(name), network.outside_url()),
    };
    let serial = Serial::read(&layout)?.max(serial(config));
    issue_kubeconfig(&keys, serial, server.unwrap_or(&url), &subject)
}
