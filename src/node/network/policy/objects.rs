//! The parts of pods, namespaces and policies that decide who may reach whom, as the apiserver serves them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use crate::client::Mirrored;
use crate::node::network::ports::Protocol;
use crate::object::{GroupKind, ObjectId};

pub type Labels = BTreeMap<String, String>;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
}

#[derive(Default, PartialEq, Deserialize)]
pub struct Annotations {
    /// The uid under which the kubelet runs a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror_of: Option<String>,
}

#[derive(PartialEq, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

#[derive(PartialEq, Deserialize)]
pub struct Namespace {
    pub metadata: Metadata,
}

#[derive(PartialEq, Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    #[serde(default)]
    spec: PodSpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<ContainerPort>,
    restart_policy: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerPort {
    name: Option<String>,
    protocol: Protocol,
    container_port: u16,
}

impl Pod {
    /// Each container, and each sidecar, may have a port of that name.
    pub fn ports_named(&self, name: &str, protocol: Protocol) -> impl Iterator<Item = u16> {
        let is_sidecar = |it: &&Container| it.restart_policy.as_deref() == Some("Always");
        let sidecars = self.spec.init_containers.iter().filter(is_sidecar);
        let ports = (self.spec.containers.iter().chain(sidecars)).flat_map(|it| &it.ports);
        ports
            .filter(move |port| port.name.as_deref() == Some(name) && port.protocol == protocol)
            .map(|port| port.container_port)
    }
}

#[derive(PartialEq, Deserialize)]
pub struct Policy {
    pub metadata: Metadata,
    #[serde(default)]
    spec: PolicySpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    pod_selector: Selector,
    /// The apiserver fills it in.
    policy_types: Vec<Direction>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Direction {
    Ingress,
    Egress,
}

impl Policy {
    pub fn selects(&self, namespace: &str, labels: &Labels) -> bool {
        namespace == self.metadata.namespace && self.spec.pod_selector.matches(labels)
    }

    /// `None` if it leaves that direction alone.
    pub fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        let rules = match direction {
            Direction::Ingress => &self.spec.ingress,
            Direction::Egress => &self.spec.egress,
        };
        self.spec.policy_types.contains(&direction).then_some(rules)
    }
}

/// An empty list allows all.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rule {
    #[serde(rename = "from", alias = "to")]
    pub peers: Vec<Peer>,
    pub ports: Vec<Ports>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub pod_selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    pub ip_block: Option<IpBlock>,
}

#[derive(PartialEq, Deserialize)]
pub struct IpBlock {
    pub cidr: String,
    #[serde(default)]
    pub except: Vec<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub protocol: Protocol,
    /// `None` for all.
    pub port: Option<Port>,
    pub end_port: Option<u16>,
}

#[derive(PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    Name(String),
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(PartialEq, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let is_met = |requirement: &Requirement| {
            let value = labels.get(&requirement.key);
            let is_listed = value.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        };
        (self.match_labels.iter()).all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}

/// Writes the selector as `kubectl --selector` takes it.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.match_labels.iter();
        let mut terms: Vec<_> = labels
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        for requirement in &self.match_expressions {
            let (key, values) = (&requirement.key, requirement.values.join(","));
            terms.push(match requirement.operator {
                Operator::In => format!("{key} in ({values})"),
                Operator::NotIn => format!("{key} notin ({values})"),
                Operator::Exists => key.clone(),
                Operator::DoesNotExist => format!("!{key}"),
            });
        }
        f.write_str(&terms.join(","))
    }
}

impl Metadata {
    fn id(&self, group: &str, kind: &str) -> ObjectId {
        let kind = GroupKind::new(group, kind);
        ObjectId::new(kind, Some(&self.namespace), &self.name)
    }
}

impl Mirrored for Arc<Namespace> {
    fn id(&self) -> ObjectId {
        ObjectId::of_namespace(&self.metadata.name)
    }
}

impl Mirrored for Arc<Pod> {
    fn id(&self) -> ObjectId {
        self.metadata.id("", "Pod")
    }
}

impl Mirrored for Arc<Policy> {
    fn id(&self) -> ObjectId {
        self.metadata.id("networking.k8s.io", "NetworkPolicy")
    }
}
