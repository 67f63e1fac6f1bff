//! One SCC, checked and with the defaults that OpenShift's apiserver would have given it.

use serde::Deserialize;
use serde_json::Value;

use super::ids::IdRange;
use super::pod::{Named, SeLinuxOptions, or_default};
use super::ranges::Ranges;
use super::seccomp::AllowedProfiles;
use super::sysctls::AllowedSysctls;
use super::volumes::AllowedVolumes;

/// The SCCs of `builtin:default-sccs`. Each comes with a ClusterRole that grants it.
pub const DEFAULT_SCCS: [&str; 10] = [
    "anyuid",
    "hostaccess",
    "hostmount-anyuid",
    "hostnetwork",
    "hostnetwork-v2",
    "nonroot",
    "nonroot-v2",
    "privileged",
    "restricted",
    "restricted-v2",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Scc {
    pub name: String,
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub(super) priority: i32,
    pub(super) run_as_user: UserStrategy,
    /// The SELinux options. `None` is `RunAsAny`. An empty level stands for the namespace's.
    pub(super) se_linux: Option<SeLinuxOptions>,
    /// The allowed ranges of `fsGroup`. `None` is `RunAsAny`. An empty list stands for the namespace's.
    fs_group: Option<Vec<IdRange>>,
    supplemental_groups: Option<Vec<IdRange>>,
    pub(super) allow_privileged: bool,
    pub(super) allow_host_network: bool,
    pub(super) allow_host_ports: bool,
    pub(super) allow_host_pid: bool,
    pub(super) allow_host_ipc: bool,
    pub(super) allow_host_users: bool,
    pub(super) allow_escalation: bool,
    pub(super) default_allow_escalation: Option<bool>,
    pub(super) read_only_root_filesystem: bool,
    pub(super) allowed_capabilities: Vec<String>,
    pub(super) default_add_capabilities: Vec<String>,
    pub(super) required_drop_capabilities: Vec<String>,
    pub(super) seccomp: AllowedProfiles,
    pub(super) sysctls: AllowedSysctls,
    pub(super) volumes: AllowedVolumes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UserStrategy {
    MustRunAs(i64),
    /// A range of uids. `None` stands for the namespace's range.
    MustRunAsRange(Option<IdRange>),
    MustRunAsNonRoot,
    RunAsAny,
}

/// What an SCC asks for in one namespace. `None` asks for nothing.
pub struct Identities {
    pub users: Option<IdRange>,
    pub se_linux: Option<SeLinuxOptions>,
    pub fs_groups: Option<Vec<IdRange>>,
    pub supplemental_groups: Option<Vec<IdRange>>,
}

impl Scc {
    /// The CRD checks only the types of fields, so the error names the strategy that makes no sense.
    pub fn read(object: &Value) -> Result<Self, String> {
        let stored = Stored::deserialize(object).map_err(|error| error.to_string())?;
        if stored.allow_privilege_escalation == Some(false)
            && stored.default_allow_privilege_escalation == Some(true)
        {
            return Err(
                "defaultAllowPrivilegeEscalation is true, but allowPrivilegeEscalation is false"
                    .into(),
            );
        }
        let flex_drivers = stored.allowed_flex_volumes.into_iter();
        Ok(Self {
            name: stored.metadata.name,
            users: stored.users,
            groups: stored.groups,
            priority: stored.priority,
            run_as_user: stored.run_as_user.for_users()?,
            se_linux: stored.se_linux_context.for_se_linux()?,
            fs_group: stored.fs_group.for_groups("fsGroup")?,
            supplemental_groups: stored
                .supplemental_groups
                .for_groups("supplementalGroups")?,
            allow_privileged: stored.allow_privileged_container,
            allow_host_network: stored.allow_host_network,
            allow_host_ports: stored.allow_host_ports,
            allow_host_pid: stored.allow_host_pid,
            allow_host_ipc: stored.allow_host_ipc,
            allow_host_users: stored.user_namespace_level != "RequirePodLevel",
            allow_escalation: stored.allow_privilege_escalation.unwrap_or(true),
            default_allow_escalation: stored.default_allow_privilege_escalation,
            read_only_root_filesystem: stored.read_only_root_filesystem,
            allowed_capabilities: stored.allowed_capabilities,
            default_add_capabilities: stored.default_add_capabilities,
            required_drop_capabilities: stored.required_drop_capabilities,
            seccomp: stored.seccomp_profiles,
            sysctls: AllowedSysctls {
                forbidden: stored.forbidden_sysctls,
                allowed_unsafe: stored.allowed_unsafe_sysctls,
            },
            volumes: AllowedVolumes::new(
                stored.volumes,
                stored.allow_host_dir_volume_plugin,
                flex_drivers.map(|flex| flex.driver).collect(),
            ),
        })
    }

    pub(super) fn identities(&self, namespace: &Ranges) -> Identities {
        let own_or = |own: &Option<Vec<IdRange>>, fallback: &[IdRange]| {
            let own = own.as_deref()?;
            Some(if own.is_empty() { fallback } else { own }.to_vec())
        };
        let mut se_linux = self.se_linux.clone();
        if let Some(options) = &mut se_linux
            && options.level.is_empty()
        {
            options.level = namespace.level.clone();
        }
        let first_group = IdRange::only(namespace.groups[0].min);
        Identities {
            users: match self.run_as_user {
                UserStrategy::MustRunAs(uid) => Some(IdRange::only(uid)),
                UserStrategy::MustRunAsRange(own) => Some(own.unwrap_or(namespace.users)),
                UserStrategy::MustRunAsNonRoot | UserStrategy::RunAsAny => None,
            },
            se_linux,
            fs_groups: own_or(&self.fs_group, &[first_group]),
            supplemental_groups: own_or(&self.supplemental_groups, &namespace.groups),
        }
    }
}

/// An SCC as the apiserver returns it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Stored {
    metadata: Named,
    #[serde(deserialize_with = "or_default")]
    priority: i32,
    #[serde(deserialize_with = "or_default")]
    users: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    groups: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    run_as_user: Strategy,
    #[serde(deserialize_with = "or_default")]
    se_linux_context: Strategy,
    #[serde(deserialize_with = "or_default")]
    fs_group: Strategy,
    #[serde(deserialize_with = "or_default")]
    supplemental_groups: Strategy,
    allow_privileged_container: bool,
    allow_host_dir_volume_plugin: bool,
    allow_host_network: bool,
    allow_host_ports: bool,
    #[serde(rename = "allowHostPID")]
    allow_host_pid: bool,
    #[serde(rename = "allowHostIPC")]
    allow_host_ipc: bool,
    user_namespace_level: String,
    allow_privilege_escalation: Option<bool>,
    default_allow_privilege_escalation: Option<bool>,
    read_only_root_filesystem: bool,
    #[serde(deserialize_with = "or_default")]
    allowed_capabilities: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    default_add_capabilities: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    required_drop_capabilities: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    seccomp_profiles: AllowedProfiles,
    #[serde(deserialize_with = "or_default")]
    allowed_unsafe_sysctls: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    forbidden_sysctls: Vec<String>,
    volumes: Option<Vec<String>>,
    #[serde(deserialize_with = "or_default")]
    allowed_flex_volumes: Vec<FlexDriver>,
}

#[derive(Deserialize)]
struct FlexDriver {
    driver: String,
}

/// Any of the four strategies. Each uses its own fields.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Strategy {
    r#type: String,
    uid: Option<i64>,
    uid_range_min: Option<i64>,
    uid_range_max: Option<i64>,
    se_linux_options: SeLinuxOptions,
    ranges: Vec<IdRange>,
}

impl Strategy {
    fn for_users(self) -> Result<UserStrategy, String> {
        match self.r#type.as_str() {
            "RunAsAny" => Ok(UserStrategy::RunAsAny),
            "MustRunAsNonRoot" => Ok(UserStrategy::MustRunAsNonRoot),
            "MustRunAs" => match self.uid {
                Some(uid) => Ok(UserStrategy::MustRunAs(uid)),
                None => Err("runAsUser is MustRunAs, but has no uid".into()),
            },
            "MustRunAsRange" => match (self.uid_range_min, self.uid_range_max) {
                (Some(min), Some(max)) => {
                    Ok(UserStrategy::MustRunAsRange(Some(IdRange { min, max })))
                }
                (None, None) => Ok(UserStrategy::MustRunAsRange(None)),
                _ => Err("runAsUser has only one of uidRangeMin and uidRangeMax".into()),
            },
            _ => Err(
                "runAsUser.type is not MustRunAs, MustRunAsRange, MustRunAsNonRoot or RunAsAny"
                    .into(),
            ),
        }
    }

    fn for_se_linux(self) -> Result<Option<SeLinuxOptions>, String> {
        match self.r#type.as_str() {
            "RunAsAny" => Ok(None),
            "MustRunAs" => Ok(Some(self.se_linux_options)),
            _ => Err("seLinuxContext.type is not MustRunAs or RunAsAny".into()),
        }
    }

    fn for_groups(self, field: &str) -> Result<Option<Vec<IdRange>>, String> {
        match self.r#type.as_str() {
            "RunAsAny" | "" => Ok(None),
            "MustRunAs" => Ok(Some(self.ranges)),
            _ => Err(format!("{field}.type is not MustRunAs or RunAsAny")),
        }
    }
}
