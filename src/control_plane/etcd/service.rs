//! etcd's service: starts it, after a repair if need be, and runs its upkeep beside it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::attempts::RepairAttempts;
use super::candidate::CandidateDir;
use super::history::{Reached, Repaired};
use super::repair::{Inspection, Repair};
use super::server::{self, EtcdStartError, RunningEtcd};
use super::upkeep::{self, DataAge};
use super::{durability, first_start, fit, values};
use crate::config::Config;
use crate::control_plane::plane::Plane;
use crate::disk::Layout;
use crate::panics::blocking;
use crate::pki::Keys;
use crate::programs::{FoundProgram, Tool};
use crate::supervise::{Ready, Serving, flag_value, run_server};

/// A stop waits no longer than this to note the last revision.
const LAST_NOTE_LIMIT: Duration = Duration::from_secs(2);
const REPAIR_NOTICE: &str = "etcd-repair";
const WRECK_POLL: Duration = Duration::from_secs(5);

pub async fn run(
    plane: Arc<Plane>,
    repairs: Arc<RepairAttempts>,
    ready: Ready,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    run_server(&ready, &stop, start(&plane, &repairs)).await
}

async fn start<'a>(plane: &'a Plane, repairs: &RepairAttempts) -> anyhow::Result<Serving<'a>> {
    let config = plane.config();
    let mut programs_changed = plane.watch_programs();
    fit::make_data_fit(plane).await?;
    let program = plane.program(Tool::Etcd).await?;
    let age = prepare_directory(&plane.layout).await?;
    let RunningEtcd { child, client, .. } =
        start_or_repair(plane, repairs, &config, &program).await?;
    repairs.etcd_has_started();
    finish_start(plane).await?;
    // Before the apiserver's writes can hide that etcd went back. The upkeep tries again, and reports a failure.
    let _ = upkeep::note_revision(&plane.layout, &client).await;
    plane.record_version(Tool::Etcd, &program).await;

    let last_client = client.clone();
    let note_last_revision = async move {
        let noting = upkeep::note_revision(&plane.layout, &last_client);
        let _ = timeout(LAST_NOTE_LIMIT, noting).await;
    };
    let outdated = async move {
        let before = &config.control_plane;
        let edited = plane.until_config(|now| {
            let now = &now.control_plane;
            now.extra_args.etcd != before.extra_args.etcd || now.footprint != before.footprint
        });
        tokio::select! {
            () = edited => "its settings changed",
            _ = programs_changed.changed() => "the programs have changed",
            () = durability::until_replaceable(plane, &program) => "there is a better version now",
            never = upkeep::run(plane, &client, age) => match never {},
            never = end_repair_notice(plane) => match never {},
            never = values::watch(plane, &client, &program) => match never {},
        }
    };
    Ok(Serving::until(child, outdated).before_stop(note_last_revision))
}

async fn prepare_directory(layout: &Layout) -> anyhow::Result<DataAge> {
    CandidateDir::clear(layout).await;
    let layout = layout.clone();
    blocking(move || {
        first_start::begin(&layout).context("cannot prepare etcd's directory")?;
        Ok(if layout.has_etcd_data() {
            DataAge::FromEarlierStart
        } else {
            DataAge::New
        })
    })
    .await
}

async fn finish_start(plane: &Plane) -> anyhow::Result<()> {
    let layout = plane.layout.clone();
    let last_repair = blocking(move || {
        first_start::end(&layout).context("cannot write to etcd's directory")?;
        anyhow::Ok(Repaired::notice(&layout)?)
    })
    .await?;
    plane.board.notice(REPAIR_NOTICE, last_repair);
    Ok(())
}

/// Ends it once the user has removed the damaged files.
async fn end_repair_notice(plane: &Plane) -> Infallible {
    loop {
        let layout = plane.layout.clone();
        if let Ok(None) = blocking(move || Repaired::notice(&layout)).await {
            plane.board.notice(REPAIR_NOTICE, None);
            return std::future::pending().await;
        }
        sleep(WRECK_POLL).await;
    }
}

async fn start_or_repair(
    plane: &Plane,
    repairs: &RepairAttempts,
    config: &Config,
    program: &FoundProgram,
) -> anyhow::Result<RunningEtcd> {
    let layout = &plane.layout;
    let data = layout.etcd_data();
    let folder = layout.run();
    let start = || server::start(config, program, &data, &folder);
    if keeps_data_elsewhere(config) {
        return Ok(start().await?);
    }

    let Inspection { reached, damage } = Inspection::of(layout).await?;
    let symptom = match damage {
        Some(symptom) => symptom.to_owned(),
        None => match start_unless_damaged(start, reached).await? {
            Started::Whole(etcd) => return Ok(*etcd),
            Started::Damaged { symptom } => symptom,
        },
    };
    let repair = Repair {
        config,
        layout,
        etcd: program,
        symptom: &symptom,
        reached,
    };
    repairs.run(&symptom, repair.run()).await?;
    plane.announce_data_replaced();
    // The keys' copy in the data directory may have been lost with the data.
    let layout = layout.clone();
    blocking(move || Keys::open(&layout)).await?;
    Ok(start().await?)
}

/// Whether extra flags move etcd's files. With these flags, a trial on a candidate would run on the real files. So
/// there is no repair.
fn keeps_data_elsewhere(config: &Config) -> bool {
    let extra_args = &config.control_plane.extra_args.etcd;
    ["data-dir", "wal-dir"]
        .iter()
        .any(|flag| flag_value(extra_args, flag).is_some())
}

enum Started {
    Whole(Box<RunningEtcd>),
    Damaged { symptom: String },
}

/// An error is one for which the data is not to blame.
async fn start_unless_damaged<F>(
    start: impl Fn() -> F,
    reached: Option<Reached>,
) -> Result<Started, EtcdStartError>
where
    F: Future<Output = Result<RunningEtcd, EtcdStartError>>,
{
    let mut started = start().await;
    // One failure may be chance.
    if matches!(&started, Err(error @ EtcdStartError::Process(_)) if error.may_be_damage()) {
        started = start().await;
    }
    let etcd = match started {
        Ok(etcd) => etcd,
        Err(error) if error.may_be_damage() => {
            let symptom = error.to_string();
            return Ok(Started::Damaged { symptom });
        }
        Err(error) => return Err(error),
    };
    let Some(reached) = reached.filter(|reached| etcd.revision < reached.revision) else {
        return Ok(Started::Whole(Box::new(etcd)));
    };
    etcd.child.stop().await;
    let symptom = format!(
        "it went back from revision {} to {}",
        reached.revision, etcd.revision
    );
    Ok(Started::Damaged { symptom })
}
