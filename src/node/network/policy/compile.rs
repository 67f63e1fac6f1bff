//! From policies to nftables rules, with no I/O. They see the first packet of each connection, after DNAT and before
//! masquerading, so both addresses are the real ones.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use super::cluster::{Cluster, Member};
use super::objects::{Direction, IpBlock, Peer, Policy, Port, Ports, Rule};
use crate::config::Cidr;
use crate::node::network::attachments::Attachments;
use crate::node::network::cni::BRIDGE;
use crate::node::network::table::Rules;

pub fn compile(cluster: &Cluster, attachments: &Attachments) -> Rules {
    let mut rules = Rules::default();
    let members = cluster.members(attachments);
    let mut isolated_at_all = BTreeSet::new();
    let mut jumps = Vec::new();
    for direction in [Direction::Egress, Direction::Ingress] {
        let mut chain = Chain {
            direction,
            members: &members,
            rules: &mut rules,
            allowances: BTreeSet::new(),
        };
        let isolated = chain.allow_all_of(cluster, attachments);
        let allowances = chain.allowances;
        let (name, (subject, _), link) = match direction {
            Direction::Egress => ("egress", fields(direction), "iifname"),
            Direction::Ingress => ("ingress", fields(direction), "oifname"),
        };
        rules.extend(name, allowances.iter().map(|it| format!("{it} return")));
        // A refusal fails at once, where a dropped packet would look like a broken network.
        rules.extend(name, ["meta l4proto tcp reject with tcp reset", "reject"]);
        if !isolated.is_empty() {
            // An address that no pod has, or a broadcast, would lead around the policies.
            let pods = rules.set(&attachments.keys().copied().collect());
            jumps.push(format!("{link} \"{BRIDGE}\" {subject} != {pods} drop"));
            jumps.push(format!("{subject} {} jump {name}", rules.set(&isolated)));
        }
        isolated_at_all.extend(isolated);
    }
    if !isolated_at_all.is_empty() {
        let pairs = isolated_at_all.iter().map(|pod| format!("{pod} . {pod}"));
        let pairs = pairs.collect::<Vec<_>>().join(", ");
        // A pod may always reach itself, also through its Service.
        let itself = format!("ip saddr . ip daddr {{ {pairs} }} return");
        // Answering a stray segment with a reset would end the allowed connection to which it belongs.
        rules.extend("policies", ["ct state invalid drop", &itself]);
        rules.extend("policies", jumps);
    }
    rules
}

/// Where a packet has the subject's address, and where the peer's.
fn fields(direction: Direction) -> (&'static str, &'static str) {
    match direction {
        Direction::Ingress => ("ip daddr", "ip saddr"),
        Direction::Egress => ("ip saddr", "ip daddr"),
    }
}

/// Gathers what is allowed in one direction. Policies only add up, so the order does not matter.
struct Chain<'a> {
    direction: Direction,
    members: &'a [Member<'a>],
    rules: &'a mut Rules,
    allowances: BTreeSet<String>,
}

/// One alternative for the other end of a connection.
enum Peers {
    Anyone,
    Members(BTreeSet<Ipv4Addr>),
    Block { range: Cidr, except: Vec<Cidr> },
}

impl<'a> Chain<'a> {
    /// Gives the addresses that are isolated.
    fn allow_all_of(&mut self, cluster: &Cluster, attachments: &Attachments) -> BTreeSet<Ipv4Addr> {
        let mut isolated = BTreeSet::new();
        let mut namespaces = BTreeSet::new();
        for policy in cluster.policies.values() {
            let Some(rules) = policy.rules(self.direction) else {
                continue;
            };
            namespaces.insert(&policy.metadata.namespace);
            let subjects = self.addresses(|member| member.is_subject_of(policy));
            for rule in rules.iter().filter(|_| !subjects.is_empty()) {
                self.allow(policy, &subjects, rule);
            }
            isolated.extend(subjects);
        }
        // A pod that was deleted by force runs on for a while, with labels that nobody knows any more.
        let unknown = attachments.values().filter(|pod| !cluster.knows(pod));
        let unknown = unknown.filter(|pod| namespaces.contains(&pod.namespace));
        isolated.extend(unknown.map(|pod| pod.address));
        isolated
    }

    fn addresses(&self, is_meant: impl Fn(&Member) -> bool) -> BTreeSet<Ipv4Addr> {
        let meant = self.members.iter().filter(|member| is_meant(member));
        meant.map(|member| member.address).collect()
    }

    fn allow(&mut self, policy: &Policy, subjects: &BTreeSet<Ipv4Addr>, rule: &Rule) {
        for peers in self.peers(policy, rule) {
            if rule.ports.is_empty() {
                self.add(subjects, &peers, "");
            }
            for ports in &rule.ports {
                self.allow_ports(subjects, &peers, ports);
            }
        }
    }

    fn peers(&self, policy: &Policy, rule: &Rule) -> Vec<Peers> {
        if rule.peers.is_empty() {
            return vec![Peers::Anyone];
        }
        let blocks = rule.peers.iter().filter_map(|peer| peer.ip_block.as_ref());
        let mut peers: Vec<_> = blocks.filter_map(Peers::of_block).collect();
        let is_peer = |member: &Member| rule.peers.iter().any(|it| selects(it, policy, member));
        let members = self.addresses(is_peer);
        if !members.is_empty() {
            peers.push(Peers::Members(members));
        }
        peers
    }

    fn allow_ports(&mut self, subjects: &BTreeSet<Ipv4Addr>, peers: &Peers, ports: &Ports) {
        let protocol = ports.protocol.keyword();
        let name = match (&ports.port, ports.end_port) {
            (Some(Port::Name(name)), _) => name,
            (None, _) => return self.add(subjects, peers, &format!("meta l4proto {protocol}")),
            (Some(Port::Number(first)), Some(last)) if last > *first => {
                return self.add(subjects, peers, &format!("{protocol} dport {first}-{last}"));
            }
            (Some(Port::Number(port)), _) => {
                return self.add(subjects, peers, &format!("{protocol} dport {port}"));
            }
        };
        // A name is looked up in the receiving pod, so it may stand for another number in each.
        let mut receivers_by_port: BTreeMap<u16, BTreeSet<Ipv4Addr>> = BTreeMap::new();
        for member in self.members {
            let is_receiver = match self.direction {
                Direction::Ingress => subjects.contains(&member.address),
                Direction::Egress => peers.contain(member.address),
            };
            let numbers = member.pod.ports_named(name, ports.protocol);
            for port in numbers.filter(|_| is_receiver) {
                let receivers = receivers_by_port.entry(port).or_default();
                receivers.insert(member.address);
            }
        }
        for (port, receivers) in receivers_by_port {
            let port = format!("{protocol} dport {port}");
            match self.direction {
                Direction::Ingress => self.add(&receivers, peers, &port),
                Direction::Egress => self.add(subjects, &Peers::Members(receivers), &port),
            }
        }
    }

    fn add(&mut self, subjects: &BTreeSet<Ipv4Addr>, peers: &Peers, ports: &str) {
        let (subject, peer) = fields(self.direction);
        let mut terms = vec![format!("{subject} {}", self.rules.set(subjects))];
        match peers {
            Peers::Anyone => {}
            Peers::Members(members) => terms.push(format!("{peer} {}", self.rules.set(members))),
            Peers::Block { range, except } => {
                terms.push(format!("{peer} {range}"));
                terms.extend(except.iter().map(|range| format!("{peer} != {range}")));
            }
        }
        terms.push(ports.into());
        self.allowances.insert(terms.join(" "));
    }
}

impl Peers {
    /// `None` for a block of IPv6 addresses, which no packet here has.
    fn of_block(block: &IpBlock) -> Option<Self> {
        let except = block.except.iter().map(|range| range.parse().ok());
        Some(Self::Block {
            range: block.cidr.parse().ok()?,
            except: except.collect::<Option<_>>()?,
        })
    }

    fn contain(&self, address: Ipv4Addr) -> bool {
        match self {
            Self::Anyone => true,
            Self::Members(members) => members.contains(&address),
            Self::Block { range, except } => {
                range.contains(address) && !except.iter().any(|range| range.contains(address))
            }
        }
    }
}

fn selects(peer: &Peer, policy: &Policy, member: &Member) -> bool {
    let pod = &member.pod.metadata;
    let is_in_namespace = match &peer.namespace_selector {
        Some(selector) => selector.matches(member.namespace_labels),
        None => peer.pod_selector.is_some() && pod.namespace == policy.metadata.namespace,
    };
    is_in_namespace && (peer.pod_selector.iter()).all(|selector| selector.matches(&pod.labels))
}
