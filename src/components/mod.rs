//! The built-in stacks. Each goes through the same planner as a user's, in the lowest layer.

mod apiserver_config;
mod audit_policy;
mod aws_security_groups;
mod cdi_rbac;
mod component;
mod image;
mod sccs;

pub use apiserver_config::ApiserverDocuments;
use component::Component;

use crate::config::Config;
use crate::object::SourceUpdate;

const ALL: [Component; 5] = [
    sccs::CRD,
    sccs::DEFAULTS,
    apiserver_config::COMPONENT,
    aws_security_groups::COMPONENT,
    cdi_rbac::COMPONENT,
];

/// On OpenShift the SCCs' CRD is the distribution's own.
pub fn may_adopt(stack: &str) -> bool {
    stack != sccs::CRD.name
}

/// The enabled components. Reads `auditPolicyFile`, if one is set.
pub fn updates(config: &Config) -> Vec<SourceUpdate> {
    let enabled = ALL
        .iter()
        .filter(|component| (component.enabled)(&config.components));
    let update = |component: &Component| SourceUpdate::Stack {
        name: component.name.into(),
        path: component.name.into(),
        reading: component.read(config),
        may_adopt: may_adopt(component.name),
    };
    enabled.map(update).collect()
}
