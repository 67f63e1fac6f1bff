//! The keys of our annotations and of our label. They are released names, and never change.

// Set by users.
pub const PRUNE: &str = "trueup/prune";
pub const MODE: &str = "trueup/mode";
pub const IGNORE_FIELDS: &str = "trueup/ignore-fields";
pub const RECREATE: &str = "trueup/recreate";
pub const RESTART_ON_CHANGE: &str = "trueup/restart-on-change";
/// An annotation on a claim.
pub const START_EMPTY: &str = "trueup/start-empty";
pub const WAVE: &str = "trueup/wave";

// Set by us.
pub const ADOPTED: &str = "trueup/adopted";
pub const CHECKSUM: &str = "trueup/checksum";
pub const SOURCE: &str = "trueup/source";
pub const STACK: &str = "trueup/stack";
/// An annotation on the pod template of a `restart-on-change` workload.
pub const CONFIG_CHECKSUM: &str = "trueup/config-checksum";
/// An annotation on the pod template of a Job that is a Helm hook.
pub const RENDER: &str = "trueup/render";
/// Our one label. Watches select by it.
pub const OWNER_LABEL: &str = "trueup/owner";

// Set by other tools.
pub const HELM_HOOK: &str = "helm.sh/hook";
/// kubectl's copy of the whole manifest, with a Secret's data in it.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Every annotation that means something to us.
pub const ANNOTATIONS: [&str; 13] = [
    PRUNE,
    MODE,
    IGNORE_FIELDS,
    RECREATE,
    RESTART_ON_CHANGE,
    START_EMPTY,
    WAVE,
    ADOPTED,
    CHECKSUM,
    CONFIG_CHECKSUM,
    RENDER,
    SOURCE,
    STACK,
];

/// The fields of `metadata` that only the apiserver sets.
pub const SERVER_SET_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];
