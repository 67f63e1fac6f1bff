//! The built-in stacks. Each goes through the same planner as a user's, in the lowest layer.
//!
//! A **component** is a name, a switch in the config, and a function from its settings to objects. Fixed objects are
//! embedded from `manifests/`. To add one, write a file with a `Component` and list it in `ALL`.

mod apiserver_config;
mod audit_policy;
mod aws_security_groups;
mod cdi_rbac;
mod component;
mod image;
mod node;
mod sccs;

pub use apiserver_config::ApiserverDocuments;
use component::Component;

use crate::config::Config;

static ALL: &[Component] = &[
    sccs::CRD,
    sccs::DEFAULTS,
    apiserver_config::COMPONENT,
    aws_security_groups::COMPONENT,
    cdi_rbac::COMPONENT,
    node::COMPONENT,
];

pub fn enabled(config: &Config) -> impl Iterator<Item = &'static Component> {
    ALL.iter().filter(|component| (component.enabled)(config))
}

/// The component whose stack has this name, enabled or not.
pub fn named(name: &str) -> Option<&'static Component> {
    ALL.iter().find(|component| component.name == name)
}
