//! The node keeps its first name, since its pods, its volumes and its site's folder go by it. Every function here
//! blocks.
//!
//! The name is noted in the state directory. The kubelet's certificate and a note in `node.dataDir` are its copies.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::settings::{Config, Node};
use crate::disk::{Format, Layout, ReadError};
use crate::object::is_dns_subdomain;
use crate::{host, pki};

const NOTE: Format = Format {
    name: "node-name",
    version: 1,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName(String);

impl NodeName {
    /// The name, or `None` unless it can name a Node and be the value of its label `kubernetes.io/hostname`.
    pub fn new(name: &str) -> Option<Self> {
        (name.len() <= 63 && is_dns_subdomain(name)).then(|| Self(name.into()))
    }

    /// A kubelet is the user `system:node:NAME`.
    pub fn in_kubelet_certificate(pem: &str) -> Option<Self> {
        Self::new(pki::common_name(pem)?.strip_prefix("system:node:")?)
    }

    /// The name under which this state directory's node has run.
    pub fn stored(config: &Config) -> Option<Self> {
        let in_certificate = || {
            let file = Layout::new(&config.state_dir).pki("node-kubelet.crt");
            Self::in_kubelet_certificate(&fs::read_to_string(file).ok()?)
        };
        let beside_volumes = || Self::read(&config.node.data_dir).filter(|_| config.node.enabled);
        Self::read(&config.state_dir)
            .or_else(in_certificate)
            .or_else(beside_volumes)
    }

    /// What a process keeps to from its start on. With no node, the name goes on following the host's.
    pub(super) fn to_keep(config: &Config) -> Option<Self> {
        let first = || Self::new(&host::node_name()).filter(|_| config.node.enabled);
        let name = Self::stored(config).or_else(first);
        name.filter(|_| config.embedded())
    }

    pub(super) fn refuse_newer(state_dir: &Path) -> Result<(), ReadError> {
        NOTE.refuse_newer(&state_dir.join(NOTE.name))
    }

    /// Leaves the disk alone if the note is right. Anyone may read it, since the daemon has to read root's.
    pub fn note_in(&self, folder: &Path) -> io::Result<()> {
        if Self::read(folder).as_ref() == Some(self) {
            return Ok(());
        }
        let file = folder.join(NOTE.name);
        NOTE.write_json(&file, &self.0)?;
        fs::set_permissions(file, Permissions::from_mode(0o644))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name in a folder's note.
    pub fn read(folder: &Path) -> Option<Self> {
        Self::new(&NOTE.read_json::<String>(&folder.join(NOTE.name)).ok()??)
    }
}

impl Node {
    /// The name of this machine's Node.
    pub fn node_name(&self) -> String {
        let kept = self.kept_name.as_ref().map(|name| name.0.clone());
        self.name.clone().or(kept).unwrap_or_else(host::node_name)
    }

    /// Notes the name in use, unless it is one that no Node can have.
    pub fn note_name_in(&self, folder: &Path) -> io::Result<()> {
        match NodeName::new(&self.node_name()) {
            Some(name) => name.note_in(folder),
            None => Ok(()),
        }
    }
}
