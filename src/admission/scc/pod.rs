//! The part of a pod that SCCs look at.
//!
//! A field that can be defaulted is written back only if it was read or set, so the difference between two of these,
//! as JSON, is a patch for the whole pod. Other fields are only read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::seccomp::SeccompProfile;
use super::volumes::Volume;

pub const ADMITTED_BY: &str = "openshift.io/scc";
pub const REQUIRED_SCC: &str = "openshift.io/required-scc";
pub const GRANTEE: &str = "security.openshift.io/validated-scc-subject-type";

/// A pod, or a workload's template for one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub(super) metadata: PodMetadata,
    pub(super) spec: PodSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodMetadata {
    #[serde(skip_serializing)]
    name: String,
    #[serde(skip_serializing)]
    generate_name: String,
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "relevant_annotations"
    )]
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<PodSecurityContext>,
    #[serde(deserialize_with = "or_default")]
    pub init_containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    pub containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    pub ephemeral_containers: Vec<Container>,
    #[serde(skip_serializing)]
    pub volumes: Vec<Volume>,
    #[serde(skip_serializing)]
    pub host_network: bool,
    #[serde(skip_serializing, rename = "hostPID")]
    pub host_pid: bool,
    #[serde(skip_serializing, rename = "hostIPC")]
    pub host_ipc: bool,
    #[serde(skip_serializing)]
    pub host_users: Option<bool>,
    #[serde(skip_serializing)]
    service_account_name: String,
    #[serde(skip_serializing)]
    os: Option<Named>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSecurityContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fs_group: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub supplemental_groups: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub se_linux_options: Option<SeLinuxOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seccomp_profile: Option<SeccompProfile>,
    #[serde(skip_serializing)]
    pub run_as_user: Option<i64>,
    #[serde(skip_serializing)]
    pub run_as_non_root: Option<bool>,
    #[serde(skip_serializing)]
    pub sysctls: Vec<Named>,
    #[serde(skip_serializing)]
    pub app_armor_profile: Option<AppArmorProfile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    #[serde(skip_serializing)]
    pub name: String,
    #[serde(skip_serializing)]
    pub ports: Vec<Port>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<SecurityContext>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Port {
    pub host_port: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SecurityContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as_user: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as_non_root: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only_root_filesystem: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_privilege_escalation: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seccomp_profile: Option<SeccompProfile>,
    #[serde(skip_serializing)]
    pub se_linux_options: Option<SeLinuxOptions>,
    #[serde(skip_serializing)]
    pub privileged: Option<bool>,
    #[serde(skip_serializing)]
    pub app_armor_profile: Option<AppArmorProfile>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AppArmorProfile {
    r#type: String,
    localhost_profile: Option<String>,
}

impl AppArmorProfile {
    /// To the kernel, the profile `unconfined` is none.
    pub fn is_unconfined(&self) -> bool {
        self.r#type == "Unconfined" || self.localhost_profile.as_deref() == Some("unconfined")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drop: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeLinuxOptions {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub role: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub r#type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub level: String,
}

impl Pod {
    /// The pod's name, for a message. A pod that a controller creates has only the start of a name yet.
    pub fn name(&self) -> &str {
        match self.metadata.name.as_str() {
            "" => &self.metadata.generate_name,
            name => name,
        }
    }

    pub fn service_account(&self) -> &str {
        match self.spec.service_account_name.as_str() {
            "" => "default",
            name => name,
        }
    }

    pub fn is_for_windows(&self) -> bool {
        self.spec.os.as_ref().is_some_and(|os| os.name == "windows")
    }

    pub fn admitted_by(&self) -> Option<&str> {
        self.annotation(ADMITTED_BY)
    }

    pub fn required_scc(&self) -> Option<&str> {
        self.annotation(REQUIRED_SCC)
            .filter(|name| !name.is_empty())
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    pub(super) fn annotate(&mut self, key: &str, value: &str) {
        let annotations = self.metadata.annotations.get_or_insert_default();
        annotations.insert(key.into(), value.into());
    }
}

impl PodSpec {
    /// Each list of containers, with the name of its field.
    pub fn container_lists(&self) -> [(&'static str, &[Container]); 3] {
        [
            ("initContainers", &self.init_containers),
            ("containers", &self.containers),
            ("ephemeralContainers", &self.ephemeral_containers),
        ]
    }

    pub fn containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        let first = self.init_containers.iter_mut().chain(&mut self.containers);
        first.chain(&mut self.ephemeral_containers)
    }
}

/// The others can be large, and can hold a whole manifest with its passwords.
fn relevant_annotations<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<BTreeMap<String, String>>, D::Error> {
    let mut annotations = Option::<BTreeMap<String, String>>::deserialize(deserializer)?;
    if let Some(annotations) = &mut annotations {
        annotations.retain(|key, _| {
            ["openshift.io/", "seccomp.", "apparmor."]
                .iter()
                .any(|it| key.contains(it))
        });
    }
    Ok(annotations)
}

/// Reads null as empty.
pub fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
