//! The policies in words, for the status.

use super::cluster::Cluster;
use super::objects::{Direction, Metadata, Peer, Port, Ports, Rule};
use crate::node::network::attachments::Attachments;
use crate::status::{Edition, EnforcedPolicy, PolicyReport};

pub fn describe(cluster: &Cluster, attachments: &Attachments) -> PolicyReport {
    let members = cluster.members(attachments);
    let mut report = PolicyReport::default();
    let mut isolating = vec![Vec::new(); members.len()];
    for (index, (id, policy)) in cluster.policies.iter().enumerate() {
        let ingress = policy.rules(Direction::Ingress);
        let mut pods = 0;
        for (member, isolating) in members.iter().zip(&mut isolating) {
            if member.is_subject_of(policy) {
                pods += 1;
                isolating.extend(ingress.map(|_| index));
            }
        }
        let rules = ingress.into_iter().flatten();
        report.policies.push(EnforcedPolicy {
            object: id.to_string(),
            edition: Edition {
                uid: policy.metadata.uid.clone(),
                generation: policy.metadata.generation,
            },
            pods,
            admits: (rules.map(|it| rule(it, &policy.metadata.namespace))).collect(),
        });
    }
    for (member, isolating) in members.iter().zip(isolating) {
        for workload in workloads(&member.pod.metadata) {
            let of_pods = report.workloads.entry(workload).or_default();
            of_pods.insert(isolating.clone());
        }
    }
    report
}

/// The objects that a manifest may declare to get this pod.
fn workloads(pod: &Metadata) -> Vec<String> {
    let id = |kind: &str, name: &str| format!("{kind}/{}/{name}", pod.namespace);
    let mut ids = vec![id("Pod", &pod.name)];
    for owner in &pod.owner_references {
        ids.push(id(&owner.kind, &owner.name));
        // Their controllers name these after their own owner, with a hash or a time at the end.
        match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
            ("ReplicaSet", Some((name, _))) => ids.push(id("Deployment", name)),
            ("Job", Some((name, _))) => ids.push(id("CronJob", name)),
            _ => {}
        }
    }
    ids
}

fn rule(rule: &Rule, namespace: &str) -> String {
    let peers: Vec<_> = rule.peers.iter().map(|it| peer(it, namespace)).collect();
    let ports: Vec<_> = rule.ports.iter().map(ports).collect();
    let list = |items: Vec<String>, separator, all: &str| match items.is_empty() {
        true => all.to_owned(),
        false => items.join(separator),
    };
    let peers = list(peers, " and ", "anyone");
    format!("{peers}, on {}", list(ports, ", ", "any port"))
}

fn peer(peer: &Peer, namespace: &str) -> String {
    if let Some(block) = &peer.ip_block {
        let except = block.except.iter().map(|it| format!(" except {it}"));
        return block.cidr.clone() + &except.collect::<String>();
    }
    let pods = match &peer.pod_selector {
        Some(selector) if !selector.is_empty() => format!("pods with {selector}"),
        _ => "all pods".into(),
    };
    match &peer.namespace_selector {
        None => format!("{pods} in {namespace}"),
        Some(selector) if selector.is_empty() => format!("{pods} in any namespace"),
        Some(selector) => format!("{pods} in namespaces with {selector}"),
    }
}

fn ports(ports: &Ports) -> String {
    let protocol = ports.protocol;
    match (&ports.port, ports.end_port) {
        (None, _) => format!("any {protocol} port"),
        (Some(Port::Name(name)), _) => format!("{protocol} {name}"),
        (Some(Port::Number(port)), None) => format!("{protocol} {port}"),
        (Some(Port::Number(first)), Some(last)) => format!("{protocol} {first}-{last}"),
    }
}
