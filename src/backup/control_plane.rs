//! The control plane's part, which `trueup backup` and `trueup restore` do in a child.
//!
//! They open files in the state directory and run the etcd that is installed there. So the child runs as the owner of that
//! directory, and all it gets from root is one open file.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use super::site::Site;
use crate::disk::create_private_file;
use crate::node::Owner;
use crate::supervise::{self, RunLimits};

/// A spare may have to install etcd and the apiserver first.
const RESTORE_LIMIT: Duration = Duration::from_secs(6 * 3600);
const SAVE_LIMIT: Duration = Duration::from_secs(1800);

/// What `trueup restore -o json` says.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoredPlane {
    pub data: bool,
    pub kept_aside: Option<String>,
    pub node_name: Option<String>,
}

pub fn save(site: &Site, file: &Path, progress: &Progress) -> anyhow::Result<()> {
    progress.tell("saving the keys and etcd", None)?;
    let archive = create_private_file(file)?;
    run(site, "backup", archive, SAVE_LIMIT, progress).map(drop)
}

pub fn restore(site: &Site, file: &Path, progress: &Progress) -> anyhow::Result<RestoredPlane> {
    progress.tell("restoring the keys and etcd", None)?;
    let printed = run(site, "restore", File::open(file)?, RESTORE_LIMIT, progress)?;
    serde_json::from_slice(&printed).context("`trueup restore` gave no result")
}

fn run(
    site: &Site,
    action: &str,
    archive: File,
    time: Duration,
    progress: &Progress,
) -> anyhow::Result<Vec<u8>> {
    let config = &site.config;
    let mut command = supervise::command("/proc/self/exe");
    command.arg0("trueup").args([action, "--archive-on-stdin"]);
    command.args(["--output=json", "--log-format=json", "--log-level=error"]);
    command.arg("--state-dir").arg(&config.state_dir);
    command.env("TRUEUP_CONFIG", &config.file);
    command.stdin(archive).current_dir("/");
    if rustix::process::geteuid().is_root() {
        match Owner::of(&config.state_dir).filter(|owner| owner.uid != 0) {
            Some(owner) => {
                supervise::run_as(&mut command, owner.uid, owner.gid);
                command.env("HOME", &config.state_dir);
            }
            None => site.trust.check(&config.state_dir)?,
        }
    }
    let limits = RunLimits {
        time,
        stdout_bytes: 1 << 20,
        cancelled: progress.cancelled,
    };
    let ended = supervise::run_to_end(&mut command, &limits)
        .map_err(|cause| anyhow!("`trueup {action}` {cause}"))?;
    ensure!(ended.status.success(), last_message(&ended.said()));
    Ok(ended.stdout)
}

fn last_message(log: &str) -> String {
    let line = log.lines().last().unwrap_or_default();
    let entry: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    entry["message"].as_str().unwrap_or(line).into()
}
