//! The embedded etcd. It listens only on Unix sockets in a private folder, so it takes no port and no
//! other user reaches it.
//!
//! Its data directory holds a *log* of writes and a *database* of their outcome, and we add two *snapshots*
//! of the database. Each is a *source* from which a *candidate* directory can be made. A *revision* is
//! etcd's count of writes, by which a repair tells the newest candidate.

mod attempts;
pub mod candidate;
mod choice;
mod client;
mod files;
mod first_start;
mod history;
mod repair;
mod room;
mod server;
pub mod snapshots;
mod source;
mod upkeep;
mod values;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use attempts::RepairAttempts;
pub use client::Client;
pub use history::refuse_newer;
pub use server::CLIENT_URL;
pub use values::undecodable_type;

use super::flags::value_in;
use super::pki::Keys;
use super::{Plane, blocking};
use crate::config::Config;
use crate::disk::Layout;
use crate::programs::{Found, Tool};
use crate::supervise::{Exit, Ready, Service};
use candidate::Candidate;
use history::{Reached, Repaired};
use repair::Repair;
use server::{Failure, Server};

/// A stop waits no longer than this to note the last revision.
const LAST_NOTE_LIMIT: Duration = Duration::from_secs(2);

pub fn service(plane: &Arc<super::LazyPlane>) -> Service {
    plane.service(Tool::Etcd, run)
}

async fn run(plane: Arc<Plane>, ready: Ready, stop: CancellationToken) -> anyhow::Result<()> {
    let config = plane.config();
    let program = plane.program(Tool::Etcd).await?;
    Candidate::clear(&plane.layout).await;
    let layout = plane.layout.clone();
    let has_history = blocking(move || {
        first_start::begin(&layout).context("cannot prepare etcd's directory")?;
        Ok(layout.has_etcd_data())
    })
    .await?;
    let started = stop
        .run_until_cancelled(start_or_repair(&plane, &config, &program))
        .await;
    let Some(Server {
        mut child, client, ..
    }) = started.transpose()?
    else {
        return Ok(());
    };
    plane.repairs.etcd_has_started();
    let layout = plane.layout.clone();
    let last_repair = blocking(move || {
        first_start::end(&layout).context("cannot write to etcd's directory")?;
        Ok(Repaired::notice(&layout)?)
    })
    .await?;
    plane.board.notice("etcd-repair", last_repair);
    ready.signal();
    plane.record_version(Tool::Etcd, &program).await;

    let extra_args = &config.control_plane.extra_args.etcd;
    let outdated = async {
        tokio::select! {
            () = plane.config_comes_to(|now| now.control_plane.extra_args.etcd != *extra_args) => "its settings changed",
            never = upkeep::keep(&plane, &client, has_history) => never,
            never = values::watch(&plane, &client, &program) => never,
        }
    };
    let reason = child.alongside(stop.run_until_cancelled(outdated)).await?;
    let _ = timeout(
        LAST_NOTE_LIMIT,
        upkeep::note_revision(&plane.layout, &client),
    )
    .await;
    child.stop().await;
    reason.map_or(Ok(()), |reason| Err(Exit::Restart(reason.into()).into()))
}

async fn start_or_repair(
    plane: &Plane,
    config: &Config,
    program: &Found,
) -> anyhow::Result<Server> {
    let layout = &plane.layout;
    let (data, folder) = (layout.etcd_data(), layout.run());
    let start = || server::start(config, program, &data, &folder);
    // A trial would run on the real files, which these flags put where we do not look.
    let extra_args = &config.control_plane.extra_args.etcd;
    if ["data-dir", "wal-dir"]
        .iter()
        .any(|flag| value_in(extra_args, flag).is_some())
    {
        return Ok(start().await?);
    }

    let (reached, plain_damage) = inspect(layout).await?;
    let symptom = match plain_damage {
        Some(symptom) => symptom.to_owned(),
        None => {
            let mut started = start().await;
            // One failure may be chance.
            if matches!(&started, Err(failure @ Failure::Process(_)) if failure.may_be_damage()) {
                started = start().await;
            }
            match (started, reached) {
                (Ok(server), Some(reached)) if server.revision < reached.revision => {
                    server.child.stop().await;
                    format!(
                        "it went back from revision {} to {}",
                        reached.revision, server.revision
                    )
                }
                (Err(failure), _) if failure.may_be_damage() => failure.to_string(),
                (started, _) => return Ok(started?),
            }
        }
    };
    let repair = Repair {
        config,
        layout,
        etcd: program,
        symptom: &symptom,
        reached,
    };
    plane.repairs.run(&symptom, repair.run()).await?;
    plane.data_replaced.send_replace(());
    // Their copy may have been lost with the data.
    let layout = layout.clone();
    blocking(move || Keys::open(&layout)).await?;
    Ok(start().await?)
}

async fn inspect(layout: &Layout) -> anyhow::Result<(Option<Reached>, Option<&'static str>)> {
    let layout = layout.clone();
    blocking(move || {
        let reached = Reached::read(&layout.etcd_data())?;
        Ok((reached, repair::plain_damage(&layout, reached)?))
    })
    .await
}

/// Runs etcd on a copy of a stopped node's data, since only etcd can join its log to its database.
pub async fn snapshot_of_stopped(
    config: &Config,
    layout: &Layout,
    program: &Found,
    to: &Path,
) -> anyhow::Result<()> {
    const REMEDY: &str = "start the daemon, which repairs it";
    let (reached, plain_damage) = inspect(layout).await?;
    if let Some(damage) = plain_damage {
        bail!("etcd's data is damaged ({damage}); {REMEDY}");
    }
    let copy = Candidate::new(layout).await;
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
