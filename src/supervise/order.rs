//! Works out which services wait for which, and refuses a list that could never start or stop.

use petgraph::algo::tarjan_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::service::{Relation, Service};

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

/// The order of starts and stops. Services are given by their positions in the list.
pub struct ServiceOrder {
    starts_after: Vec<Vec<usize>>,
    stops_after: Vec<Vec<usize>>,
}

impl ServiceOrder {
    pub fn of(services: &[Service]) -> Result<Self, OrderError> {
        let position = |name| services.iter().position(|service| service.name() == name);
        let mut order = Self {
            starts_after: vec![Vec::new(); services.len()],
            stops_after: vec![Vec::new(); services.len()],
        };
        for (this, service) in services.iter().enumerate() {
            if position(service.name()) != Some(this) {
                return Err(OrderError::Duplicate(service.name()));
            }
            for &(relation, name) in service.relations() {
                let other = position(name).ok_or(OrderError::Unknown {
                    service: service.name(),
                    missing: name,
                })?;
                match relation {
                    Relation::After => order.add_dependency(this, other),
                    Relation::Before => order.add_dependency(other, this),
                    Relation::StopsBefore => order.stops_after[other].push(this),
                }
            }
        }
        match order.cycle() {
            Some(members) => {
                let names = members.into_iter().map(|index| services[index].name());
                Err(OrderError::Cycle(names.collect()))
            }
            None => Ok(order),
        }
    }

    pub fn starts_after(&self, service: usize) -> &[usize] {
        &self.starts_after[service]
    }

    pub fn stops_after(&self, service: usize) -> &[usize] {
        &self.stops_after[service]
    }

    fn add_dependency(&mut self, dependent: usize, needed: usize) {
        self.starts_after[dependent].push(needed);
        self.stops_after[needed].push(dependent);
    }

    /// A cycle, if there is one. Every dependency also orders the stop, so a cycle of starts shows among the stops too.
    fn cycle(&self) -> Option<Vec<usize>> {
        let mut graph = DiGraph::<(), ()>::new();
        for (service, others) in self.stops_after.iter().enumerate() {
            let edge = |&other| (NodeIndex::new(service), NodeIndex::new(other));
            graph.extend_with_edges(others.iter().map(edge));
        }
        let is_cycle =
            |group: &Vec<NodeIndex>| group.len() > 1 || graph.contains_edge(group[0], group[0]);
        let mut members = tarjan_scc(&graph).into_iter().find(is_cycle)?;
        members.sort();
        Some(members.into_iter().map(NodeIndex::index).collect())
    }
}
