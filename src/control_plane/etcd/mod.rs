//! The embedded etcd. It listens only on Unix sockets in a private folder, so it takes no port and no
//! other user reaches it.

mod client;
pub mod data;
mod first_start;
mod repair;
mod upkeep;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, anyhow};
use tokio_util::sync::CancellationToken;

pub use client::Client;

use super::child::{Child, Ended};
use super::flags::Flags;
use super::pki::Keys;
use super::{Plane, blocking};
use crate::config::Config;
use crate::manager::{Ready, Service};
use crate::programs::{Found, Tool};
use crate::status::Notice;

/// etcd wants a port even in the name of a socket.
const CLIENT_SOCKET: &str = "etcd-client:0";
pub const CLIENT_URL: &str = "unix://etcd-client:0";
const PEER_URL: &str = "unix://etcd-peer:0";
const MEMBER: &str = "trueup";

/// A log that was cut short leaves etcd running but ignoring writes.
#[derive(Debug, thiserror::Error)]
#[error("it takes no writes: {0}")]
struct Stuck(String);

pub fn service(plane: &Arc<Plane>) -> Service {
    plane.service(Tool::Etcd, run)
}

async fn run(plane: Arc<Plane>, ready: Ready, stop: CancellationToken) -> anyhow::Result<()> {
    let config = plane.config();
    let program = plane.program(Tool::Etcd).await?;
    first_start::begin(&plane.layout).context("cannot prepare etcd's directory")?;
    let has_history = plane.layout.has_data();
    let started = stop.run_until_cancelled(start_or_repair(&plane, &config, &program)).await;
    let Some((child, client)) = started.transpose()? else { return Ok(()) };
    plane.repair_unproven.store(false, Ordering::Relaxed);
    first_start::end(&plane.layout).context("cannot write to etcd's directory")?;
    ready.signal();
    plane.record_version(Tool::Etcd, &program).await;
    let alarms = child.alarms();
    let extra_args = &config.control_plane.extra_args.etcd;
    let outdated = async {
        tokio::select! {
            () = plane.config_comes_to(|now| now.control_plane.extra_args.etcd != *extra_args) => "its settings changed",
            never = upkeep::keep(&plane, &client, alarms, has_history) => never,
        }
    };
    child.serve(&stop, outdated).await
}

async fn start_or_repair(plane: &Plane, config: &Config, program: &Found) -> anyhow::Result<(Child, Client)> {
    let (data, folder) = (plane.layout.data(), plane.layout.run());
    let symptom_of = |error: &anyhow::Error| match error.downcast_ref() {
        Some(stuck @ Stuck(cause)) => repair::may_be_damage(cause).then(|| stuck.to_string()),
        // With a log that names no member it runs, and never serves.
        None if error.to_string().contains("not ready after") => Some(error.to_string()),
        None => Ended::gave_up(error).filter(|cause| repair::may_be_damage(cause)).map(String::from),
    };
    let mut symptom = repair::unnoticed_damage(&plane.layout).map(String::from);
    if symptom.is_none() {
        // One failure may be chance.
        for _ in 0..2 {
            match start(config, program, &data, &folder).await {
                Err(error) if error.is::<Stuck>() && symptom_of(&error).is_some() => {
                    symptom = Some(error.to_string());
                    break;
                }
                Err(error) if plane.layout.has_data() => symptom = Some(symptom_of(&error).ok_or(error)?),
                outcome => return outcome,
            }
        }
    }
    anyhow::ensure!(!plane.repair_unproven.load(Ordering::Relaxed), symptom.unwrap_or_default());
    let outcome = repair::repair(config, &plane.layout, program, &symptom.unwrap_or_default()).await?;
    plane.board.notice("etcd-repair", Some(Notice::warning(outcome)));
    plane.repair_unproven.store(true, Ordering::Relaxed);
    plane.data_replaced.send_replace(());
    // Their copy may have been lost with the data.
    let layout = plane.layout.clone();
    blocking(move || Keys::open(&layout)).await?;
    start(config, program, &data, &folder).await
}

/// Runs etcd on `data` with its sockets in `folder`, and waits until it takes writes.
pub async fn start(
    config: &Config,
    program: &Found,
    data: &Path,
    folder: &Path,
) -> anyhow::Result<(Child, Client)> {
    let mut flags = Flags::default();
    flags
        .set("name", MEMBER)
        .path("data-dir", data)
        .set("listen-client-urls", CLIENT_URL)
        .set("advertise-client-urls", CLIENT_URL)
        .set("listen-peer-urls", PEER_URL)
        .set("initial-advertise-peer-urls", PEER_URL)
        .set("initial-cluster", format!("{MEMBER}={PEER_URL}"))
        .set("logger", "zap")
        .set("log-level", "warn")
        // It keeps this many writes in memory and replays them at a start.
        .set("snapshot-count", 5000)
        // Each is 64 MB.
        .set("max-wals", 2)
        .set("max-snapshots", 2);
    let args = flags.with(&config.control_plane.extra_args.etcd);
    // A killed etcd leaves its sockets behind, and the next one would find them in use.
    for url in [CLIENT_URL, PEER_URL] {
        let _ = std::fs::remove_file(folder.join(url.trim_start_matches("unix://")));
    }
    let mut child = Child::spawn(Tool::Etcd.name(), &program.path, &args, folder)?;
    let client = Client { folder: folder.into() };
    child.until_ready(|| async { client.usage().await.map(drop) }).await?;
    if let Err(error) = child.alongside(client.try_write()).await? {
        // If it is dying, its own words say more.
        child.alongside(tokio::time::sleep(std::time::Duration::from_secs(1))).await?;
        child.stop().await;
        return Err(anyhow!(Stuck(error.to_string())));
    }
    Ok((child, client))
}
