//! What the node's programs keep on the disk, and can make again: containerd's index and unpacked layers, the
//! kubelet's checkpoints, and the CNI cache.
//!
//! No file of it is repaired. It is thrown away when in doubt: when its program will not start, and when a layer is not
//! as it was unpacked. containerd's goes as a whole, with every container, before the programs of a new round start.

use std::convert::Infallible;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;

use super::images::{self, Salvage};
use super::paths::{DataDir, RUN_DIR, in_run_dir};
use super::round::Round;
use super::{containers, doubt, mounts, network, termination};
use crate::disk::{RESERVE, Space, sync};
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-scratch";

/// The first service of a round.
pub async fn clean(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    blocking(move || {
        let _turn = images::take_turn();
        let data_dir = round.data_dir();
        if has_lost_index(&data_dir) {
            doubt::note(&data_dir, "containerd has lost its index")?;
        }
        if doubt::note_file(&data_dir).exists() {
            drop_containerds(&round).context("cannot throw containerd's files away")?;
        } else if !containers::any_was_started() {
            drop_cni_cache()?;
        }
        anyhow::Ok(())
    })
    .await?;
    ready.signal();
    std::future::pending().await
}

/// The ladder's step for a containerd that will not start. Gives whether it was taken. Blocks.
pub fn containerd_keeps_failing(round: &Round) -> anyhow::Result<bool> {
    // Running containers are worth more than a guess, so other causes are ruled out first.
    let config = in_run_dir("containerd.toml");
    let check = ["--config", &config.to_string_lossy(), "config", "dump"];
    let takes_config = round.programs().output("containerd", &check).is_ok();
    let has_room = Space::of(round.data_dir().root())?.free >= RESERVE / 2;
    let was_tried =
        round.machine().doubt().was_raised() && Salvage::new(&round.data_dir()).is_pending();
    let is_suspect = takes_config && has_room && !was_tried;
    if is_suspect {
        round
            .machine()
            .doubt()
            .raise(&round.data_dir(), "containerd does not start")?;
    }
    Ok(is_suspect)
}

/// The same for the kubelet, whose containers run on. Blocks.
pub fn kubelet_keeps_failing(round: &Round) -> anyhow::Result<bool> {
    tracing::warn!("the kubelet does not start, so its checkpoints are thrown away");
    let folder = round.data_dir().kubelet();
    // Its checkpoints are the plain files in these two. Its folders hold pods' volumes and other programs' sockets.
    for folder in [folder.join("device-plugins"), folder] {
        remove_files(&folder, |_| true)?;
    }
    Ok(true)
}

/// containerd would take that for a first start, and delete every blob as belonging to no image.
fn has_lost_index(data_dir: &DataDir) -> bool {
    let is_lost = |file: &PathBuf| file.metadata().map_or(true, |found| found.len() == 0);
    let has_blobs = fs::read_dir(data_dir.blobs()).is_ok_and(|mut blobs| blobs.next().is_some());
    has_blobs && data_dir.containerd_databases().iter().any(is_lost)
}

/// It can be cut short at any point: the note goes last.
fn drop_containerds(round: &Round) -> anyhow::Result<()> {
    let (programs, data_dir) = (round.programs(), round.data_dir());
    if containers::any_was_started() {
        termination::end_workloads(programs)?;
        containers::delete_all(programs)?;
    }
    mounts::unmount_below(programs, Path::new(RUN_DIR))?;
    for state in ["containerd", "runc", "addresses"] {
        mounts::remove_folder(&in_run_dir(state))?;
    }
    drop_cni_cache()?;
    let salvage = Salvage::new(&data_dir);
    salvage.collect()?;
    for entry in fs::read_dir(data_dir.containerd())? {
        let path = entry?.path();
        if path != salvage.folder() && path != data_dir.downloads() {
            mounts::remove_folder(&path)?;
        }
    }
    rustix::fs::syncfs(File::open(data_dir.containerd())?)?;
    fs::remove_file(doubt::note_file(&data_dir))?;
    Ok(sync(data_dir.root())?)
}

/// With no container there is nothing to take down, and one empty file would keep its pod from ever starting.
fn drop_cni_cache() -> anyhow::Result<()> {
    let prefix = format!("{}-", network::NETWORK_NAME);
    remove_files(Path::new(network::CNI_CACHE), |name| {
        name.starts_with(&prefix)
    })
}

fn remove_files(folder: &Path, is_meant: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_file() && is_meant(&entry.file_name().to_string_lossy()) {
            let path = entry.path();
            fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
        }
    }
    Ok(())
}
