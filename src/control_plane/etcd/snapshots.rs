//! The daily snapshot, and the one before it: damage inside a value is copied into a snapshot unseen.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::client::EtcdClient;
use super::history::Reached;
use super::{files, room};
use crate::disk::{Layout, commit_draft, create_private_dir, hand_over, numbered_aside, sync};
use crate::panics::blocking;
use crate::status::Timestamp;

const INTERVAL: Duration = Duration::from_secs(86_400);

pub struct Snapshots {
    layout: Layout,
    /// The daily one has been read through since etcd started.
    verified: bool,
}

impl Snapshots {
    pub fn new(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            verified: false,
        }
    }

    pub async fn take_if_due(&mut self, client: &EtcdClient) -> anyhow::Result<()> {
        let daily = self.layout.snapshot();
        let verified = self.verified;
        let is_good = move || is_recent(&daily) && (verified || is_whole(&daily));
        if !blocking(is_good).await {
            let taken = self.take(client).await;
            let draft = draft(&self.layout);
            let _ = blocking(move || fs::remove_file(draft)).await;
            taken?;
        }
        self.verified = true;
        Ok(())
    }

    async fn take(&self, client: &EtcdClient) -> anyhow::Result<()> {
        let size = client.status().await?.size;
        let layout = self.layout.clone();
        let keep_daily = blocking(move || {
            let _ = fs::remove_file(draft(&layout));
            let keep_daily = is_whole(&layout.snapshot());
            if keep_daily {
                let _ = fs::remove_file(layout.previous_snapshot());
            }
            room::require(layout.root(), size + room::LOG_FILE)?;
            anyhow::Ok(keep_daily)
        })
        .await?;
        client.snapshot(&draft(&self.layout)).await?;
        let revision = client.status().await?.revision;
        let layout = self.layout.clone();
        blocking(move || {
            // First, so that no snapshot is ever ahead of the note.
            Reached::note(&layout.etcd_data(), revision)?;
            hand_over(&draft(&layout), &layout.root().metadata()?)?;
            if keep_daily {
                fs::rename(layout.snapshot(), layout.previous_snapshot())?;
                sync(&layout.etcd_data())?;
            }
            Ok(commit_draft(&draft(&layout), &layout.snapshot())?)
        })
        .await
    }
}

fn draft(layout: &Layout) -> PathBuf {
    layout.root().join(".etcd.snapshot.draft")
}

fn is_recent(snapshot: &Path) -> bool {
    let age = files::age_of(snapshot);
    age.is_some_and(|age| age < INTERVAL) && files::database_looks_whole(snapshot).unwrap_or(false)
}

fn is_whole(snapshot: &Path) -> bool {
    files::snapshot_is_whole(snapshot).unwrap_or(false)
}

/// Moves the daily snapshot into the data directory that is about to be replaced, since it belongs to
/// that data and its keys. Blocks.
pub fn retire(layout: &Layout) -> io::Result<()> {
    if layout.snapshot().exists() {
        create_private_dir(&layout.etcd_data())?;
        fs::rename(
            layout.snapshot(),
            numbered_aside(&layout.etcd_data().join("etcd.snapshot"), "daily"),
        )?;
    }
    Ok(())
}

/// Makes a restored snapshot the daily one. The new log does not hold what was restored, so until the next
/// snapshot the database would be the only copy. Blocks.
pub fn install(layout: &Layout, snapshot: &Path, taken: Timestamp) -> io::Result<()> {
    if let Some(time) = UNIX_EPOCH.checked_add(Duration::from_secs(taken.0)) {
        File::open(snapshot)?.set_modified(time)?;
    }
    hand_over(snapshot, &layout.root().metadata()?)?;
    commit_draft(snapshot, &layout.snapshot())
}
