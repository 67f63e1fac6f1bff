//! What an SCC refuses in a pod that already has its defaults.

use std::fmt::Display;

use super::constraint::{Identities, Scc, UserStrategy};
use super::ids::IdRange;
use super::pod::{
    AppArmorProfile, Container, Pod, PodSecurityContext, SeLinuxOptions, SecurityContext,
};
use super::seccomp::{POD_ANNOTATION, SeccompProfile};

/// A pod can have thousands of containers, and the first few violations tell the story.
const MOST_VIOLATIONS: usize = 10;
const LONGEST_VALUE: usize = 100;
/// The older way to choose a container's AppArmor profile. The container's name follows it.
const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// The field as OpenShift's messages name it, such as `containers[0].runAsUser`.
    pub field: String,
    pub value: String,
    /// The text that follows the SCC's name, as in "allows no host ports".
    pub limit: String,
}

pub fn violations(pod: &Pod, scc: &Scc, identities: &Identities) -> Vec<Violation> {
    let unset = PodSecurityContext::default();
    let mut checker = Checker {
        scc,
        identities,
        shared: pod.spec.security_context.as_ref().unwrap_or(&unset),
        place: "spec.securityContext".into(),
        found: Vec::new(),
    };
    checker.check_pod(pod);
    checker.place = "spec".into();
    checker.check_volumes(pod);
    for (list, containers) in pod.spec.container_lists() {
        for (index, container) in containers.iter().enumerate() {
            checker.place = format!("{list}[{index}]");
            checker.check_container(container);
            checker.check_app_armor(pod, container);
        }
    }
    checker.found
}

struct Checker<'a> {
    scc: &'a Scc,
    identities: &'a Identities,
    /// The pod's context, which holds for each container that does not override it.
    shared: &'a PodSecurityContext,
    /// The start of the path of the fields that are being checked.
    place: String,
    found: Vec<Violation>,
}

impl Checker<'_> {
    fn refuse(&mut self, field: &str, value: impl Display, limit: impl Into<String>) {
        if self.found.len() < MOST_VIOLATIONS {
            self.found.push(Violation {
                field: format!("{}.{field}", self.place),
                value: value.to_string().chars().take(LONGEST_VALUE).collect(),
                limit: limit.into(),
            });
        }
    }

    fn check_pod(&mut self, pod: &Pod) {
        let (scc, shared, identities) = (self.scc, self.shared, self.identities);
        self.check_groups("fsGroup", shared.fs_group.as_slice(), &identities.fs_groups);
        self.check_groups(
            "supplementalGroups",
            &shared.supplemental_groups,
            &identities.supplemental_groups,
        );
        self.check_se_linux(shared.se_linux_options.as_ref());
        // Defaulting has made the annotation and the field agree.
        self.check_seccomp(pod.annotation(POD_ANNOTATION).unwrap_or_default());
        let spec = &pod.spec;
        if spec.host_network && !scc.allow_host_network {
            self.refuse("hostNetwork", true, "does not allow the host's network");
        }
        if spec.host_pid && !scc.allow_host_pid {
            self.refuse("hostPID", true, "does not allow the host's processes");
        }
        if spec.host_ipc && !scc.allow_host_ipc {
            self.refuse("hostIPC", true, "does not allow the host's IPC");
        }
        if spec.host_users != Some(false) && !scc.allow_host_users {
            self.refuse("hostUsers", true, "requires false");
        }
        for (index, sysctl) in shared.sysctls.iter().enumerate() {
            if let Some(objection) = scc.sysctls.objection(&sysctl.name) {
                self.refuse(
                    &format!("sysctls[{index}]"),
                    quoted(&sysctl.name),
                    objection,
                );
            }
        }
    }

    fn check_volumes(&mut self, pod: &Pod) {
        for (index, volume) in pod.spec.volumes.iter().enumerate() {
            if let Some(name) = self.scc.volumes.refused_type(volume) {
                let field = format!("volumes[{index}]");
                self.refuse(&field, quoted(name), "allows no volumes of this type");
            } else if let Some(driver) = self.scc.volumes.refused_driver(volume) {
                let field = format!("volumes[{index}].driver");
                self.refuse(
                    &field,
                    quoted(driver),
                    "does not allow this flexVolume driver",
                );
            }
        }
    }

    fn check_container(&mut self, container: &Container) {
        let scc = self.scc;
        let unset = SecurityContext::default();
        let context = container.security_context.as_ref().unwrap_or(&unset);
        self.check_user(context);
        // What a container inherits of these two was checked with the pod.
        self.check_se_linux(context.se_linux_options.as_ref());
        if let Some(name) = context.seccomp_profile.as_ref().map(SeccompProfile::name) {
            self.check_seccomp(&name);
        }
        if context.privileged == Some(true) && !scc.allow_privileged {
            self.refuse("privileged", true, "allows no privileged containers");
        }
        self.check_capabilities(context);
        for port in &container.ports {
            if port.host_port > 0 && !scc.allow_host_ports {
                self.refuse("hostPort", port.host_port, "allows no host ports");
            }
        }
        if context.read_only_root_filesystem == Some(false) && scc.read_only_root_filesystem {
            self.refuse("readOnlyRootFilesystem", false, "requires true");
        }
        if context.allow_privilege_escalation == Some(true) && !scc.allow_escalation {
            self.refuse("allowPrivilegeEscalation", true, "requires false");
        }
    }

    fn check_user(&mut self, context: &SecurityContext) {
        let uid = context.run_as_user.or(self.shared.run_as_user);
        if let (Some(uid), Some(allowed)) = (uid, self.identities.users)
            && !allowed.contains(uid)
        {
            self.refuse("runAsUser", uid, format!("allows only {allowed}"));
        }
        if self.scc.run_as_user != UserStrategy::MustRunAsNonRoot {
            return;
        }
        if context.run_as_non_root.or(self.shared.run_as_non_root) == Some(false) {
            self.refuse("runAsNonRoot", false, "requires true");
        } else if uid == Some(0) {
            self.refuse("runAsUser", 0, "does not allow root");
        }
    }

    fn check_groups(&mut self, field: &str, groups: &[i64], allowed: &Option<Vec<IdRange>>) {
        let Some(allowed) = allowed else { return };
        let is_allowed = |group: i64| allowed.iter().any(|range| range.contains(group));
        if let Some(group) = groups.iter().find(|group| !is_allowed(**group)) {
            let ranges: Vec<_> = allowed.iter().map(IdRange::to_string).collect();
            self.refuse(field, group, format!("allows only {}", ranges.join(", ")));
        }
    }

    fn check_se_linux(&mut self, options: Option<&SeLinuxOptions>) {
        let (Some(found), Some(required)) = (options, &self.identities.se_linux) else {
            return;
        };
        let levels_differ = level_parts(&found.level) != level_parts(&required.level);
        for (part, found, required) in [
            ("level", &found.level, &required.level),
            ("role", &found.role, &required.role),
            ("type", &found.r#type, &required.r#type),
            ("user", &found.user, &required.user),
        ] {
            if found != required && (part != "level" || levels_differ) {
                let limit = format!("requires {}", quoted(required));
                self.refuse(&format!("seLinuxOptions.{part}"), quoted(found), limit);
            }
        }
    }

    /// OpenShift has no such rule, since SELinux confines its pods. Here AppArmor may be all that does, so to drop it
    /// takes an SCC that would let the pod escape SELinux.
    fn check_app_armor(&mut self, pod: &Pod, container: &Container) {
        let own = container.security_context.as_ref();
        let own = own.and_then(|context| context.app_armor_profile.as_ref());
        let field = own.or(self.shared.app_armor_profile.as_ref());
        let annotated = pod.annotation(&format!("{APP_ARMOR_ANNOTATION}{}", container.name));
        let is_unconfined = field.is_some_and(AppArmorProfile::is_unconfined)
            || matches!(annotated, Some("unconfined" | "localhost/unconfined"));
        let se_linux = self.scc.se_linux.as_ref();
        let confines = se_linux.is_some_and(|options| options.r#type != "spc_t");
        if is_unconfined && confines && !self.scc.allow_privileged {
            self.refuse(
                "appArmorProfile",
                quoted("Unconfined"),
                "requires an AppArmor profile",
            );
        }
    }

    fn check_seccomp(&mut self, name: &str) {
        if !self.scc.seccomp.allow(name) {
            self.refuse("seccompProfile", quoted(name), self.scc.seccomp.limit());
        }
    }

    /// Checks the added capabilities. Defaulting has added the required drops, so only what is added can be wrong.
    fn check_capabilities(&mut self, context: &SecurityContext) {
        let scc = self.scc;
        if scc.allowed_capabilities.iter().any(|name| name == "*") {
            return;
        }
        for name in context.capabilities.iter().flat_map(|it| &it.add) {
            if !scc.allowed_capabilities.contains(name)
                && !scc.default_add_capabilities.contains(name)
            {
                self.refuse(
                    "capabilities.add",
                    quoted(name),
                    "does not allow this capability",
                );
            }
        }
    }
}

/// The sensitivity, and the categories in one order: `s0:c2,c8` and `s0:c8,c2` are the same level.
fn level_parts(level: &str) -> Vec<&str> {
    let Some((sensitivity, categories)) = level.split_once(':') else {
        return vec![level];
    };
    let mut parts: Vec<_> = categories.split(',').collect();
    parts.sort_unstable();
    parts.insert(0, sensitivity);
    parts
}

fn quoted(text: &str) -> String {
    format!("{text:?}")
}
