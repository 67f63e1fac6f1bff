//! The names by which kubectl's users know a kind.

/// The short names of the built-in kinds, as `kubectl api-resources` lists them.
const SHORT_NAMES: [(&str, &str); 27] = [
    ("cj", "CronJob"),
    ("cm", "ConfigMap"),
    ("crd", "CustomResourceDefinition"),
    ("crds", "CustomResourceDefinition"),
    ("csr", "CertificateSigningRequest"),
    ("deploy", "Deployment"),
    ("ds", "DaemonSet"),
    ("ep", "Endpoints"),
    ("hpa", "HorizontalPodAutoscaler"),
    ("ing", "Ingress"),
    ("limits", "LimitRange"),
    ("netpol", "NetworkPolicy"),
    ("no", "Node"),
    ("ns", "Namespace"),
    ("pc", "PriorityClass"),
    ("pdb", "PodDisruptionBudget"),
    ("po", "Pod"),
    ("pv", "PersistentVolume"),
    ("pvc", "PersistentVolumeClaim"),
    ("quota", "ResourceQuota"),
    ("rc", "ReplicationController"),
    ("rs", "ReplicaSet"),
    ("sa", "ServiceAccount"),
    ("sc", "StorageClass"),
    ("scc", "SecurityContextConstraints"),
    ("sts", "StatefulSet"),
    ("svc", "Service"),
];

/// Whether `typed` is the kind, its plural or its short name, in any case.
pub fn is_name_of(typed: &str, kind: &str) -> bool {
    if typed.eq_ignore_ascii_case(kind) {
        return true;
    }
    let is_short =
        |(short, long): &(&str, &str)| *long == kind && typed.eq_ignore_ascii_case(short);
    let plurals = [
        Some(format!("{kind}s")),
        Some(format!("{kind}es")),
        kind.strip_suffix('y').map(|stem| format!("{stem}ies")),
    ];
    let mut plurals = plurals.iter().flatten();
    SHORT_NAMES.iter().any(is_short) || plurals.any(|plural| typed.eq_ignore_ascii_case(plural))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_goes_by_the_names_that_kubectl_takes() {
        for (typed, kind, expected) in [
            ("deployment", "Deployment", true),
            ("deploy", "Deployment", true),
            ("deployments", "Deployment", true),
            ("ingresses", "Ingress", true),
            ("networkpolicies", "NetworkPolicy", true),
            ("gateways", "Gateway", true),
            ("PVC", "PersistentVolumeClaim", true),
            ("pv", "PersistentVolumeClaim", false),
            ("service", "ServiceAccount", false),
        ] {
            assert_eq!(is_name_of(typed, kind), expected, "{typed}");
        }
    }
}
