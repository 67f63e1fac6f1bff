//! The order in which SCCs are tried.

use std::cmp::Reverse;

use super::constraint::{Scc, UserStrategy};

/// The cluster's valid SCCs: by priority, then the strictest first, then by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SccSet(Vec<Scc>);

impl SccSet {
    pub fn new(mut sccs: Vec<Scc>) -> Self {
        sccs.sort_by_cached_key(|scc| (Reverse(scc.priority), score(scc), scc.name.clone()));
        Self(sccs)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Scc> {
        self.0.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Scc> {
        self.iter().find(|scc| scc.name == name)
    }
}

/// The more an SCC allows, the higher. The weights are OpenShift's, so that both choose the same SCC.
pub fn score(scc: &Scc) -> i64 {
    let weight = |allowed: bool, points: i64| if allowed { points } else { 0 };
    let volumes = if scc.volumes.allow_host_path() {
        200_000
    } else {
        weight(!scc.volumes.are_trivial(), 100_000)
    };
    let user = match scc.run_as_user {
        UserStrategy::RunAsAny => 40_000,
        UserStrategy::MustRunAsNonRoot => 30_000,
        UserStrategy::MustRunAsRange(_) => 20_000,
        UserStrategy::MustRunAs(_) => 10_000,
    };
    let se_linux = match scc.se_linux {
        None => 40_000,
        Some(_) => 10_000,
    };
    weight(scc.allow_privileged, 1_600_000)
        + weight(scc.allow_host_ports, 800_000)
        + weight(scc.allow_host_network, 400_000)
        + volumes
        + user
        + se_linux
        + capability_score(scc)
}

fn capability_score(scc: &Scc) -> i64 {
    let has = |list: &[String], name: &str| list.iter().any(|it| it.eq_ignore_ascii_case(name));
    let each = |list: &[String], points: i64| list.len() as i64 * points;
    let allowed = &scc.allowed_capabilities;
    let for_allowed = if has(allowed, "*") || has(allowed, "ALL") {
        4000
    } else {
        each(allowed, 10)
    };
    let dropped = &scc.required_drop_capabilities;
    let for_dropped = if has(dropped, "ALL") {
        3000
    } else {
        each(dropped, 50)
    };
    (5000 + each(&scc.default_add_capabilities, 300) + for_allowed - for_dropped).clamp(0, 9999)
}
