//! Keeps etcd small, writable and backed up. The apiserver does the routine compaction.

use std::fs;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::history::Reached;
use super::snapshots::Snapshots;
use super::{Client, room};
use crate::control_plane::{Plane, blocking};
use crate::disk::{Layout, write_atomic};
use crate::object::Diagnostic;
use crate::status::Notice;

const ROUND: Duration = Duration::from_secs(3600);
/// etcd 3.6 logs nothing when it raises its space alarm, so it is asked.
const ALARM_POLL: Duration = Duration::from_secs(5);
/// Less free space than this is not worth rewriting the file for.
const WORTH_RECLAIMING: u64 = 32 << 20;
/// Keeps a database that really is full from being rewritten without pause.
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(300);

/// An empty file in the data directory, there from the start of a defragmentation until it has succeeded.
/// One that fails takes etcd down, so without it every start would try again, and crash again.
const UNFINISHED: &str = "defragmenting";
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(86_400);
/// While etcd refuses writes there is less to lose.
const PAUSE_WHILE_FULL: Duration = Duration::from_secs(600);

/// Never ends. `has_history`: the data is older than this start, and so worth a snapshot already.
pub async fn keep(plane: &Plane, client: &Client, has_history: bool) -> &'static str {
    let started = Instant::now();
    let mut snapshots = Snapshots::new(&plane.layout);
    let mut rest = FIRST_REST;
    loop {
        let mut outcomes = vec![
            note_revision(&plane.layout, client)
                .await
                .context("cannot note its revision"),
            reclaim_space(&plane.layout, client)
                .await
                .context("cannot defragment it"),
        ];
        // A snapshot of a damaged value would push out one that holds it whole.
        let is_sound = plane.undecodable.borrow().is_none();
        if is_sound && (has_history || started.elapsed() >= ROUND) {
            outcomes.push(
                snapshots
                    .take_if_due(client)
                    .await
                    .context("cannot save its daily snapshot"),
            );
        }
        let errors: Vec<_> = outcomes
            .into_iter()
            .filter_map(Result::err)
            .map(|it| format!("{it:#}"))
            .collect();
        let diagnostic = if !errors.is_empty() {
            Some(Diagnostic::new(format!(
                "the upkeep of etcd failed: {}",
                errors.join("; ")
            )))
        } else if rest > FIRST_REST * 8 {
            let remedy =
                "delete objects, or raise --quota-backend-bytes in controlPlane.extraArgs.etcd";
            Some(Diagnostic::new("etcd keeps running out of space").with_remedy(remedy))
        } else {
            None
        };
        let wait = if diagnostic.is_some() {
            LONGEST_REST
        } else {
            ROUND
        };
        plane
            .board
            .notice("etcd-upkeep", diagnostic.map(Notice::warning));
        sleep(rest).await;
        if is_full(client).await {
            rest = (rest * 2).min(LONGEST_REST);
        } else {
            let _ = timeout(wait, until_full(client)).await;
            rest = FIRST_REST;
        }
    }
}

pub async fn note_revision(layout: &Layout, client: &Client) -> anyhow::Result<()> {
    let revision = client.status().await?.revision;
    let data = layout.etcd_data();
    blocking(move || Reached::note(&data, revision)).await
}

async fn is_full(client: &Client) -> bool {
    client.status().await.is_ok_and(|status| status.is_full)
}

async fn until_full(client: &Client) {
    while !is_full(client).await {
        sleep(ALARM_POLL).await;
    }
}

async fn reclaim_space(layout: &Layout, client: &Client) -> anyhow::Result<()> {
    let status = client.status().await?;
    let free = status.size.saturating_sub(status.in_use);
    if status.is_full {
        clear_space_alarm(layout, client, status.revision).await?;
        let before = status.size >> 20;
        let after = client.status().await?.size >> 20;
        tracing::warn!(
            "etcd ran out of space; dropping its history took it from {before} MB to {after} MB"
        );
    } else if free > WORTH_RECLAIMING.max(status.in_use) {
        defragment(layout, client, PAUSE_AFTER_FAILURE).await?;
        tracing::info!("defragmented etcd, which freed {} MB", free >> 20);
    }
    Ok(())
}

/// Under this alarm etcd refuses every write, and goes on refusing until it is told to stop.
async fn clear_space_alarm(layout: &Layout, client: &Client, revision: u64) -> anyhow::Result<()> {
    let compacted = client
        .call(
            "kv/compaction",
            json!({"revision": revision, "physical": true}),
        )
        .await;
    if let Err(error) = compacted
        && !error.to_string().contains("has been compacted")
    {
        return Err(error);
    }
    // bbolt counts freed pages as in use until a later commit, and asking for a hash forces one.
    client.call("maintenance/hash", json!({})).await?;
    defragment(layout, client, PAUSE_WHILE_FULL).await?;
    let raised = client
        .call("maintenance/alarm", json!({"action": "GET"}))
        .await?;
    for alarm in raised["alarms"].as_array().into_iter().flatten() {
        if alarm["alarm"] == "NOSPACE" {
            let disarm =
                json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": "NOSPACE"});
            client.call("maintenance/alarm", disarm).await?;
        }
    }
    Ok(())
}

/// Not without room for the new file, nor within `pause` of an attempt that did not finish.
async fn defragment(layout: &Layout, client: &Client, pause: Duration) -> anyhow::Result<()> {
    let in_use = client.status().await?.in_use;
    let data = layout.etcd_data();
    let unfinished = blocking(move || {
        let unfinished = data.join(UNFINISHED);
        let age = unfinished
            .metadata()
            .ok()
            .and_then(|file| file.modified().ok()?.elapsed().ok());
        ensure!(
            age.is_none_or(|age| age >= pause),
            "the last attempt did not finish, so the next comes {} after it",
            humantime::format_duration(pause)
        );
        room::require(&data, room::for_rewriting(in_use))?;
        write_atomic(&unfinished, b"")?;
        Ok(unfinished)
    })
    .await?;
    client.defragment().await?;
    blocking(move || Ok(fs::remove_file(unfinished)?)).await
}
