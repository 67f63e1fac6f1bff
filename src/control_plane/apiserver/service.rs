//! The apiserver's service: starts it with the first launch that works, and follows the config.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::launch::Launch;
use super::readiness;
use crate::config::{Config, Footprint, Node};
use crate::control_plane::plane::Plane;
use crate::control_plane::{Network, credentials, etcd, logs};
use crate::diagnostic::Diagnostic;
use crate::disk::{Format, ReadError};
use crate::panics::{blocking, catch_async};
use crate::programs::{FoundProgram, Tool};
use crate::status::Notice;
use crate::supervise::{Child, Exit, Ready, ServerSpec, Serving, StartError, run_server};

const LAST_GOOD: Format = Format {
    name: "apiserver",
    version: 1,
};
/// The apiserver's words for failures that another launch would not have avoided.
const TRANSIENT_CAUSES: [&str; 5] = [
    "deadline exceeded",
    "connection refused",
    "address already in use",
    "assign requested address",
    "no space left",
];

/// The launch that a config asks for, or why it gives none.
type Configured = Result<Launch, Diagnostic>;

pub async fn run(plane: Arc<Plane>, ready: Ready, stop: CancellationToken) -> anyhow::Result<()> {
    run_server(&ready, &stop, start(&plane)).await
}

async fn start(plane: &Arc<Plane>) -> anyhow::Result<Serving<'_>> {
    let mut data_replaced = plane.watch_data_replaced();
    let mut edits = plane.watch_config();
    let config = edits.borrow_and_update().clone();
    etcd::require_data_that_fits(plane).await?;
    let program = plane.program(Tool::Apiserver).await?;
    let certificates = credentials::for_apiserver(&config);
    let renewal = plane.ensure_certificates(certificates).await?;
    let network = Network::of(&config);
    blocking(move || network.require_free_port()).await?;
    let last_good = read_last_good(plane).await?;
    let configured = configured_launch(&config).await;

    let (child, running) =
        start_first_that_works(plane, &config, &program, &configured, last_good.as_ref()).await?;
    plane.record_version(Tool::Apiserver, &program).await;
    let (layout, board) = (plane.layout.clone(), plane.board.clone());
    blocking(move || etcd::way_back::end_upgrade(&layout, &board)).await;
    if configured.as_ref() == Ok(&running) && last_good.as_ref() != Some(&running) {
        save_last_good(plane, running.clone()).await;
    }
    let checksums = running.documents.checksums.clone();
    plane.board.edit(|posted| posted.checksums = checksums);

    let outdated = async move {
        tokio::select! {
            () = until_edited(plane, edits, &config, configured, &running) => "its settings changed",
            () = renewal.due() => "its certificates are due for renewal",
            _ = data_replaced.changed() => "etcd's data was repaired",
        }
    };
    Ok(Serving::until(child, outdated))
}

/// Resolves on an edit that is worth a restart. Any other only updates the notice.
async fn until_edited(
    plane: &Plane,
    mut edits: watch::Receiver<Arc<Config>>,
    started_with: &Config,
    mut last_seen: Configured,
    running: &Launch,
) {
    let before = &started_with.control_plane;
    while edits.changed().await.is_ok() {
        let config = edits.borrow_and_update().clone();
        let now = &config.control_plane;
        if now.subject_alt_names != before.subject_alt_names
            // It would take a new authority while it runs, but keep the watches of those that it should now refuse.
            || credentials::serial(&config) != credentials::serial(started_with)
            || now.etcd != before.etcd
            || now.footprint != before.footprint
        {
            return;
        }
        let configured = configured_launch(&config).await;
        if configured == last_seen {
            continue;
        }
        match &configured {
            Ok(launch) if launch == running => post_notice(plane, None),
            Ok(_) => return,
            // What is plainly wrong is not worth an outage.
            Err(error) => post_notice(plane, Some(error.clone())),
        }
        last_seen = configured;
    }
    std::future::pending().await
}

/// Reads what the apiserver is to be started with. It reads the audit policy and the webhooks' kubeconfigs. A panic
/// over them must not stop the apiserver.
async fn configured_launch(config: &Arc<Config>) -> Configured {
    let config = config.clone();
    let read = catch_async(blocking(move || Launch::of(&config))).await;
    read.unwrap_or_else(|panicked| Err(Diagnostic::new(panicked.to_string())))
}

fn last_good_file(plane: &Plane) -> PathBuf {
    plane.layout.root().join(LAST_GOOD.name)
}

async fn read_last_good(plane: &Plane) -> anyhow::Result<Option<Launch>> {
    let file = last_good_file(plane);
    let read = blocking(move || LAST_GOOD.read_json(&file).or_else(ReadError::or_rebuild)).await;
    read.map_err(|error| match error {
        ReadError::Newer { .. } => Exit::Fatal(error.into()).into(),
        _ => error.into(),
    })
}

async fn save_last_good(plane: &Plane, launch: Launch) {
    let file = last_good_file(plane);
    if let Err(error) = blocking(move || LAST_GOOD.write_json(&file, &launch)).await {
        tracing::warn!("cannot save the apiserver's settings: {error}");
    }
}

async fn start_first_that_works(
    plane: &Arc<Plane>,
    config: &Arc<Config>,
    program: &FoundProgram,
    configured: &Configured,
    last_good: Option<&Launch>,
) -> anyhow::Result<(Child, Launch)> {
    let mut launches = Vec::new();
    if let Ok(configured) = configured {
        launches.push(configured.clone());
    }
    if let Some(last_good) = last_good {
        launches.push(last_good.clone());
        // Its admission document may name a kubeconfig that is now broken.
        launches.push(last_good.without_admission());
    }
    launches.push(Launch::plain(config));
    launches.dedup();

    let mut config_error = configured.clone().err();
    let mut first_error = None;
    for launch in launches {
        let spec = server_spec(plane, config, program, &launch).await?;
        let error = match spec.start().await {
            Ok(child) => {
                post_notice(plane, config_error);
                return Ok((child, launch));
            }
            Err(error) => error,
        };
        let Some(cause) = cause_in_launch(plane, &error) else {
            return Err(error.into());
        };
        config_error.get_or_insert_with(|| blame(config, cause));
        first_error.get_or_insert(error);
    }
    Err(match first_error {
        Some(error) => error.into(),
        None => anyhow!("it has no settings to start with"),
    })
}

/// The apiserver's words, if another launch might fare better.
fn cause_in_launch<'a>(plane: &Plane, error: &'a StartError) -> Option<&'a str> {
    let StartError::Exited { code: 1.., cause } = error else {
        return None;
    };
    let is_transient = TRANSIENT_CAUSES.iter().any(|words| cause.contains(words));
    // With a damaged value in etcd it gives up whatever its settings are.
    (!is_transient && !plane.has_undecodable()).then_some(cause)
}

async fn server_spec(
    plane: &Arc<Plane>,
    config: &Arc<Config>,
    program: &FoundProgram,
    launch: &Launch,
) -> anyhow::Result<ServerSpec> {
    let prepare = {
        let launch = launch.clone();
        let config = config.clone();
        let layout = plane.layout.clone();
        let version = plane.emulated().unwrap_or(program.version);
        move || launch.prepare(&config, &layout, version)
    };
    let mut args = blocking(prepare).await?;
    args.extend(plane.emulation_flag());
    let probe = readiness::probe(plane.layout.admin_kubeconfig()).await?;
    let mut command = Tool::Apiserver.command(&program.path, &args);
    if config.node.enabled {
        command.env("NO_PROXY", bypassing_proxy(&config.node));
    }
    let mut spec = ServerSpec {
        log_rules: logs::KUBERNETES,
        go_gc_percent: match config.control_plane.footprint {
            // Even 80 costs it a sixth of its speed.
            Footprint::Normal => None,
            small => Some(small.go_gc_percent()),
        },
        ..ServerSpec::new(Tool::Apiserver.name(), command, plane.layout.run(), probe)
    };
    if config.control_plane.etcd.servers.is_empty() {
        let plane = plane.clone();
        spec.on_line = Some(Box::new(move |line| {
            if let Some(type_name) = etcd::undecodable_type(line) {
                plane.report_undecodable(type_name);
            }
        }));
    }
    Ok(spec)
}

/// A proxy that the daemon has for its downloads cannot reach the kubelet, or a webhook's pod.
fn bypassing_proxy(node: &Node) -> String {
    let inherited = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy"));
    let address = node.internal_address();
    format!(
        "{address},{},.svc,{}",
        node.pod_cidr,
        inherited.unwrap_or_default()
    )
}

/// Names the file that the user has to fix.
fn blame(config: &Config, cause: &str) -> Diagnostic {
    let file = match &config.components.apiserver_config.audit_policy_file {
        Some(policy) if cause.contains("audit policy") => policy,
        _ => &config.file,
    };
    Diagnostic::new(format!("kube-apiserver does not start with this: {cause}")).in_file(file)
}

/// Says why the configured launch is not the one that runs, or clears that notice.
fn post_notice(plane: &Plane, config_error: Option<Diagnostic>) {
    let notice = config_error.map(|error| {
        let remedy = format!(
            "{}; until then the apiserver runs with the last settings that worked",
            error.remedy.as_deref().unwrap_or("put it right")
        );
        Notice::blocking(error.with_remedy(remedy))
    });
    plane.board.notice("apiserver", notice);
}
