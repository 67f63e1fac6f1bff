//! The order among stacks, from `dependsOn`.

use std::collections::BTreeMap;
use std::rc::Rc;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

use crate::stack::StackName;

pub struct Ranked {
    /// How many stacks lie beneath this one, along the longest way.
    pub depth: u32,
    /// The members of the cycle that it is on, by name.
    pub cycle: Option<Rc<[StackName]>>,
}

/// Ranks the stacks that depend on others.
pub fn rank(depends_on: &BTreeMap<StackName, &[StackName]>) -> BTreeMap<StackName, Ranked> {
    let mut graph = DiGraph::<&StackName, ()>::new();
    let mut nodes = BTreeMap::new();
    for name in depends_on.keys() {
        nodes.insert(name, graph.add_node(name));
    }
    for (name, needs) in depends_on {
        for need in needs.iter().filter_map(|need| nodes.get(need)) {
            graph.add_edge(nodes[name], *need, ());
        }
    }
    let mut ranked = BTreeMap::<StackName, Ranked>::new();
    // Tarjan's algorithm yields each group after the groups that it depends on.
    for group in tarjan_scc(&graph) {
        let mut members: Vec<StackName> = group.iter().map(|node| graph[*node].clone()).collect();
        members.sort();
        let members = Rc::<[_]>::from(members);
        for name in members.iter() {
            let needs = depends_on[name];
            let beneath = needs
                .iter()
                .filter_map(|need| Some(ranked.get(need)?.depth))
                .max();
            let is_circular = members.len() > 1 || needs.contains(name);
            let depth = beneath.unwrap_or(0) + 1;
            let cycle = is_circular.then(|| members.clone());
            ranked.insert(name.clone(), Ranked { depth, cycle });
        }
    }
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_follows_the_longest_way_and_only_members_of_a_cycle_are_told_of_it() {
        let declared = [
            ("db", "base"),
            ("app", "base db"),
            ("x", "y"),
            ("y", "x"),
            ("z", "x"),
            ("own", "own"),
        ];
        let declared = declared
            .map(|(name, needs)| (name, needs.split(' ').map(Into::into).collect::<Vec<_>>()));
        let ranked = rank(
            &declared
                .iter()
                .map(|(name, needs)| ((*name).into(), &needs[..]))
                .collect(),
        );
        assert_eq!([ranked["db"].depth, ranked["app"].depth], [1, 2]);
        let cycles =
            ["app", "x", "z", "own"].map(|name| Some(ranked[name].cycle.as_ref()?.join(" ")));
        assert_eq!(cycles, [None, Some("x y".into()), None, Some("own".into())]);
    }
}
