//! The paths in the state directory that several rooms, or several servers, share.

use std::path::{Path, PathBuf};

use crate::object::Checksum;

/// Eight hex digits that tell apart two daemons on one machine, and machines with one host name.
pub fn instance_id(state_dir: &Path) -> String {
    let machine = std::fs::read("/etc/machine-id").unwrap_or_default();
    let place = Checksum::of_parts([&machine[..], state_dir.as_os_str().as_encoded_bytes()]);
    place.hex()[..8].to_owned()
}

#[derive(Clone)]
pub struct Layout {
    root: PathBuf,
}

impl Layout {
    /// The names of two files in etcd's directory, where they stay with the data that they belong to.
    pub const KEYS: &str = "keys";
    pub const VERSIONS: &str = "versions";

    pub fn new(state_dir: &Path) -> Self {
        Self {
            root: state_dir.to_owned(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.root.join("admin.kubeconfig")
    }

    pub fn reconciler_kubeconfig(&self) -> PathBuf {
        self.root.join("reconciler.kubeconfig")
    }

    pub fn installed_programs(&self) -> PathBuf {
        self.root.join("bin")
    }

    /// The image archives of bundles, which the node imports.
    pub fn images(&self) -> PathBuf {
        self.root.join("images")
    }

    pub fn pki(&self, file: &str) -> PathBuf {
        self.root.join("pki").join(file)
    }

    /// The servers' working directory. Sockets are named relative to it, since their whole path may be
    /// longer than a socket address can be.
    pub fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    pub fn etcd_data(&self) -> PathBuf {
        self.root.join("etcd")
    }

    /// etcd's daily snapshot.
    pub fn snapshot(&self) -> PathBuf {
        self.root.join("etcd.snapshot")
    }

    /// The one before the daily one. Inside etcd's directory, it is set aside with the data that it copies.
    pub fn previous_snapshot(&self) -> PathBuf {
        self.etcd_data().join("previous.snapshot")
    }

    /// Whether the embedded etcd has ever run here.
    pub fn has_etcd_data(&self) -> bool {
        self.etcd_data().join("member").exists()
            || self.snapshot().exists()
            || self.previous_snapshot().exists()
    }
}
