//! A refusal that comes from other objects in the cluster, and which changes can lift it.

use crate::object::{GroupKind, ObjectId};
use crate::plan::order::{Tier, is_custom};

/// The manifest may be valid, but a policy forbids it, or another object holds what it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// Without any one of these there would be no denial: a policy and its binding, a webhook's
    /// configuration, or the Service that holds a port.
    pub by: Vec<ObjectId>,
    pub inputs: DenialInputs,
}

/// What else the decision depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DenialInputs {
    Nothing,
    Policy {
        params: Option<PolicyParams>,
        asks_authorizer: bool,
    },
    /// A webhook can read anything.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyParams {
    pub kind: GroupKind,
    /// `None` if the binding selects them by label.
    pub name: Option<String>,
}

/// An object and its `trueup/wave`.
#[derive(Clone, Copy)]
pub struct InWave<'a> {
    pub id: &'a ObjectId,
    pub wave: i32,
}

impl Denial {
    /// Whether a change of `other` could let `denied` in.
    pub fn may_be_lifted_by(&self, denied: InWave, other: InWave) -> bool {
        let kind = other.id.kind();
        if self.by.contains(other.id) {
            return true;
        }
        let is_its_namespace =
            kind.is_namespace() && denied.id.namespace() == Some(other.id.name());
        match &self.inputs {
            DenialInputs::Nothing => false,
            DenialInputs::Policy {
                params,
                asks_authorizer,
            } => {
                is_its_namespace
                    || (*asks_authorizer && is_rbac(kind))
                    || params.as_ref().is_some_and(|params| params.cover(other.id))
            }
            DenialInputs::Unknown => {
                let is_earlier_config = other.wave < denied.wave && Tier::of(kind) == Tier::Config;
                // An ingress controller's webhook refuses a host that another Ingress still has.
                let may_hold_its_host = kind == denied.id.kind() && kind.kind() == "Ingress";
                is_its_namespace || grants_rights(kind) || is_earlier_config || may_hold_its_host
            }
        }
    }
}

impl PolicyParams {
    fn cover(&self, id: &ObjectId) -> bool {
        *id.kind() == self.kind && self.name.as_ref().is_none_or(|name| name == id.name())
    }
}

fn is_rbac(kind: &GroupKind) -> bool {
    kind.group() == "rbac.authorization.k8s.io"
}

/// What SCC admission, Kyverno, Gatekeeper and their like decide by. Other custom resources are left out:
/// trying an edit of one, and taking it back, could upgrade a database.
fn grants_rights(kind: &GroupKind) -> bool {
    let is_named_as_policy = ["Policy", "Constraint", "Exception"]
        .iter()
        .any(|word| kind.kind().contains(word));
    is_rbac(kind)
        || kind.pair() == ("", "ServiceAccount")
        || kind.group().ends_with(".gatekeeper.sh")
        || (is_custom(kind) && is_named_as_policy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_may_yield_to_rights_and_policies_but_not_to_any_edit() {
        let denial = Denial {
            by: Vec::new(),
            inputs: DenialInputs::Unknown,
        };
        let pod = ObjectId::new(GroupKind::new("", "Pod"), Some("shop"), "web");
        for (group, kind, name, wave, lifts) in [
            ("rbac.authorization.k8s.io", "RoleBinding", "a", 0, true),
            (
                "security.openshift.io",
                "SecurityContextConstraints",
                "a",
                0,
                true,
            ),
            ("kyverno.io", "PolicyException", "a", 0, true),
            ("constraints.gatekeeper.sh", "K8sAllowedRepos", "a", 0, true),
            ("", "Namespace", "shop", 0, true),
            ("", "Namespace", "other", 0, false),
            ("", "ConfigMap", "a", 0, false),
            ("", "ConfigMap", "a", -1, true),
            ("apps", "Deployment", "a", -1, false),
            ("networking.k8s.io", "NetworkPolicy", "a", 0, false),
            ("postgresql.cnpg.io", "Cluster", "a", 0, false),
        ] {
            let id = &ObjectId::new(GroupKind::new(group, kind), None, name);
            let denied = InWave { id: &pod, wave: 0 };
            let found = denial.may_be_lifted_by(denied, InWave { id, wave });
            assert_eq!(found, lifts, "{id} in wave {wave}");
        }
    }
}
