//! Which kinds have a namespace.

use std::collections::HashMap;

use super::id::{GroupKind, ObjectId};
use super::manifest::Object;

/// The scopes of kinds. It knows the built-in kinds, and learns others from CRDs and from the cluster.
#[derive(Debug, Default)]
pub struct Scopes {
    defined: HashMap<GroupKind, bool>,
    served: HashMap<GroupKind, bool>,
}

impl Scopes {
    /// Learns from a desired CRD. Returns its kind if that changes identities.
    pub fn learn_from<'a>(&mut self, object: &'a Object) -> Option<&'a GroupKind> {
        let definition = object.defines.as_ref()?;
        let before = self.is_namespaced(&definition.kind);
        self.defined
            .insert(definition.kind.clone(), definition.namespaced);
        (before != self.is_namespaced(&definition.kind)).then_some(&definition.kind)
    }

    /// Learns from discovery, which outranks all else. Returns whether that changes identities.
    pub fn learn_served(&mut self, kind: &GroupKind, namespaced: bool) -> bool {
        let before = self.is_namespaced(kind);
        self.served.insert(kind.clone(), namespaced);
        before != namespaced
    }

    pub fn identify(&self, object: &Object) -> ObjectId {
        if self.is_namespaced(object.kind()) {
            object.declared.clone()
        } else {
            ObjectId::new(object.kind().clone(), None, object.declared.name())
        }
    }

    fn is_namespaced(&self, kind: &GroupKind) -> bool {
        let learned = self.served.get(kind).or_else(|| self.defined.get(kind));
        learned
            .copied()
            .unwrap_or_else(|| !is_builtin_cluster_scoped(kind))
    }
}

fn is_builtin_cluster_scoped(kind: &GroupKind) -> bool {
    matches!(
        kind.pair(),
        (
            "",
            "Namespace" | "Node" | "PersistentVolume" | "ComponentStatus"
        ) | (
            "admissionregistration.k8s.io" | "apiextensions.k8s.io" | "apiregistration.k8s.io",
            _
        ) | ("flowcontrol.apiserver.k8s.io" | "node.k8s.io", _)
            | (
                "certificates.k8s.io",
                "CertificateSigningRequest" | "ClusterTrustBundle"
            )
            | (
                "networking.k8s.io",
                "IngressClass" | "IPAddress" | "ServiceCIDR"
            )
            | (
                "rbac.authorization.k8s.io",
                "ClusterRole" | "ClusterRoleBinding"
            )
            | (
                "resource.k8s.io",
                "DeviceClass" | "DeviceTaintRule" | "ResourceSlice"
            )
            | ("scheduling.k8s.io", "PriorityClass")
            | ("security.openshift.io", "SecurityContextConstraints")
            | ("storage.k8s.io", "CSIDriver" | "CSINode" | "StorageClass")
            | (
                "storage.k8s.io",
                "VolumeAttachment" | "VolumeAttributesClass"
            )
    )
}
