//! What an SCC sets in a pod. Applying it twice changes nothing more.

use std::collections::BTreeSet;

use super::constraint::{Identities, Scc, UserStrategy};
use super::ids::IdRange;
use super::pod::{Capabilities, Pod, PodSecurityContext, SecurityContext};
use super::seccomp::{CONTAINER_ANNOTATION, POD_ANNOTATION, SeccompProfile};

pub fn with_defaults(original: &Pod, scc: &Scc, identities: &Identities) -> Pod {
    let mut pod = original.clone();
    let mut shared = pod.spec.security_context.clone().unwrap_or_default();
    default_identities(&mut shared, identities);
    if let Some(name) = seccomp_name(original, &shared, scc) {
        shared.seccomp_profile = SeccompProfile::named(&name);
        pod.annotate(POD_ANNOTATION, &name);
    }
    for container in pod.spec.containers_mut() {
        let mut context = container.security_context.clone().unwrap_or_default();
        default_user(&mut context, &shared, scc, identities);
        default_capabilities(&mut context, scc);
        default_flags(&mut context, scc);
        let annotation = format!("{CONTAINER_ANNOTATION}{}", container.name);
        if let Some(name) = original.annotation(&annotation) {
            context.seccomp_profile = SeccompProfile::named(name);
        }
        store(&mut container.security_context, context);
    }
    store(&mut pod.spec.security_context, shared);
    pod
}

/// An absent context stays absent unless something was set in it.
fn store<T: Default + PartialEq>(place: &mut Option<T>, context: T) {
    if place.is_some() || context != T::default() {
        *place = Some(context);
    }
}

fn default_identities(context: &mut PodSecurityContext, identities: &Identities) {
    let first = |ranges: &Option<Vec<IdRange>>| Some(ranges.as_ref()?.first()?.min);
    if context.fs_group.is_none() {
        context.fs_group = first(&identities.fs_groups);
    }
    if context.supplemental_groups.is_empty() {
        context.supplemental_groups = Vec::from_iter(first(&identities.supplemental_groups));
    }
    if context.se_linux_options.is_none() {
        context.se_linux_options = identities.se_linux.clone();
    }
}

/// The annotation wins over the field, and the field over the SCC.
fn seccomp_name(pod: &Pod, context: &PodSecurityContext, scc: &Scc) -> Option<String> {
    let annotated = pod.annotation(POD_ANNOTATION).filter(|it| !it.is_empty());
    let name = match (annotated, &context.seccomp_profile) {
        (Some(name), _) => name.into(),
        (None, Some(profile)) => profile.name(),
        (None, None) => scc.seccomp.default_name()?.into(),
    };
    Some(name).filter(|name| !name.is_empty())
}

fn default_user(
    context: &mut SecurityContext,
    pod: &PodSecurityContext,
    scc: &Scc,
    identities: &Identities,
) {
    if context.run_as_user.or(pod.run_as_user).is_none() {
        context.run_as_user = identities.users.map(|range| range.min);
    }
    // Without a uid, the flag has the kubelet refuse an image that runs as root.
    let is_non_root = match context.run_as_user.or(pod.run_as_user) {
        Some(uid) => uid > 0,
        None => scc.run_as_user == UserStrategy::MustRunAsNonRoot,
    };
    if is_non_root && context.run_as_non_root.or(pod.run_as_non_root).is_none() {
        context.run_as_non_root = Some(true);
    }
}

/// The lists are sorted only if one of them grows.
fn default_capabilities(context: &mut SecurityContext, scc: &Scc) {
    let own = context.capabilities.clone().unwrap_or_default();
    let mut add = BTreeSet::from_iter(own.add);
    let mut drop = BTreeSet::from_iter(own.drop);
    let before = add.len() + drop.len();
    let default_adds = scc.default_add_capabilities.iter();
    add.extend(default_adds.filter(|name| !drop.contains(*name)).cloned());
    drop.extend(scc.required_drop_capabilities.iter().cloned());
    if add.len() + drop.len() > before {
        context.capabilities = Some(Capabilities {
            add: Vec::from_iter(add),
            drop: Vec::from_iter(drop),
        });
    }
}

fn default_flags(context: &mut SecurityContext, scc: &Scc) {
    if scc.read_only_root_filesystem {
        context.read_only_root_filesystem.get_or_insert(true);
    }
    // The apiserver refuses either of these together with `allowPrivilegeEscalation: false`.
    let mut added = context.capabilities.iter().flat_map(|it| &it.add);
    let must_escalate = context.privileged == Some(true) || added.any(|it| it == "CAP_SYS_ADMIN");
    if context.allow_privilege_escalation.is_none() && !must_escalate {
        context.allow_privilege_escalation = scc.default_allow_escalation;
    }
    if !scc.allow_escalation {
        context.allow_privilege_escalation.get_or_insert(false);
    }
}
