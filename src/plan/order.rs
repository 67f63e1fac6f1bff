//! The order among kinds, and among stacks.

use std::collections::BTreeMap;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

use crate::object::{GroupKind, StackName};

/// Creation goes from first to last, deletion from last to first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Only what lives in one waits for it.
    Foundation,
    #[default]
    Config,
    Workload,
    Custom,
    /// Until its backend runs it can block other writes.
    Interceptor,
}

impl Tier {
    pub const COUNT: usize = 5;

    pub fn of(kind: &GroupKind) -> Self {
        match kind.pair() {
            _ if kind.is_namespace() || kind.is_crd() => Self::Foundation,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Interceptor,
            ("", "Pod" | "ReplicationController") | ("apps" | "batch" | "autoscaling", _) => {
                Self::Workload
            }
            // What a pod may need to be admitted at all.
            ("security.openshift.io", _) => Self::Config,
            _ if is_custom(kind) => Self::Custom,
            _ => Self::Config,
        }
    }

    /// The tiers of the same stack that must have been tried first.
    pub fn follows(self) -> &'static [Self] {
        match self {
            Self::Foundation | Self::Config => &[],
            Self::Workload | Self::Custom => &[Self::Config],
            Self::Interceptor => &[Self::Foundation, Self::Config, Self::Workload, Self::Custom],
        }
    }
}

pub fn is_custom(kind: &GroupKind) -> bool {
    const BUILT_IN: [&str; 15] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "internal.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    let built_in = kind
        .group()
        .strip_suffix(".k8s.io")
        .is_some_and(|group| BUILT_IN.contains(&group));
    kind.group().contains('.') && !built_in
}

pub struct Ranked {
    /// How many stacks lie beneath this one, along the longest way.
    pub depth: u32,
    /// The members of the cycle that it is on, by name.
    pub cycle: Option<Vec<StackName>>,
}

/// Ranks the stacks that depend on others.
pub fn rank(depends_on: &BTreeMap<StackName, &[StackName]>) -> BTreeMap<StackName, Ranked> {
    let mut graph = DiGraph::<&StackName, ()>::new();
    let nodes: BTreeMap<_, _> = depends_on
        .keys()
        .map(|name| (name, graph.add_node(name)))
        .collect();
    for (name, needs) in depends_on {
        for need in needs.iter().filter_map(|need| nodes.get(need)) {
            graph.add_edge(nodes[name], *need, ());
        }
    }
    let mut ranked = BTreeMap::<StackName, Ranked>::new();
    // Groups arrive with what they depend on before them.
    for group in tarjan_scc(&graph) {
        let mut members: Vec<StackName> = group.iter().map(|node| graph[*node].clone()).collect();
        members.sort();
        for name in &members {
            let beneath = depends_on[name]
                .iter()
                .filter_map(|need| Some(ranked.get(need)?.depth))
                .max();
            let circular = members.len() > 1 || depends_on[name].contains(name);
            let cycle = circular.then(|| members.clone());
            ranked.insert(
                name.clone(),
                Ranked {
                    depth: beneath.unwrap_or(0) + 1,
                    cycle,
                },
            );
        }
    }
    ranked
}
