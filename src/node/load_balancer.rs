//! Gives each LoadBalancer Service the machine's addresses. kube-proxy then makes its ports answer there.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use super::controller::keep_working;
use super::network::{self, Changes, Protocol};
use super::round::Round;
use super::{dns, kubelet};
use crate::client::{Call, Connection, Mirror, Mirrored, Query, encode};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::{GroupKind, ObjectId};
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-load-balancer";
/// Nothing tells when a process lets go of a port, or takes one, as an sshd that starts after us does.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Port {
    protocol: Protocol,
    port: u16,
}

#[derive(PartialEq, Deserialize)]
struct Service {
    metadata: ObjectMeta,
    spec: ServiceSpec,
    #[serde(default)]
    status: serde_json::Value,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    r#type: String,
    load_balancer_class: Option<String>,
    ports: Vec<Port>,
}

impl Service {
    fn is_ours(&self) -> bool {
        self.spec.r#type == "LoadBalancer" && self.spec.load_balancer_class.is_none()
    }

    fn addresses(&self) -> Vec<Ipv4Addr> {
        let ingress = self.status["loadBalancer"]["ingress"]
            .as_array()
            .into_iter()
            .flatten();
        ingress
            .filter_map(|entry| entry["ip"].as_str()?.parse().ok())
            .collect()
    }
}

impl Mirrored for Service {
    fn id(&self) -> ObjectId {
        let ObjectMeta {
            namespace, name, ..
        } = &self.metadata;
        let name = name.as_deref().unwrap_or_default();
        ObjectId::new(GroupKind::new("", "Service"), namespace.as_deref(), name)
    }
}

pub async fn run(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    keep_working(&round, NAME, ready, |connection| follow(&round, connection)).await
}

async fn follow(round: &Arc<Round>, connection: Connection) -> anyhow::Result<Infallible> {
    let changes = Changes::of_addresses()?;
    let query = Query::all("/api/v1/services").with_fields("spec.type=LoadBalancer");
    let mut services = Mirror::<Service>::new(connection.clone(), query);
    services.changed().await?;
    let mut offered = list_offered(round.clone()).await?;
    loop {
        let is_held = |address, port| is_held_by_machine(round.config(), address, port);
        let outcome = assign(services.objects().values().collect(), &offered, is_held);
        for (id, addresses) in &outcome.changes {
            publish(&connection, id, addresses).await?;
        }
        round.report(NAME, &outcome.problems);
        let has_services = !services.objects().is_empty();
        tokio::select! {
            changed = services.changed() => drop(changed?),
            () = changes.next() => offered = list_offered(round.clone()).await?,
            () = tokio::time::sleep(RETRY_INTERVAL), if has_services => {}
        }
    }
}

async fn list_offered(round: Arc<Round>) -> anyhow::Result<Vec<Ipv4Addr>> {
    blocking(move || {
        let found = network::addresses(round.programs())?;
        Ok(offered_addresses(round.config(), &found))
    })
    .await
}

/// The gateway comes last, since only this machine can reach it. It is the one that is always there.
fn offered_addresses(config: &Config, found: &[network::Address]) -> Vec<Ipv4Addr> {
    if let Some(address) = config.node.address {
        return vec![address];
    }
    let is_outer = |found: &&network::Address| {
        let is_usable = !found.address.is_loopback() && !found.address.is_link_local();
        is_usable && !found.is_inner() && config.node.publishes_on(&found.link)
    };
    let outer = found.iter().filter(is_outer).map(|found| found.address);
    outer.chain([config.node.gateway()]).collect()
}

/// kube-proxy's rules come before any socket, so a Service on port 22 would lock everyone out of the machine.
fn is_held_by_machine(config: &Config, address: Ipv4Addr, Port { protocol, port }: Port) -> bool {
    // Our own programs may not be listening yet.
    let is_ours = (address == config.node.gateway()
        && [dns::PORT, config.control_plane.port].contains(&port))
        || (address == config.node.internal_address() && port == kubelet::PORT);
    is_ours || protocol.is_taken(SocketAddrV4::new(address, port))
}

#[derive(Default)]
struct Assignment {
    changes: BTreeMap<ObjectId, Vec<Ipv4Addr>>,
    problems: Vec<Diagnostic>,
}

/// A port goes to the Service that has it already, and otherwise to the oldest.
fn assign(
    mut services: Vec<&Service>,
    offered: &[Ipv4Addr],
    is_held: impl Fn(Ipv4Addr, Port) -> bool,
) -> Assignment {
    services.retain(|service| service.is_ours());
    services.sort_by_key(|service| {
        (
            service.addresses().is_empty(),
            service.metadata.creation_timestamp.clone(),
        )
    });
    let mut assignment = Assignment::default();
    let mut holders: BTreeMap<Port, ObjectId> = BTreeMap::new();
    for service in services {
        let ports: BTreeSet<Port> = service.spec.ports.iter().copied().collect();
        let rival = ports
            .iter()
            .find_map(|port| Some((*port, holders.get(port)?.to_string())));
        let held_port = |address| ports.iter().copied().find(|port| is_held(address, *port));
        let mut addresses = offered.to_vec();
        addresses.retain(|address| rival.is_none() && held_port(*address).is_none());
        if addresses.is_empty() {
            let by_machine = || {
                Some((
                    held_port(*offered.first()?)?,
                    "a program on the machine".into(),
                ))
            };
            if let Some((Port { protocol, port }, holder)) = rival.or_else(by_machine) {
                assignment.problems.push(Diagnostic {
                    object: Some(service.id().to_string()),
                    ..Diagnostic::new(format!(
                        "it gets no address, since {holder} has {protocol} port {port}"
                    ))
                    .with_remedy("give one of the two another port")
                });
            }
        } else {
            holders.extend(ports.iter().map(|port| (*port, service.id())));
        }
        if addresses != service.addresses() {
            assignment.changes.insert(service.id(), addresses);
        }
    }
    assignment
}

async fn publish(
    connection: &Connection,
    id: &ObjectId,
    addresses: &[Ipv4Addr],
) -> anyhow::Result<()> {
    let (namespace, name) = (
        encode(id.namespace().unwrap_or_default()),
        encode(id.name()),
    );
    let ingress: Vec<_> = addresses
        .iter()
        .map(|address| json!({"ip": address}))
        .collect();
    let patch = json!({"status": {"loadBalancer": {"ingress": ingress}}});
    let call = Call::merge_patch(
        format!("/api/v1/namespaces/{namespace}/services/{name}/status"),
        &patch,
    );
    connection.find::<serde::de::IgnoredAny>(call).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);
    const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 42, 0, 1);

    fn service(name: &str, year: u32, port: &str, addresses: &[Ipv4Addr]) -> Service {
        let (protocol, port) = port.split_once(' ').unwrap();
        let ingress: Vec<_> = addresses
            .iter()
            .map(|address| json!({"ip": address}))
            .collect();
        let service = json!({
            "metadata": {"namespace": "n", "name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
            "spec": {"type": "LoadBalancer", "ports": [{"protocol": protocol, "port": port.parse::<u16>().unwrap()}]},
            "status": {"loadBalancer": {"ingress": ingress}},
        });
        serde_json::from_value(service).unwrap()
    }

    #[test]
    fn a_port_has_one_holder_and_the_machine_comes_first() {
        let mut foreign = service("foreign", 2020, "TCP 443", &[]);
        foreign.spec.load_balancer_class = Some("metallb".into());
        let services = [
            foreign,
            service("older", 2021, "TCP 80", &[]),
            service("holder", 2022, "TCP 80", &[OUTER, GATEWAY]),
            service("udp", 2023, "UDP 80", &[]),
            service("moved", 2023, "TCP 443", &[Ipv4Addr::new(192, 0, 2, 99)]),
            service("ssh", 2024, "TCP 22", &[OUTER]),
            service("dns", 2025, "UDP 53", &[]),
        ];
        let is_held =
            |address, port: Port| port.port == 22 || (port.port == 53 && address == GATEWAY);
        let outcome = assign(services.iter().collect(), &[OUTER, GATEWAY], is_held);
        let changes: Vec<_> = outcome
            .changes
            .iter()
            .map(|(id, to)| (id.name(), &to[..]))
            .collect();
        let both = &[OUTER, GATEWAY][..];
        assert_eq!(
            changes,
            [
                ("dns", &[OUTER][..]),
                ("moved", both),
                ("ssh", &[]),
                ("udp", both)
            ]
        );
        let problems: Vec<_> = outcome
            .problems
            .iter()
            .map(|problem| &problem.message)
            .collect();
        assert_eq!(
            problems,
            [
                "it gets no address, since a program on the machine has TCP port 22",
                "it gets no address, since Service/n/holder has TCP port 80",
            ]
        );
    }
}
