//! Which programs are upgraded together, and which of them a box runs.

use serde::{Deserialize, Serialize};

use super::catalog::Tool;
use crate::config::Config;

/// Programs that share a version. A newer trueup may be needed for all that follows, so it goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Family {
    Trueup,
    Etcd,
    Kubernetes,
    CoreDns,
    Kustomize,
    Helm,
    Sops,
    Restic,
}

impl Family {
    pub const ALL: [Self; 8] = [
        Self::Trueup,
        Self::Etcd,
        Self::Kubernetes,
        Self::CoreDns,
        Self::Kustomize,
        Self::Helm,
        Self::Sops,
        Self::Restic,
    ];

    /// The first gives the family its version.
    pub fn members(self) -> &'static [Tool] {
        match self {
            Self::Trueup => &[Tool::Trueup],
            Self::Etcd => &[Tool::Etcd, Tool::Etcdctl, Tool::Etcdutl],
            Self::Kubernetes => &[
                Tool::Apiserver,
                Tool::ControllerManager,
                Tool::Scheduler,
                Tool::Kubelet,
                Tool::KubeProxy,
                Tool::Kubectl,
            ],
            Self::CoreDns => &[Tool::CoreDns],
            Self::Kustomize => &[Tool::Kustomize],
            Self::Helm => &[Tool::Helm],
            Self::Sops => &[Tool::Sops],
            Self::Restic => &[Tool::Restic],
        }
    }

    pub fn leader(self) -> Tool {
        self.members()[0]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubernetes => "Kubernetes",
            _ => self.leader().name(),
        }
    }

    /// Such a family goes one minor version at a time, and never back.
    pub fn writes_data(self) -> bool {
        matches!(self, Self::Etcd | Self::Kubernetes)
    }
}

impl Tool {
    pub fn all() -> impl Iterator<Item = Self> {
        Family::ALL.into_iter().flat_map(Family::members).copied()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|tool| tool.name() == name)
    }

    pub fn family(self) -> Family {
        let has_it = |family: &Family| family.members().contains(&self);
        let family = Family::ALL.into_iter().find(has_it);
        family.expect("each tool is in a family")
    }

    /// Whether the node's process runs it.
    pub fn is_for_root(self) -> bool {
        use Tool::*;
        matches!(self, Trueup | Kubelet | KubeProxy | CoreDns | Restic)
    }

    /// Whether it is a service of a box with this config.
    pub fn serves(self, config: &Config) -> bool {
        let plane = &config.control_plane;
        let is_on = match self {
            Self::Etcd => plane.etcd.servers.is_empty(),
            Self::Apiserver => true,
            Self::ControllerManager => plane.controller_manager.enabled,
            Self::Scheduler => plane.scheduler.enabled,
            Self::Kubelet | Self::KubeProxy | Self::CoreDns => config.node.enabled,
            _ => false,
        };
        is_on && config.embedded()
    }

    /// Whether a box with this config has a use for it, now or after an edit.
    pub fn is_of_use(self, config: &Config) -> bool {
        match self {
            Self::Kubelet | Self::KubeProxy | Self::CoreDns => self.serves(config),
            _ if self.family().writes_data() => self.family().leader().serves(config),
            _ => true,
        }
    }
}
