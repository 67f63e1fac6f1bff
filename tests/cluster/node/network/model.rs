//! The rules of NetworkPolicy as Kubernetes documents them, asked about one connection at a time.

use std::net::Ipv4Addr;

use serde_json::Value;

use crate::support::each;

/// One end of a connection: a pod and its namespace, as the apiserver has them.
pub struct End {
    pub pod: Value,
    pub namespace: Value,
}

pub struct Connection<'a> {
    pub from: &'a End,
    pub to: &'a End,
    pub protocol: &'a str,
    pub port: u16,
}

impl Connection<'_> {
    /// `policies` are as their author wrote them, with no defaults filled in.
    pub fn is_allowed(&self, policies: &[Value]) -> bool {
        self.passes(policies, self.from, self.to, ["Egress", "egress", "to"])
            && self.passes(policies, self.to, self.from, ["Ingress", "ingress", "from"])
    }

    fn passes(&self, policies: &[Value], own: &End, other: &End, words: [&str; 3]) -> bool {
        let [direction, rules, peers] = words;
        let applies = |policy: &&Value| {
            let spec = &policy["spec"];
            let has_direction = match spec["policyTypes"].as_array() {
                Some(types) => types.iter().any(|it| it == direction),
                None => direction == "Ingress" || each(&spec["egress"]).count() > 0,
            };
            has_direction && own.is_in_namespace_of(policy) && picks(&spec["podSelector"], &own.pod)
        };
        let allows = |policy: &Value| {
            each(&policy["spec"][rules]).any(|rule| {
                none_or_any(&rule[peers], |peer| other.is(peer, policy))
                    && none_or_any(&rule["ports"], |port| self.goes_to(port))
            })
        };
        let applying: Vec<_> = policies.iter().filter(applies).collect();
        applying.is_empty() || applying.into_iter().any(allows)
    }

    fn goes_to(&self, port: &Value) -> bool {
        let is_protocol = |it: &Value| it["protocol"].as_str().unwrap_or("TCP") == self.protocol;
        let is_port = match &port["port"] {
            Value::Null => true,
            Value::Number(first) => {
                let first = first.as_u64().unwrap();
                (first..=port["endPort"].as_u64().unwrap_or(first)).contains(&self.port.into())
            }
            name => each(&self.to.pod["spec"]["containers"])
                .flat_map(|container| each(&container["ports"]))
                .any(|it| {
                    it["name"] == *name && is_protocol(it) && it["containerPort"] == self.port
                }),
        };
        is_protocol(port) && is_port
    }
}

impl End {
    pub fn address(&self) -> Ipv4Addr {
        let address = self.pod["status"]["podIP"].as_str();
        address.unwrap().parse().unwrap()
    }

    fn is_in_namespace_of(&self, policy: &Value) -> bool {
        policy["metadata"]["namespace"] == self.pod["metadata"]["namespace"]
    }

    fn is(&self, peer: &Value, policy: &Value) -> bool {
        if let Some(block) = peer.get("ipBlock") {
            return self.lies_in(&block["cidr"])
                && !each(&block["except"]).any(|it| self.lies_in(it));
        }
        let is_there = match peer.get("namespaceSelector") {
            Some(selector) => picks(selector, &self.namespace),
            None => self.is_in_namespace_of(policy),
        };
        is_there && picks(&peer["podSelector"], &self.pod)
    }

    fn lies_in(&self, range: &Value) -> bool {
        let (start, length) = range.as_str().unwrap().split_once('/').unwrap();
        let length = length.parse().unwrap();
        let head = |it: Ipv4Addr| format!("{:032b}", it.to_bits())[..length].to_owned();
        start
            .parse()
            .is_ok_and(|start| head(start) == head(self.address()))
    }
}

fn none_or_any(list: &Value, holds: impl Fn(&Value) -> bool) -> bool {
    each(list).count() == 0 || each(list).any(holds)
}

fn picks(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| labels[key] == *value)
        && each(&selector["matchExpressions"]).all(|term| {
            let value = &labels[term["key"].as_str().unwrap()];
            match term["operator"].as_str().unwrap() {
                "In" => each(&term["values"]).any(|it| it == value),
                "NotIn" => each(&term["values"]).all(|it| it != value),
                "Exists" => !value.is_null(),
                _ => value.is_null(),
            }
        })
}
