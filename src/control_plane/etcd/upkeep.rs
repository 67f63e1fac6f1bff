//! Keeps etcd small, writable and backed up. The apiserver does the routine compaction.

use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::client::EtcdClient;
use super::history::Reached;
use super::position::EtcdPosition;
use super::snapshots::Snapshots;
use super::{files, room};
use crate::control_plane::plane::Plane;
use crate::diagnostic::Diagnostic;
use crate::disk::{Layout, write_atomic};
use crate::panics::blocking;
use crate::status::Notice;
use crate::timing::doubling;

const ROUND: Duration = Duration::from_secs(3600);
/// How often the alarms are read. etcd 3.6 logs nothing when it raises its space alarm, so it is asked.
const ALARM_POLL: Duration = Duration::from_secs(5);
/// The least free space that is worth rewriting the file for.
const WORTH_RECLAIMING: u64 = 32 << 20;
/// The first pause, which keeps a database that really is full from being rewritten without pause.
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(300);
/// After this many rounds in a row that left etcd full, the status says so.
const TOO_OFTEN_FULL: u32 = 4;

/// An empty file in the data directory, there from the start of a defragmentation until it has succeeded.
/// One that fails takes etcd down, so without it every start would try again, and crash again.
const UNFINISHED: &str = "defragmenting";
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(86_400);
/// A shorter pause, since while etcd refuses writes there is less to lose.
const PAUSE_WHILE_FULL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub enum DataAge {
    /// The data is not worth a snapshot until a round has passed.
    New,
    FromEarlierStart,
}

/// A round an hour, and one as soon as etcd is full.
pub async fn run(plane: &Plane, client: &EtcdClient, age: DataAge) -> Infallible {
    let layout = &plane.layout;
    let started = Instant::now();
    let mut snapshots = Snapshots::new(layout);
    let mut full_rounds = 0;
    loop {
        let mut errors = Vec::new();
        if let Err(error) = note_revision(layout, client).await {
            errors.push(format!("cannot note its revision: {error:#}"));
        }
        if let Err(error) = reclaim_space(layout, client).await {
            errors.push(format!("cannot defragment it: {error:#}"));
        }
        let is_worth_saving = age == DataAge::FromEarlierStart || started.elapsed() >= ROUND;
        // A snapshot of a damaged value would push out one that holds it whole.
        if is_worth_saving && !plane.has_undecodable() {
            let taken = snapshots.take_if_due(client).await;
            if let Err(error) = taken {
                errors.push(format!("cannot save its daily snapshot: {error:#}"));
            }
        }
        let warning = warning(&errors, full_rounds);
        let next_round = match warning {
            Some(_) => LONGEST_REST,
            None => ROUND,
        };
        plane
            .board
            .notice("etcd-upkeep", warning.map(Notice::warning));

        sleep(doubling(FIRST_REST, LONGEST_REST, full_rounds)).await;
        if is_full(client).await {
            full_rounds += 1;
        } else {
            full_rounds = 0;
            let _ = timeout(next_round, until_full(client)).await;
        }
    }
}

fn warning(errors: &[String], full_rounds: u32) -> Option<Diagnostic> {
    if !errors.is_empty() {
        let message = format!("the upkeep of etcd failed: {}", errors.join("; "));
        return Some(Diagnostic::new(message));
    }
    let remedy = "delete objects, or raise --quota-backend-bytes in controlPlane.extraArgs.etcd";
    (full_rounds >= TOO_OFTEN_FULL)
        .then(|| Diagnostic::new("etcd keeps running out of space").with_remedy(remedy))
}

pub async fn note_revision(layout: &Layout, client: &EtcdClient) -> anyhow::Result<()> {
    let revision = client.status().await?.revision;
    let layout = layout.clone();
    blocking(move || {
        EtcdPosition::publish(&layout, revision)?;
        Reached::note(&layout.etcd_data(), revision)
    })
    .await
}

async fn is_full(client: &EtcdClient) -> bool {
    client.status().await.is_ok_and(|status| status.is_full)
}

async fn until_full(client: &EtcdClient) {
    while !is_full(client).await {
        sleep(ALARM_POLL).await;
    }
}

async fn reclaim_space(layout: &Layout, client: &EtcdClient) -> anyhow::Result<()> {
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

/// Clears the space alarm. Under this alarm etcd refuses every write, and goes on refusing until it is told to stop.
async fn clear_space_alarm(
    layout: &Layout,
    client: &EtcdClient,
    revision: u64,
) -> anyhow::Result<()> {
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

/// Defragments the database, but not without room for the new file, nor within `pause` of an attempt that did not
/// finish.
async fn defragment(layout: &Layout, client: &EtcdClient, pause: Duration) -> anyhow::Result<()> {
    let in_use = client.status().await?.in_use;
    let data = layout.etcd_data();
    let unfinished = blocking(move || {
        let unfinished = data.join(UNFINISHED);
        let age = files::age_of(&unfinished);
        ensure!(
            age.is_none_or(|age| age >= pause),
            "the last attempt did not finish, so the next comes {} after it",
            humantime::format_duration(pause)
        );
        room::require(&data, room::for_rewriting(in_use))?;
        write_atomic(&unfinished, b"")?;
        anyhow::Ok(unfinished)
    })
    .await?;
    client.defragment().await?;
    Ok(blocking(move || fs::remove_file(unfinished)).await?)
}
