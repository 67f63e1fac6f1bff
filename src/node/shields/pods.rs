//! The part of a pod that says how much memory it was promised, and where its cgroup is.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::cgroup::Cgroup;
use crate::client::Mirrored;
use crate::node::quantity;
use crate::object::{GroupKind, ObjectId};

#[derive(Clone, PartialEq, Deserialize)]
pub struct Pod {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, String>,
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    qos_class: String,
}

impl Mirrored for Pod {
    fn id(&self) -> ObjectId {
        let Metadata {
            namespace, name, ..
        } = &self.metadata;
        ObjectId::new(GroupKind::new("", "Pod"), Some(namespace), name)
    }
}

impl Pod {
    pub fn cgroup(&self, share: &Cgroup) -> Cgroup {
        share.of_pod(&self.status.qos_class, &self.metadata.uid)
    }

    /// The kubelet limits the pod as a whole only then.
    pub fn has_memory_limit(&self) -> bool {
        let is_limited = |resources: &Resources| memory(&resources.limits) > 0;
        is_limited(&self.spec.resources) || self.containers().all(is_limited)
    }

    /// The bytes that its manifest names, as a limit or else as a request. No ceiling lies below them.
    pub fn declared_memory(&self) -> u64 {
        let declared =
            |resources: &Resources| memory(&resources.limits).max(memory(&resources.requests));
        let of_containers = self.containers().map(declared).fold(0, u64::saturating_add);
        of_containers
            .max(declared(&self.spec.resources))
            .min(i64::MAX as u64)
    }

    fn containers(&self) -> impl Iterator<Item = &Resources> {
        let all = self
            .spec
            .containers
            .iter()
            .chain(&self.spec.init_containers);
        all.map(|container| &container.resources)
    }
}

fn memory(amounts: &BTreeMap<String, String>) -> u64 {
    let amount = amounts.get("memory");
    amount
        .and_then(|amount| quantity::bytes(amount))
        .unwrap_or(0)
}
