//! One pod, held against one SCC.

use super::checks::{Violation, violations};
use super::constraint::Scc;
use super::defaults::with_defaults;
use super::pod::Pod;
use super::ranges::Ranges;

/// Which part of the pod's spec may get defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutation {
    /// A new pod.
    Anywhere,
    EphemeralContainers,
    /// Any other update, and the last look after all mutating webhooks.
    Nowhere,
}

pub enum Fit {
    /// The pod with the SCC's defaults.
    Fits(Box<Pod>),
    /// It would fit with defaults that it can no longer get.
    LacksDefaults,
    Violates(Vec<Violation>),
}

pub struct Candidate<'a> {
    pub scc: &'a Scc,
    pub fit: Fit,
}

pub fn fit(pod: &Pod, scc: &Scc, ranges: &Ranges, mutation: Mutation) -> Fit {
    let identities = scc.identities(ranges);
    let defaulted = with_defaults(pod, scc, &identities);
    let violations = violations(&defaulted, scc, &identities);
    if !violations.is_empty() {
        return Fit::Violates(violations);
    }
    let (before, after) = (&pod.spec, &defaulted.spec);
    let is_allowed = match mutation {
        Mutation::Anywhere => true,
        Mutation::EphemeralContainers => {
            before.security_context == after.security_context
                && before.init_containers == after.init_containers
                && before.containers == after.containers
        }
        Mutation::Nowhere => before == after,
    };
    if is_allowed {
        Fit::Fits(Box::new(defaulted))
    } else {
        Fit::LacksDefaults
    }
}
