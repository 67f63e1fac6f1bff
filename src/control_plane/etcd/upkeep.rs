//! Keeps etcd small, writable and backed up. The apiserver does the routine compaction.

use std::fs::{self, File};
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Client;
use crate::control_plane::layout::Layout;
use crate::control_plane::{Plane, blocking};
use crate::object::Fault;
use crate::status::Notice;

const ROUND: Duration = Duration::from_secs(3600);
const SNAPSHOT_AGE: Duration = Duration::from_secs(86_400);
/// Less free space than this is not worth rewriting the file for.
const WORTH_RECLAIMING: u64 = 32 << 20;
/// Keeps a database that really is full from being rewritten without pause.
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(300);

/// Never ends. `has_history`: the data is older than this start, and so worth a snapshot already.
pub async fn keep<T>(
    plane: &Plane,
    client: &Client,
    mut alarms: watch::Receiver<T>,
    mut has_history: bool,
) -> &'static str {
    let mut rest = FIRST_REST;
    loop {
        let round = async {
            clear_space_alarm(client).await?;
            defragment_if_worthwhile(client).await?;
            if has_history { snapshot_if_due(&plane.layout, client).await } else { Ok(()) }
        };
        let fault = match round.await {
            Err(error) => Some(Fault::new(format!("the upkeep of etcd failed: {error:#}"))),
            Ok(()) if rest > FIRST_REST * 8 => {
                Some(Fault::new("etcd keeps running out of space").with_remedy(
                    "delete objects, or raise --quota-backend-bytes in controlPlane.extraArgs.etcd",
                ))
            }
            Ok(()) => None,
        };
        let wait = if fault.is_some() { LONGEST_REST } else { ROUND };
        plane.board.notice("etcd-upkeep", fault.map(Notice::warning));
        sleep(rest).await;
        if alarms.has_changed().unwrap_or(false) {
            alarms.mark_unchanged();
            rest = (rest * 2).min(LONGEST_REST);
        } else {
            has_history |= timeout(wait, alarms.changed()).await.is_err();
            rest = FIRST_REST;
        }
    }
}

/// Under this alarm etcd refuses every write, and goes on refusing until it is told to stop.
async fn clear_space_alarm(client: &Client) -> anyhow::Result<()> {
    let raised = client.call("maintenance/alarm", json!({"action": "GET"})).await?;
    for alarm in raised["alarms"].as_array().into_iter().flatten().filter(|alarm| alarm["alarm"] == "NOSPACE")
    {
        let before = client.usage().await?;
        match client.call("kv/compaction", json!({"revision": before.revision, "physical": true})).await {
            Err(error) if !error.to_string().contains("has been compacted") => return Err(error),
            _ => defragment(client).await?,
        }
        let disarm = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": "NOSPACE"});
        client.call("maintenance/alarm", disarm).await?;
        let (before, after) = (before.size >> 20, client.usage().await?.size >> 20);
        tracing::warn!("etcd ran out of space; dropping its history took it from {before} MB to {after} MB");
    }
    Ok(())
}

async fn defragment_if_worthwhile(client: &Client) -> anyhow::Result<()> {
    let usage = client.usage().await?;
    let free = usage.size.saturating_sub(usage.in_use);
    if free > WORTH_RECLAIMING.max(usage.in_use) {
        defragment(client).await?;
        tracing::info!("defragmented etcd, which freed {} MB", free >> 20);
    }
    Ok(())
}

/// Reads every page, so it also proves that the database is sound.
pub async fn defragment(client: &Client) -> anyhow::Result<()> {
    client.call("maintenance/defragment", json!({})).await.map(drop)
}

async fn snapshot_if_due(layout: &Layout, client: &Client) -> anyhow::Result<()> {
    let path = layout.snapshot();
    // One from the future is of unknown age.
    let age = path.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
    if age.is_some_and(|age| age < SNAPSHOT_AGE) && super::data::is_database(&path) {
        return Ok(());
    }
    let (root, name) = (layout.root.clone(), ".etcd.snapshot.draft");
    let _ = fs::remove_file(root.join(name));
    let mut draft = tempfile::Builder::new().prefix(name).rand_bytes(0).tempfile_in(&root)?;
    client.snapshot(draft.as_file_mut()).await?;
    blocking(move || {
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(File::open(root)?.sync_all()?)
    })
    .await
}
