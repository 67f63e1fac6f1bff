//! Runs a step's servers on a copy of the cluster's data, with the user's flags, and asks them for each stack's APIs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use flate2::Compression;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::journal::{Journal, Trial, digests};
use crate::client::Connection;
use crate::cluster::ServedKinds;
use crate::config::Config;
use crate::control_plane::{self, Rejection, backup};
use crate::disk::{Layout, create_private_dir, create_private_file};
use crate::object::{GroupKind, Object};
use crate::panics::blocking;
use crate::programs::Shelf;
use crate::status::{Board, Regression};
use crate::store;
use crate::supervise::Manager;

/// The starts of flags that would take a port or a file from the real servers, or tell others of the copy's events.
const LEFT_OUT: [&str; 8] = [
    "--listen-",
    "--advertise-",
    "--initial-",
    "--secure-port",
    "--bind-address",
    "--audit-log-path",
    "--audit-webhook-",
    "--log-outputs",
];

/// By kind and version, a stack and an object that need it.
type Needs = BTreeMap<(GroupKind, String), (String, Arc<Object>)>;

fn folder(config: &Config) -> PathBuf {
    config.state_dir.join("rehearsal")
}

fn backup_file(config: &Config) -> PathBuf {
    folder(config).join("backup")
}

/// Blocks.
pub fn clear(config: &Config) {
    let _ = fs::remove_dir_all(folder(config));
}

/// Takes the copy, which needs the real etcd to run.
pub async fn prepare(config: &Arc<Config>) -> anyhow::Result<()> {
    let own = config.clone();
    let file = blocking(move || {
        clear(&own);
        create_private_dir(&folder(&own))?;
        create_private_file(&backup_file(&own))
    });
    let file = file.await?;
    backup::save_into(config, file.try_clone()?, Compression::none()).await?;
    Ok(blocking(move || file.sync_all()).await?)
}

/// The outer error says nothing about the programs, such as a lack of room.
pub async fn run(
    config: &Arc<Config>,
    journal: &Journal,
    trial: &Trial,
) -> anyhow::Result<Result<(), Regression>> {
    let programs = digests(journal.in_force.iter().chain(&trial.step.programs));
    let (own, stacks) = (config.clone(), trial.stacks.clone());
    let (copy, archive, needs) = blocking(move || {
        let copy = config_of_copy(&own)?;
        let _ = fs::remove_dir_all(&copy.state_dir);
        create_private_dir(&copy.state_dir)?;
        let [installed, link] =
            [&own, &copy].map(|it| Layout::new(&it.state_dir).installed_programs());
        create_private_dir(&installed)?;
        symlink(installed, link)?;
        Shelf::in_home(&own.state_dir)
            .link(&programs, &Shelf::in_home(&copy.state_dir).current())?;
        anyhow::Ok((copy, File::open(backup_file(&own))?, needs(&own, &stacks)?))
    })
    .await?;
    match backup::restore(&copy, archive, "the copy").await {
        Err(error) if matches!(error.downcast_ref(), Some(Rejection::Refused(_))) => {
            return Ok(Err(Regression::of_box(format!("{error:#}"))));
        }
        restored => restored?,
    };
    // With no note of the versions that wrote it, the copy gets no way back of its own.
    let writers = Layout::new(&copy.state_dir)
        .etcd_data()
        .join(Layout::VERSIONS);
    blocking(move || fs::remove_file(writers)).await?;

    let (config, board) = (watch::Sender::new(Arc::new(copy.clone())), Board::default());
    let services = control_plane::services(config.subscribe(), board.clone(), None);
    let manager = Manager::new(services, board.clone())?.fail_fast();
    let (stop, ready) = (CancellationToken::new(), manager.ready());
    let asking = async {
        let _stop = stop.drop_guard_ref();
        let asking = async {
            ready.await;
            ask(&copy, &board, needs).await
        };
        stop.run_until_cancelled(asking).await
    };
    match tokio::join!(asking, manager.run(stop.clone())) {
        (_, Err(error)) => Ok(Err(Regression::of_box(format!("{error:#}")))),
        (verdict, Ok(())) => verdict.context("its servers have stopped")?,
    }
}

fn config_of_copy(config: &Config) -> anyhow::Result<Config> {
    let mut copy = config.clone();
    copy.state_dir = folder(config).join("state");
    let plane = &mut copy.control_plane;
    plane.bind_address = Ipv4Addr::LOCALHOST.into();
    plane.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port();
    let args = &mut plane.extra_args;
    for flags in [
        &mut args.etcd,
        &mut args.apiserver,
        &mut args.controller_manager,
        &mut args.scheduler,
    ] {
        flags.retain(|flag| !LEFT_OUT.iter().any(|start| flag.starts_with(start)));
    }
    Ok(copy)
}

/// Only Kubernetes' own groups can go with a version of it.
fn needs(config: &Config, stacks: &BTreeMap<String, u32>) -> anyhow::Result<Needs> {
    let mut needs = Needs::new();
    for (stack, revision) in store::revisions(&config.state_dir, stacks)? {
        for object in revision.objects {
            let (group, _) = object.kind().pair();
            if !group.contains('.') || group.ends_with(".k8s.io") {
                let api = (object.kind().clone(), object.version.to_string());
                needs.entry(api).or_insert_with(|| (stack.clone(), object));
            }
        }
    }
    Ok(needs)
}

async fn ask(copy: &Config, board: &Board, needs: Needs) -> anyhow::Result<Result<(), Regression>> {
    // The apiserver falls back to settings that work, and says so.
    let notices = board.subscribe().borrow().notices.clone();
    if let Some(notice) = notices.into_values().find(|notice| notice.blocking) {
        return Ok(Err(Regression::of_box(notice.diagnostic.message)));
    }
    let connection = Connection::open(&copy.cluster_kubeconfig(), "rehearsal").await?;
    let served = ServedKinds::discover(&connection, &Vec::from_iter(needs.keys().cloned())).await?;
    let gone = needs
        .into_iter()
        .find(|((kind, version), _)| !served.has(kind, version));
    Ok(gone.map_or(Ok(()), |((kind, version), (stack, object))| {
        let (group, _) = kind.pair();
        let message = format!(
            "stack {stack}: {} needs the API {group}/{version}, which is gone; move it to a later one",
            object.declared
        );
        Err(Regression { message, stack: Some(stack) })
    }))
}
