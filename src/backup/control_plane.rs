//! The control plane's part, which `trueup backup` and `trueup restore` do in a child.
//!
//! They open files in the state directory and run the etcd that is installed there. So the child runs as the owner of that
//! directory, and all it gets from root is one open file.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use crate::config::Config;
use crate::disk::commit_draft;
use crate::node::{Owner, Trust};
use crate::status::Timestamp;
use crate::supervise::{self, RunLimits};

/// A spare may have to install etcd and the apiserver first.
const RESTORE_LIMIT: Duration = Duration::from_secs(6 * 3600);
const SAVE_LIMIT: Duration = Duration::from_secs(1800);

/// What `trueup backup -o json` says.
#[derive(Serialize, Deserialize)]
pub struct SavedPlane {
    pub time: Timestamp,
    pub data: bool,
}

/// What `trueup restore -o json` says.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoredPlane {
    pub time: Timestamp,
    pub data: bool,
    pub kept_aside: Option<String>,
    pub node_name: Option<String>,
}

pub struct PlaneChild<'a> {
    config: &'a Config,
    /// `None` leaves it this process's user.
    user: Option<Owner>,
}

impl<'a> PlaneChild<'a> {
    pub fn as_user(config: &'a Config, user: Owner) -> Self {
        let user = Some(user);
        Self { config, user }
    }

    pub(super) fn new(config: &'a Config, trust: Trust) -> anyhow::Result<Self> {
        let user = Owner::other_than_root(&config.state_dir);
        if user.is_none() {
            trust.check(&config.state_dir)?;
        }
        Ok(Self { config, user })
    }

    /// For a repository, which does its own compressing, and would find nothing twice in compressed archives.
    pub(super) fn save_plain(
        &self,
        archive: File,
        progress: &Progress,
    ) -> anyhow::Result<SavedPlane> {
        progress.tell("saving the keys and etcd", None)?;
        self.run(&["backup", "--uncompressed"], archive, SAVE_LIMIT, progress)
    }

    /// `file` appears whole or not at all.
    pub fn save(&self, file: &Path, progress: &Progress) -> anyhow::Result<SavedPlane> {
        progress.tell("saving the keys and etcd", None)?;
        let file = std::path::absolute(file)?;
        let cannot_write = || format!("cannot write {}", file.display());
        let draft = tempfile::Builder::new()
            .prefix(".trueup-backup")
            .tempfile_in(file.parent().unwrap_or(&file))
            .with_context(cannot_write)?;
        let saved = self.run(
            &["backup"],
            draft.as_file().try_clone()?,
            SAVE_LIMIT,
            progress,
        )?;
        commit_draft(draft.path(), &file).with_context(cannot_write)?;
        Ok(saved)
    }

    pub fn restore(&self, archive: File, progress: &Progress) -> anyhow::Result<RestoredPlane> {
        progress.tell("restoring the keys and etcd", None)?;
        self.run(&["restore"], archive, RESTORE_LIMIT, progress)
    }

    fn run<T: DeserializeOwned>(
        &self,
        args: &[&str],
        archive: File,
        time: Duration,
        progress: &Progress,
    ) -> anyhow::Result<T> {
        let mut command = supervise::command("/proc/self/exe");
        command.arg0("trueup").args(args).arg("--archive-on-stdin");
        command.args(["--output=json", "--log-format=json", "--log-level=error"]);
        command.arg("--state-dir").arg(&self.config.state_dir);
        command.env("TRUEUP_CONFIG", &self.config.file);
        command.stdin(archive).current_dir("/");
        if let Some(user) = self.user {
            supervise::run_as(&mut command, user.uid, user.gid);
            command.env("HOME", &self.config.state_dir);
        }
        let limits = RunLimits {
            time,
            stdout_bytes: 1 << 20,
            cancelled: progress.cancelled,
        };
        let ended = supervise::run_to_end(&mut command, &limits)
            .map_err(|cause| anyhow!("`trueup {}` {cause}", args[0]))?;
        ensure!(ended.status.success(), last_message(&ended.said()));
        serde_json::from_slice(&ended.stdout).context("the control plane's part gave no result")
    }
}

fn last_message(log: &str) -> String {
    let line = log.lines().last().unwrap_or_default();
    let entry: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    entry["message"].as_str().unwrap_or(line).into()
}
