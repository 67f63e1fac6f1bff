//! What the node's firewall enforces.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::report::{Edition, ObjectStatus};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyReport {
    pub policies: Vec<EnforcedPolicy>,
    /// The indexes of the policies that isolate each pod of a workload for ingress, by `KIND/NAMESPACE/NAME`.
    pub workloads: BTreeMap<String, BTreeSet<Vec<usize>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnforcedPolicy {
    pub object: String,
    pub edition: Edition,
    /// How many it selects.
    pub pods: usize,
    /// The policy's ingress rules, in words.
    pub admits: Vec<String>,
}

impl PolicyReport {
    /// Says whether a NetworkPolicy is in force, and who may reach a workload.
    pub(super) fn add_to(report: Option<&Self>, status: &mut ObjectStatus) {
        status.reachable_from = report.and_then(|it| it.reachable_from(&status.object));
        if !status.object.starts_with("NetworkPolicy/") {
            return;
        }
        let mut policies = report.into_iter().flat_map(|it| &it.policies);
        let enforced = policies.find(|it| Some(&it.edition) == status.edition.as_ref());
        status.healthy &= enforced.is_some();
        status.health = Some(match enforced.map(|it| it.pods) {
            None => "the node has not reported it as in force".into(),
            Some(0) => "in force, and selects no running pod".into(),
            Some(1) => "in force for 1 pod".into(),
            Some(pods) => format!("in force for {pods} pods"),
        });
    }

    fn reachable_from(&self, workload: &str) -> Option<Vec<String>> {
        let pods = self.workloads.get(workload)?;
        if pods.iter().any(Vec::is_empty) {
            return Some(vec!["anyone, since no NetworkPolicy limits it".into()]);
        }
        let indexes: BTreeSet<_> = pods.iter().flatten().collect();
        let mut sources = vec!["this machine".to_owned()];
        for policy in indexes.into_iter().filter_map(|it| self.policies.get(*it)) {
            let by = &policy.object;
            sources.extend(policy.admits.iter().map(|it| format!("{it} ({by})")));
        }
        Some(sources)
    }
}
