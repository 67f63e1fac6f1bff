//! Checks that the services can be started in some order.

use petgraph::algo::tarjan_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::Service;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OrderError {
    #[error("two services are named {0}")]
    Duplicate(&'static str),
    #[error("service {service} depends on {missing}, which does not exist")]
    Unknown {
        service: &'static str,
        missing: &'static str,
    },
    #[error("services depend on each other in a cycle: {}", .0.join(", "))]
    Cycle(Vec<&'static str>),
}

/// For each service, the positions of those that it needs.
pub fn needs(services: &[Service]) -> Result<Vec<Vec<usize>>, OrderError> {
    let position = |name| services.iter().position(|service| service.name == name);
    let mut graph = DiGraph::<(), ()>::new();
    let mut needs = Vec::new();
    for (index, service) in services.iter().enumerate() {
        if position(service.name) != Some(index) {
            return Err(OrderError::Duplicate(service.name));
        }
        let find = |&missing| {
            position(missing).ok_or(OrderError::Unknown {
                service: service.name,
                missing,
            })
        };
        let own: Vec<usize> = service.needs.iter().map(find).collect::<Result<_, _>>()?;
        graph.extend_with_edges(
            own.iter()
                .map(|&other| (NodeIndex::new(index), NodeIndex::new(other))),
        );
        needs.push(own);
    }
    let is_cycle =
        |group: &Vec<NodeIndex>| group.len() > 1 || graph.contains_edge(group[0], group[0]);
    let Some(mut cycle) = tarjan_scc(&graph).into_iter().find(is_cycle) else {
        return Ok(needs);
    };
    cycle.sort();
    Err(OrderError::Cycle(
        cycle
            .iter()
            .map(|member| services[member.index()].name)
            .collect(),
    ))
}
