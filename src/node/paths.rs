//! Where the node keeps things.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// What follows from the settings, or is void after a reboot. There is one node to a machine, so it is fixed.
pub const RUN_DIR: &str = "/run/trueup-node";
pub const CONTAINERD_SOCKET: &str = "/run/trueup-node/containerd.sock";

pub fn in_run_dir(name: &str) -> PathBuf {
    Path::new(RUN_DIR).join(name)
}

/// A link to the data directory whose mounts a reset has to undo, whatever the config says by then.
pub fn data_dir_in_use() -> PathBuf {
    in_run_dir("data")
}

/// The layout of `node.dataDir`.
#[derive(Clone)]
pub struct DataDir(PathBuf);

impl DataDir {
    pub fn new(root: &Path) -> Self {
        Self(root.into())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn programs(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn containerd(&self) -> PathBuf {
        self.0.join("containerd")
    }

    /// The index of its images and containers, and that of its layers.
    pub fn containerd_databases(&self) -> [PathBuf; 2] {
        let files = [
            "io.containerd.metadata.v1.bolt/meta.db",
            "io.containerd.snapshotter.v1.overlayfs/metadata.db",
        ];
        files.map(|file| self.containerd().join(file))
    }

    /// containerd's packed parts of images, each named by its digest.
    pub fn blobs(&self) -> PathBuf {
        self.containerd()
            .join("io.containerd.content.v1.content/blobs/sha256")
    }

    /// The blobs that are being pulled. They lie inside containerd's root, which may be a disk of its own.
    pub fn downloads(&self) -> PathBuf {
        self.containerd().join("trueup-downloads")
    }

    /// It is there for as long as the kubelet has the pod.
    pub fn kubelet_pod(&self, uid: &str) -> PathBuf {
        self.kubelet().join("pods").join(uid)
    }

    pub fn kubelet(&self) -> PathBuf {
        self.0.join("kubelet")
    }

    pub fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    /// The archives of the images that trueup makes itself.
    pub fn own_images(&self) -> PathBuf {
        self.0.join("images")
    }
}

/// Creates a folder, and those above it, that any user may enter, whatever the umask.
pub fn create_public_dir(path: &Path) -> anyhow::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        create_public_dir(parent)?;
    }
    let created = DirBuilder::new().mode(0o755).create(path);
    created
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot create {}", path.display()))
}
