//! The ports of the machine that manifests ask for. NAT comes before any socket, so one on port 22 would lock everyone
//! out. A program of the machine therefore keeps its port.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use super::attachments::Attachments;
use super::links::Address;
use super::ports::Protocol;
use crate::client::Mirrored;
use crate::diagnostic::Diagnostic;
use crate::object::{GroupKind, ObjectId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    object: String,
    /// The field that asks for it.
    field: String,
    protocol: Protocol,
    /// `None` for every address of the machine.
    address: Option<Ipv4Addr>,
    port: u16,
}

/// The claimed ports that a program of the machine has.
#[derive(Default)]
pub struct Held {
    pub ports: BTreeSet<(Protocol, SocketAddrV4)>,
    pub problems: Vec<Diagnostic>,
}

impl Held {
    /// Blocks.
    pub fn find(of_services: &[Claim], attachments: &Attachments, addresses: &[Address]) -> Self {
        let mut held = Self::default();
        let of_pods: Vec<_> = of_pods(attachments).collect();
        for claim in of_services.iter().chain(&of_pods) {
            let mut is_refused = false;
            for found in addresses {
                let at = SocketAddrV4::new(found.address, claim.port);
                if claim.address.is_none_or(|it| it == found.address) && claim.protocol.is_taken(at)
                {
                    held.ports.insert((claim.protocol, at));
                    // A DNS server in a pod is of use although the gateway's port 53 is ours.
                    is_refused |= !found.is_on_own_link() || claim.address.is_some();
                }
            }
            if is_refused {
                held.problems.push(claim.refusal());
            }
        }
        held
    }
}

impl Claim {
    fn refusal(&self) -> Diagnostic {
        let Self {
            field,
            protocol,
            port,
            ..
        } = self;
        let message = format!(
            "its {field} does not answer, since a program on the machine has {protocol} port {port}"
        );
        Diagnostic {
            object: Some(self.object.clone()),
            ..Diagnostic::new(message).with_remedy("give one of the two another port")
        }
    }
}

fn of_pods(attachments: &Attachments) -> impl Iterator<Item = Claim> {
    attachments.values().flat_map(|pod| {
        pod.host_ports.iter().map(|port| Claim {
            object: pod.pod().to_string(),
            field: "hostPort".into(),
            protocol: port.protocol,
            address: port.address,
            port: port.port,
        })
    })
}

#[derive(PartialEq, Deserialize)]
pub struct Service {
    metadata: Name,
    spec: ServiceSpec,
}

#[derive(PartialEq, Deserialize)]
struct Name {
    namespace: String,
    name: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    ports: Vec<ServicePort>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServicePort {
    protocol: Protocol,
    port: u16,
    node_port: Option<u16>,
}

impl Mirrored for Service {
    fn id(&self) -> ObjectId {
        let Name { namespace, name } = &self.metadata;
        ObjectId::new(GroupKind::new("", "Service"), Some(namespace), name)
    }
}

impl Service {
    /// A LoadBalancer's own port is not among them: it gets no address on which the port is taken.
    pub fn claims(&self) -> Vec<Claim> {
        let mut claims = Vec::new();
        for port in &self.spec.ports {
            let claim = |field: &str, address, number| Claim {
                object: self.id().to_string(),
                field: field.into(),
                protocol: port.protocol,
                address,
                port: number,
            };
            claims.extend(port.node_port.map(|it| claim("NodePort", None, it)));
            let external = self.spec.external_ips.iter().flat_map(|it| it.parse());
            claims.extend(external.map(|it| claim("external IP", Some(it), port.port)));
        }
        claims
    }
}
