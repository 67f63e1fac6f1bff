//! The text of our nftables table. No text from a manifest gets into it: only addresses and numbers do.
//!
//! To the kernel it is two tables of one name, since only the family `bridge` sees the link of a pod.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use super::attachments::Attachments;
use super::cni::BRIDGE;
use super::ports::{KUBELET_PORT, Protocol};
use super::routing_rules::MARK;
use crate::config::{Cidr, Node};

pub const TABLE: &str = "trueup";
/// Its one rule has the table's digest as a comment.
pub const STAMP_CHAIN: &str = "stamp";
/// kube-proxy puts it on whatever it translates for a client outside the cluster.
const KUBE_PROXY_MARK: &str = "0x4000";

/// Chains with the sets of addresses that they name.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Rules {
    /// Each is named after its content. The kernel is slow to make a set, so rules share them, and so do writes.
    sets: BTreeMap<String, BTreeSet<Ipv4Addr>>,
    chains: BTreeMap<String, Vec<String>>,
    /// The one chain in the family `bridge`.
    #[serde(skip)]
    senders: Vec<String>,
}

impl Rules {
    /// What stands for these addresses in a rule.
    pub fn set(&mut self, addresses: &BTreeSet<Ipv4Addr>) -> String {
        if let (1, Some(only)) = (addresses.len(), addresses.first()) {
            return only.to_string();
        }
        let name = format!("pods_{}", digest(addresses));
        let reference = format!("@{name}");
        self.sets.entry(name).or_insert_with(|| addresses.clone());
        reference
    }

    /// Appends to a chain, and makes it if it is new.
    pub fn extend(&mut self, chain: &str, rules: impl IntoIterator<Item: Into<String>>) {
        let chain = self.chains.entry(chain.into()).or_default();
        chain.extend(rules.into_iter().map(Into::into));
    }

    pub fn digest(&self) -> String {
        digest(self)
    }

    /// Input for `nft -f`, which the kernel takes as a whole or not at all.
    ///
    /// If the table is known to be `written`, its chains stay hooked in, so that no packet passes between old and new.
    pub fn script(&self, written: Option<&Self>) -> String {
        let mut script = String::new();
        match written {
            Some(written) => {
                script += &format!("table inet {TABLE}\n");
                script += &format!("flush table inet {TABLE}\n");
                for name in (written.sets.keys()).filter(|name| !self.sets.contains_key(*name)) {
                    script += &format!("delete set inet {TABLE} {name}\n");
                }
            }
            None => script += &deletion(),
        }
        if written.is_none_or(|written| written.senders != self.senders) {
            let (table, rules) = (format!("table bridge {TABLE}"), self.senders.join("\n"));
            script += &format!("{table}\nflush {table}\n");
            script += &format!("{table} {{\nchain senders {{\n{rules}\n}}\n}}\n");
        }
        script += &format!("table inet {TABLE} {{\n");
        for (name, addresses) in &self.sets {
            if written.is_some_and(|written| written.sets.contains_key(name)) {
                continue;
            }
            let elements: Vec<_> = addresses.iter().map(ToString::to_string).collect();
            let content = match elements.len() {
                0 => String::new(),
                size => format!("size {size}; elements = {{ {} }};", elements.join(", ")),
            };
            script += &format!("set {name} {{ type ipv4_addr; {content} }}\n");
        }
        for (name, rules) in &self.chains {
            script += &format!("chain {name} {{\n{}\n}}\n", rules.join("\n"));
        }
        let stamp = self.digest();
        script + &format!("chain {STAMP_CHAIN} {{\nreturn comment \"{stamp}\"\n}}\n}}\n")
    }
}

/// Input for `nft -f`. It succeeds also where there is nothing to delete.
pub fn deletion() -> String {
    let delete = |family| format!("table {family} {TABLE}\ndelete table {family} {TABLE}\n");
    ["inet", "bridge"].map(delete).concat()
}

fn digest(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// All that the table follows from, besides the policies.
pub struct Surroundings<'a> {
    pub node: &'a Node,
    pub services: Option<Cidr>,
    /// The indexes of the links that forward only for the pods' sake.
    pub opened: &'a BTreeSet<u32>,
    pub attachments: &'a Attachments,
    /// Ports that programs of the machine keep.
    pub held: &'a BTreeSet<(Protocol, SocketAddrV4)>,
}

impl Surroundings<'_> {
    /// `policies` are the chain `policies`, and those that it jumps to.
    pub fn table(&self, policies: &Rules) -> Rules {
        let mut rules = policies.clone();
        rules.extend("policies", [""; 0]);
        self.close_the_cluster(&mut rules);
        self.limit_publishing(&mut rules);
        self.limit_forwarding(&mut rules);
        self.keep_held_ports(&mut rules);
        self.translate(&mut rules);
        self.mark_for_routing(&mut rules);
        rules.senders = self.senders();
        rules
    }

    /// A pod with `NET_RAW` writes its own frames. It could pass for another pod, or draw that pod's traffic to itself.
    fn senders(&self) -> Vec<String> {
        let mut rules = vec!["type filter hook prerouting priority -300".to_owned()];
        if self.attachments.is_empty() {
            return rules;
        }
        let (mut links, mut ties) = (Vec::new(), Vec::new());
        for pod in self.attachments.values() {
            links.push(format!("\"{}\"", pod.link));
            ties.push(format!("\"{}\" . {} . {}", pod.link, pod.mac, pod.address));
        }
        let (links, ties) = (links.join(", "), ties.join(", "));
        // Any other frame, such as one with a VLAN tag, would cross the bridge unseen by the policies.
        rules.extend([
            format!("iifname != {{ {links} }} accept"),
            format!("ether type ip iifname . ether saddr . ip saddr {{ {ties} }} accept"),
            format!("ether type arp iifname . ether saddr . arp saddr ip {{ {ties} }} accept"),
            "drop".into(),
        ]);
        rules
    }

    /// Last before routing, and only on the node's own traffic, since others may compare a packet's whole mark.
    fn mark_for_routing(&self, rules: &mut Rules) {
        let pods = self.node.pod_cidr;
        let ours = [format!("iifname \"{BRIDGE}\""), format!("ip daddr {pods}")];
        let published = (self.opened.iter()).map(|link| format!("iif {link} ct status dnat"));
        let mark = |packets| format!("{packets} meta mark set meta mark | {MARK} accept");
        rules.extend("marking", ["type filter hook prerouting priority 1000"]);
        rules.extend("marking", ours.into_iter().chain(published).map(mark));
    }

    /// These rules run before NAT, while a packet still has the address that its sender chose.
    fn close_the_cluster(&self, rules: &mut Rules) {
        let (gateway, address) = (self.node.gateway(), self.node.internal_address());
        let ranges = [self.node.pod_cidr].into_iter().chain(self.services);
        let chain = "before_nat";
        rules.extend(
            chain,
            [
                "type filter hook prerouting priority -110",
                "iif lo accept",
                "ip daddr 127.0.0.0/8 drop",
                "ip saddr 127.0.0.0/8 drop",
                &format!("iifname \"{BRIDGE}\" accept"),
                "ct direction reply accept",
                &format!("ip daddr {gateway} drop"),
                &format!("ip daddr {address} tcp dport {KUBELET_PORT} drop"),
                // A box that was moved to a network within one of our ranges must stay in reach.
                "fib daddr type local accept",
                "fib daddr type broadcast accept",
            ],
        );
        rules.extend(chain, ranges.map(|it| format!("ip daddr {it} drop")));
    }

    fn limit_publishing(&self, rules: &mut Rules) {
        if self.node.publish_on.is_empty() {
            return;
        }
        let chain = "after_nat";
        rules.extend(chain, ["type filter hook prerouting priority -90"]);
        let links = self.node.publish_on.iter().map(String::as_str);
        let links = links.chain(["lo", BRIDGE]);
        rules.extend(chain, links.map(|it| format!("iifname \"{it}\" accept")));
        let ours = [
            format!("ip daddr {}", self.node.pod_cidr),
            format!("ip daddr {}", self.node.internal_address()),
            format!("meta mark & {KUBE_PROXY_MARK} != 0"),
        ];
        let drop = |ours| format!("ct direction original ct status dnat {ours} drop");
        rules.extend(chain, ours.map(drop));
    }

    fn limit_forwarding(&self, rules: &mut Rules) {
        rules.extend(
            "forward",
            [
                "type filter hook forward priority -10",
                &format!("iifname != \"{BRIDGE}\" oifname != \"{BRIDGE}\" goto between_networks"),
                // Pods have link-local addresses, which would lead around every policy.
                "meta nfproto ipv6 drop",
                &format!("iifname != \"{BRIDGE}\" jump from_outside"),
                "ct state established,related accept",
                "jump policies",
            ],
        );
        rules.extend(
            "from_outside",
            [
                &format!("ip saddr {} drop", self.node.pod_cidr),
                "ct direction reply return",
                "ct status dnat return",
                "drop",
            ],
        );
        let chain = "between_networks";
        // A published Service may have its endpoints on another machine.
        rules.extend(chain, ["meta nfproto ipv6 accept", "ct status dnat accept"]);
        for link in self.opened {
            // With br_netfilter, frames that another bridge only switches come this way too.
            let switched = format!("iif {link} oif {link} meta iifkind \"bridge\" accept");
            rules.extend(chain, [switched, format!("iif {link} drop")]);
        }
    }

    /// Only the first translation of a connection counts, so one that changes nothing shuts out kube-proxy's.
    fn keep_held_ports(&self, rules: &mut Rules) {
        let keep = |(protocol, at): &(Protocol, SocketAddrV4)| {
            let (protocol, address, port) = (protocol.keyword(), at.ip(), at.port());
            format!("ip daddr {address} {protocol} dport {port} dnat ip to {address}")
        };
        in_both_nat_hooks(rules, "held_ports", -110, self.held.iter().map(keep));
    }

    fn translate(&self, rules: &mut Rules) {
        let pods = self.node.pod_cidr;
        rules.extend(
            "masquerading",
            [
                "type nat hook postrouting priority 110",
                &format!("ip saddr {pods} ip daddr != {pods} oifname != \"{BRIDGE}\" masquerade"),
                &format!("ip saddr 127.0.0.0/8 oifname \"{BRIDGE}\" masquerade"),
            ],
        );
        let mut host_ports = Vec::new();
        for (pod, attachment) in self.attachments {
            for port in &attachment.host_ports {
                let only = port.address.map(|address| format!("ip daddr {address} "));
                host_ports.push(format!(
                    "{}{} dport {} fib daddr type local dnat ip to {pod}:{}",
                    only.unwrap_or_default(),
                    port.protocol.keyword(),
                    port.port,
                    port.container_port
                ));
            }
            if !attachment.host_ports.is_empty() {
                // A pod that calls its own hostPort would otherwise answer itself directly.
                let hairpin = format!("ip saddr {pod} ip daddr {pod} masquerade");
                rules.extend("masquerading", [hairpin]);
            }
        }
        in_both_nat_hooks(rules, "host_ports", -90, host_ports.into_iter());
    }
}

/// Adds a chain for packets that arrive, and for those of the machine itself. kube-proxy's priority is -100.
fn in_both_nat_hooks(
    rules: &mut Rules,
    chain: &str,
    priority: i32,
    content: impl Iterator<Item = String>,
) {
    rules.extend(chain, content);
    for hook in ["prerouting", "output"] {
        let head = format!("type nat hook {hook} priority {priority}");
        rules.extend(&format!("{chain}_{hook}"), [head, format!("jump {chain}")]);
    }
}
