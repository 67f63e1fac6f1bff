//! Where the control plane keeps what, inside the state directory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::config::Config;
use crate::disk::{create_private_dir, write_atomic};

/// These two lie inside etcd's directory, so that they stay with the data that they belong to.
pub const KEYS: &str = "keys";
pub const VERSIONS: &str = "versions";

#[derive(Clone)]
pub struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub fn of(config: &Config) -> Self {
        Self {
            root: config.state_dir.clone(),
        }
    }

    pub fn pki(&self, file: &str) -> PathBuf {
        self.root.join("pki").join(file)
    }

    pub fn data(&self) -> PathBuf {
        self.root.join("etcd")
    }

    /// The daily one.
    pub fn snapshot(&self) -> PathBuf {
        self.root.join("etcd.snapshot")
    }

    /// The one before the daily one. Inside etcd's directory, it is set aside with the data that it copies.
    pub fn previous_snapshot(&self) -> PathBuf {
        self.data().join("previous.snapshot")
    }

    pub fn snapshot_draft(&self) -> PathBuf {
        self.root.join(".etcd.snapshot.draft")
    }

    /// A data directory on trial.
    pub fn candidate(&self) -> PathBuf {
        self.root.join(".etcd.candidate")
    }

    /// The working directory of an etcd that runs on the candidate.
    pub fn trial(&self) -> PathBuf {
        self.run().join("trial")
    }

    /// The children's working directory. Sockets are named relative to it, since their whole path may be
    /// longer than a socket address can be.
    pub fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    pub fn reconciler_kubeconfig(&self) -> PathBuf {
        self.root.join("reconciler.kubeconfig")
    }

    /// Whether the embedded etcd has ever run here.
    pub fn has_data(&self) -> bool {
        self.data().join("member").exists()
            || self.snapshot().exists()
            || self.previous_snapshot().exists()
    }
}

/// The first of `PATH.WHY-1`, `PATH.WHY-2`… that is free, so that nothing kept aside is ever overwritten.
pub fn aside(path: &Path, why: &str) -> PathBuf {
    let mut names = (1..).map(|number| path.with_added_extension(format!("{why}-{number}")));
    names
        .find(|name| name.symlink_metadata().is_err())
        .unwrap_or_default()
}

/// For files that follow from others. Leaves the disk alone if the file is right.
pub fn derive(path: &Path, text: &str) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    let folder = path.parent().map_or(Ok(()), create_private_dir);
    folder
        .and_then(|()| write_atomic(path, text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
