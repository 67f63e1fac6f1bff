//! kube-apiserver: started with the configured settings, or else with the last that worked.

mod launch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio_util::sync::CancellationToken;

use launch::Launch;

use super::child::{Child, StartError};
use super::pki::Identity;
use super::{Plane, blocking, clock, etcd};
use crate::cluster::{Call, Connection};
use crate::components::ApiserverDocuments;
use crate::config::Config;
use crate::disk::{Format, ReadError};
use crate::object::Diagnostic;
use crate::programs::{Found, Tool};
use crate::status::Notice;
use crate::supervise::{Exit, Ready, Service};

const LAST_GOOD: Format = Format {
    name: "apiserver",
    version: 1,
};
/// Failures that other settings would not have avoided.
const PASSING: [&str; 5] = [
    "deadline exceeded",
    "connection refused",
    "address already in use",
    "assign requested address",
    "no space left",
];

pub fn service(plane: &Arc<super::LazyPlane>) -> Service {
    plane.service(Tool::Apiserver, run)
}

async fn run(plane: Arc<Plane>, ready: Ready, stop: CancellationToken) -> anyhow::Result<()> {
    let mut data_replaced = plane.data_replaced.subscribe();
    let mut edits = plane.config.clone();
    let config = edits.borrow_and_update().clone();
    let program = plane.program(Tool::Apiserver).await?;
    let renewal = plane.credentials(Identity::Apiserver).await?;
    let saved = plane.layout.root().join("apiserver");
    let file = saved.clone();
    let last_good = blocking(move || Ok(LAST_GOOD.read_json(&file).or_else(ReadError::or_rebuild)))
        .await?
        .map_err(|error| Exit::Fatal(error.into()))?;
    let wanted = launch_of(&config).await;

    let starting = start_first_that_works(&plane, &config, &program, &wanted, last_good.as_ref());
    let Some((child, running)) = stop.run_until_cancelled(starting).await.transpose()? else {
        return Ok(());
    };
    plane
        .board
        .edit(|posted| posted.checksums = running.documents.checksums.clone());
    ready.signal();
    plane.record_version(Tool::Apiserver, &program).await;
    if wanted.as_ref() == Ok(&running) && last_good.as_ref() != Some(&running) {
        let launch = running.clone();
        let kept = blocking(move || Ok(LAST_GOOD.write_json(&saved, &launch)?)).await;
        kept.unwrap_or_else(|error| {
            tracing::warn!("cannot save the apiserver's settings: {error}")
        });
    }

    let edited = async {
        let mut known = (wanted, config.control_plane.clone());
        loop {
            if edits.changed().await.is_err() {
                std::future::pending().await
            }
            let config = edits.borrow_and_update().clone();
            let now = launch_of(&config).await;
            let settings = config.control_plane.clone();
            if (&settings.subject_alt_names, &settings.etcd)
                != (&known.1.subject_alt_names, &known.1.etcd)
            {
                return;
            }
            match &now {
                _ if now == known.0 => {}
                Ok(launch) if *launch == running => report(&plane, None),
                Ok(_) => return,
                // What is plainly wrong is not worth an outage.
                Err(diagnostic) => report(&plane, Some(diagnostic.clone())),
            }
            known = (now, settings);
        }
    };
    let outdated = async {
        tokio::select! {
            () = edited => "its settings changed",
            () = clock::reaches(renewal) => "its certificates are due for renewal",
            _ = data_replaced.changed() => "etcd's data was repaired",
        }
    };
    child.serve(&stop, outdated).await
}

/// It reads the audit policy and the webhooks' kubeconfigs.
async fn launch_of(config: &Arc<Config>) -> Result<Launch, Diagnostic> {
    let config = config.clone();
    let read = blocking(move || Ok(Launch::of(&config))).await;
    read.unwrap_or_else(|error| Err(Diagnostic::new(format!("{error:#}"))))
}

async fn start_first_that_works(
    plane: &Plane,
    config: &Arc<Config>,
    program: &Found,
    wanted: &Result<Launch, Diagnostic>,
    last_good: Option<&Launch>,
) -> anyhow::Result<(Child, Launch)> {
    let mut launches: Vec<Launch> = wanted.iter().chain(last_good).cloned().collect();
    // The last good documents may name a kubeconfig that is now broken.
    let plain = Launch {
        documents: ApiserverDocuments::fallback(),
        extra_args: config.control_plane.extra_args.apiserver.clone(),
    };
    launches.extend(
        last_good
            .map(Launch::without_admission)
            .into_iter()
            .chain([plain]),
    );
    launches.dedup();
    let mut refusal = wanted.clone().err();
    let mut first_failure = None;
    for launch in launches {
        let error = match start(plane, config, program, &launch).await {
            Ok(child) => {
                report(plane, refusal);
                return Ok((child, launch));
            }
            Err(error) => error,
        };
        let Some(StartError::Exited { code: 1.., cause }) = error.downcast_ref() else {
            return Err(error);
        };
        // With a damaged value in etcd it gives up whatever its settings are.
        if PASSING.iter().any(|passing| cause.contains(passing))
            || plane.undecodable.borrow().is_some()
        {
            return Err(error);
        }
        refusal.get_or_insert_with(|| blame(config, cause));
        first_failure.get_or_insert(error);
    }
    Err(first_failure.unwrap_or_else(|| anyhow!("it has no settings to start with")))
}

async fn start(
    plane: &Plane,
    config: &Arc<Config>,
    program: &Found,
    launch: &Launch,
) -> anyhow::Result<Child> {
    let (launch, config, layout, version) = (
        launch.clone(),
        config.clone(),
        plane.layout.clone(),
        program.version,
    );
    let args = blocking(move || launch.prepare(&config, &layout, version)).await?;
    let connection = Connection::open(&plane.layout.admin_kubeconfig(), "readiness probe").await?;
    let undecodable = plane.undecodable.clone();
    let is_embedded = plane.config().control_plane.etcd.servers.is_empty();
    let listener = move |line: &str| {
        if is_embedded && let Some(type_name) = etcd::undecodable_type(line) {
            undecodable.send_replace(Some(type_name.into()));
        }
    };
    let mut child = Child::spawn(
        Tool::Apiserver.name(),
        &program.path,
        &args,
        &plane.layout.run(),
        listener,
    )
    .await?;
    let probe = || async {
        connection
            .send(Call::get("/readyz").within(Duration::from_secs(5)))
            .await?;
        Ok(())
    };
    child.until_ready(probe).await?;
    Ok(child)
}

fn blame(config: &Config, cause: &str) -> Diagnostic {
    let policy = config
        .components
        .apiserver_config
        .audit_policy_file
        .as_ref()
        .filter(|_| cause.contains("audit policy"));
    Diagnostic::new(format!("kube-apiserver does not start with this: {cause}"))
        .in_file(policy.unwrap_or(&config.file))
}

fn report(plane: &Plane, refusal: Option<Diagnostic>) {
    let notice = |diagnostic: Diagnostic| {
        let remedy = format!(
            "{}; until then the apiserver runs with the last settings that worked",
            diagnostic.remedy.as_deref().unwrap_or("put it right")
        );
        Notice::blocking(diagnostic.with_remedy(remedy))
    };
    plane.board.notice("apiserver", refusal.map(notice));
}
