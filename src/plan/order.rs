//! The order among kinds.

use crate::object::GroupKind;

/// Creation goes from first to last, deletion from last to first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Namespaces and CRDs. Only the objects in one wait for it.
    Foundation,
    #[default]
    Config,
    Workload,
    Custom,
    /// Webhooks and APIServices. Until its backend runs, one can block other writes.
    Interceptor,
}

impl Tier {
    pub const COUNT: usize = 5;

    pub fn of(kind: &GroupKind) -> Self {
        if kind.is_namespace() || kind.is_crd() {
            return Self::Foundation;
        }
        match kind.pair() {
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
