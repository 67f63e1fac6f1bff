//! A snapshot of a node whose daemon is not running.

use std::path::Path;

use anyhow::{Context, bail, ensure};

use super::candidate::CandidateDir;
use super::repair::Inspection;
use crate::config::Config;
use crate::disk::Layout;
use crate::programs::FoundProgram;

/// Runs etcd on a copy of a stopped node's data, since only etcd can join its log to its database.
pub async fn snapshot_of_stopped(
    config: &Config,
    layout: &Layout,
    program: &FoundProgram,
    to: &Path,
) -> anyhow::Result<()> {
    const REMEDY: &str = "start the daemon, which repairs it";
    let Inspection { reached, damage } = Inspection::of(layout).await?;
    if let Some(damage) = damage {
        bail!("etcd's data is damaged ({damage}); {REMEDY}");
    }
    let copy = CandidateDir::new(layout).await;
    copy.copy_all().await?;
    let server = copy
        .start(config, program)
        .await
        .context("cannot start etcd")?;
    let taken = server.client.snapshot(to).await;
    server.child.stop().await;
    let went_back = reached.is_some_and(|reached| server.revision < reached.revision);
    ensure!(
        !went_back,
        "etcd's data is damaged (it lacks its last writes); {REMEDY}"
    );
    taken
}
