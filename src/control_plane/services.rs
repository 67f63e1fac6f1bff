//! The control plane's services, and what must succeed before any of them starts.

use std::sync::Arc;

use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;

use super::controllers::{self, Controller};
use super::network::Network;
use super::plane::Plane;
use super::{apiserver, credentials, etcd};
use crate::config::Config;
use crate::disk::{Layout, ReadError};
use crate::panics::{self, blocking};
use crate::pki::Pki;
use crate::programs::{ServerPrograms, Tool, Version};
use crate::status::{Board, Timestamp};
use crate::supervise::{Exit, Ready, Service};

/// The name of the apiserver's service.
pub const APISERVER: &str = Tool::Apiserver.name();
pub const ETCD: &str = Tool::Etcd.name();

/// Does no I/O. The first service to start installs missing programs, makes the PKI and writes the
/// kubeconfigs. If that fails at a first start, the whole run fails. The caller holds the state lock.
///
/// With `emulated`, the Kubernetes servers behave as that earlier version.
pub fn services(
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    emulated: Option<Version>,
) -> Vec<Service> {
    let embeds_etcd = config.borrow().control_plane.etcd.servers.is_empty();
    let plane = Arc::new(LazyPlane {
        config,
        board,
        emulated,
        prepared: OnceCell::new(),
    });
    let mut services = Vec::new();
    let mut apiserver = plane.service(APISERVER, apiserver::run);
    if embeds_etcd {
        let repairs = Arc::new(etcd::RepairAttempts::default());
        let run = move |plane, ready, stop| etcd::run(plane, repairs.clone(), ready, stop);
        services.push(plane.service(ETCD, run));
        apiserver = apiserver.after(ETCD);
    }
    services.push(apiserver);
    for controller in [Controller::Manager, Controller::Scheduler] {
        let run = move |plane, ready, stop| controllers::run(plane, controller, ready, stop);
        let service = plane.service(controller.tool().name(), run);
        services.push(service.after(APISERVER));
    }
    services
}

/// A [`Plane`] that is prepared when it is first needed.
struct LazyPlane {
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    emulated: Option<Version>,
    prepared: OnceCell<Arc<Plane>>,
}

impl LazyPlane {
    fn service<F>(
        self: &Arc<Self>,
        name: &'static str,
        run: impl Fn(Arc<Plane>, Ready, CancellationToken) -> F + Clone + Send + 'static,
    ) -> Service
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let lazy = self.clone();
        let attempt = move |ready, stop: CancellationToken| {
            let lazy = lazy.clone();
            let run = run.clone();
            async move {
                let Some(prepared) = stop.run_until_cancelled(lazy.get()).await else {
                    return Ok(());
                };
                run(prepared?, ready, stop).await
            }
        };
        Service::new(name, attempt).required_for_ready()
    }

    async fn get(&self) -> anyhow::Result<Arc<Plane>> {
        let config = self.config.clone();
        let board = self.board.clone();
        let emulated = self.emulated;
        let prepare = || blocking(move || prepare(config, board, emulated).map(Arc::new));
        self.prepared.get_or_try_init(prepare).await.cloned()
    }
}

/// Installs and prepares what the servers need. Blocks for as long as an install takes.
fn prepare(
    edits: watch::Receiver<Arc<Config>>,
    board: Board,
    emulated: Option<Version>,
) -> anyhow::Result<Plane> {
    let config = edits.borrow().clone();
    let layout = Layout::new(&config.state_dir);
    etcd::way_back::finish_going_back(&layout)?;
    etcd::refuse_newer(&layout).map_err(|error| Exit::CannotStart(error.into()))?;
    let opened = if layout.has_etcd_data() || layout.pki("ca.crt").exists() {
        reopen(&layout).map_err(|error| match error.downcast_ref() {
            Some(ReadError::Newer { .. }) => Exit::CannotStart(error).into(),
            _ => error,
        })
    } else {
        open_first(&config, &layout).map_err(|error| Exit::CannotStart(error).into())
    };
    let (programs, mut pki) = opened?;
    // Now, so that the loop finds its kubeconfig while etcd starts. The apiserver's service tries again.
    let raised = pki.raise_serial(credentials::serial(&config));
    let issued =
        raised.and_then(|_| pki.ensure(&credentials::for_apiserver(&config), Timestamp::now()));
    if let Err(error) = issued {
        tracing::debug!("cannot issue the certificates yet: {error:#}");
    }
    Ok(Plane::new(
        edits,
        board,
        layout,
        programs.emulating(emulated),
        pki,
    ))
}

/// Leaves ports and programs to each server's service, so that a missing scheduler keeps no other from running.
fn reopen(layout: &Layout) -> anyhow::Result<(ServerPrograms, Pki)> {
    Ok((ServerPrograms::open(layout)?, Pki::open(layout)?))
}

/// Prepares a first start. Somebody is there at a first start, and is told of every obstacle before anything runs.
fn open_first(config: &Config, layout: &Layout) -> anyhow::Result<(ServerPrograms, Pki)> {
    Network::of(config).require_free_port()?;
    let programs = ServerPrograms::open(layout)?;
    // Side by side, since making an RSA key and asking for versions are both slow.
    let (required, pki) = std::thread::scope(|scope| {
        let required = scope.spawn(|| programs.require(config));
        let pki = Pki::open(layout);
        (required.join().unwrap_or_else(|_| panics::pass_on()), pki)
    });
    required?;
    Ok((programs, pki?))
}
