//! OpenShift's default security context constraints, and the CRD that holds them elsewhere.

use super::component::{Component, embedded_objects};

pub const CRD: Component = Component {
    name: "builtin:scc-crd",
    depends_on: &[],
    os: None,
    // On OpenShift this CRD is the distribution's own.
    may_adopt: false,
    enabled: |config| config.components.default_sccs.enabled,
    objects: |_| embedded_objects("scc-crd"),
};

pub const DEFAULTS: Component = Component {
    name: "builtin:default-sccs",
    depends_on: &[CRD.name],
    may_adopt: true,
    objects: |_| embedded_objects("default-sccs"),
    ..CRD
};
