//! The certificates that the daemon issues for the node.
//!
//! Root takes them as text and writes its own kubeconfigs, since a kubeconfig can name a program to run.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::state_dir;
use crate::config::NodeName;
use crate::control_plane::NodeRole;
use crate::disk::Layout;
use crate::pki::{Credential, kubeconfig_text};

pub(super) const LARGEST_FILE: u64 = 64 << 10;

#[derive(Clone, PartialEq)]
pub struct Credentials {
    authority: String,
    client_authority: String,
    by_role: BTreeMap<NodeRole, Credential>,
}

impl Credentials {
    /// The folder whose changes call for another read.
    pub fn folder(state_dir: &Path) -> PathBuf {
        Layout::new(state_dir).pki("")
    }

    /// Fails until the daemon has issued them all. Blocks.
    pub fn read(state_dir: &Path) -> anyhow::Result<Self> {
        let read = |name: String| {
            let path = Layout::new(state_dir).pki(&name);
            let mut text = String::new();
            state_dir::open(state_dir, &path)
                .and_then(|file| file.take(LARGEST_FILE).read_to_string(&mut text))
                .with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(text)
        };
        let mut by_role = BTreeMap::new();
        for role in NodeRole::ALL {
            let credential = Credential {
                certificate: read(format!("{}.crt", role.file_name()))?,
                key: read(format!("{}.key", role.file_name()))?,
            };
            by_role.insert(role, credential);
        }
        Ok(Self {
            authority: read("ca.crt".into())?,
            client_authority: read("client-ca.crt".into())?,
            by_role,
        })
    }

    /// The apiserver lets the kubelet register under this name alone.
    pub(super) fn node_name(&self) -> Option<NodeName> {
        NodeName::in_kubelet_certificate(&self.of(NodeRole::Kubelet).certificate)
    }

    /// The kubelet checks its callers against it.
    pub(super) fn client_authority(&self) -> &str {
        &self.client_authority
    }

    pub(super) fn of(&self, role: NodeRole) -> &Credential {
        &self.by_role[&role]
    }

    pub(super) fn kubeconfig(&self, role: NodeRole, server: &str) -> String {
        kubeconfig_text(server, &self.authority, self.of(role))
    }
}
