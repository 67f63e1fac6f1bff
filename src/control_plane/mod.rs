//! The embedded control plane: upstream etcd and Kubernetes servers as supervised children.

mod apiserver;
pub mod backup;
mod child;
mod clock;
mod controllers;
mod etcd;
mod flags;
mod network;
mod pki;
mod servers;
mod transcript;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;

use crate::disk::Layout;
pub use pki::{Holder, kubeconfig};
use pki::{Identity, Pki};
use servers::Servers;

use crate::config::Config;
use crate::programs::{Found, Tool};
use crate::status::{Board, Timestamp};
use crate::supervise::{Exit, Ready, Service};

/// The name of the apiserver's service.
pub const APISERVER: &str = Tool::Apiserver.name();

/// Does no I/O. The first service to start installs missing programs, makes the PKI and writes the
/// kubeconfigs; if that fails, the whole run fails. The caller holds the state lock.
pub fn services(config: watch::Receiver<Arc<Config>>, board: Board) -> Vec<Service> {
    let has_own_etcd = config.borrow().control_plane.etcd.servers.is_empty();
    let plane = Arc::new(LazyPlane {
        config,
        board,
        plane: OnceCell::new(),
    });
    let mut services = Vec::new();
    let mut apiserver = apiserver::service(&plane);
    if has_own_etcd {
        services.push(etcd::service(&plane));
        apiserver = apiserver.after(Tool::Etcd.name());
    }
    services.push(apiserver);
    services.extend(controllers::services(&plane).map(|service| service.after(APISERVER)));
    services
}

struct LazyPlane {
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    plane: OnceCell<Arc<Plane>>,
}

impl LazyPlane {
    fn service<F>(
        self: &Arc<Self>,
        tool: Tool,
        run: impl Fn(Arc<Plane>, Ready, CancellationToken) -> F + Copy + Send + 'static,
    ) -> Service
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let lazy = self.clone();
        Service::new(tool.name(), move |ready, stop| {
            let lazy = lazy.clone();
            async move {
                let Some(plane) = stop.run_until_cancelled(lazy.get()).await else {
                    return Ok(());
                };
                let plane = plane.map_err(Exit::CannotStart)?;
                run(plane, ready, stop).await
            }
        })
    }

    async fn get(&self) -> anyhow::Result<Arc<Plane>> {
        let config = self.config.clone();
        let board = self.board.clone();
        let open = || blocking(|| open(config, board));
        self.plane.get_or_try_init(open).await.cloned()
    }
}

fn open(config: watch::Receiver<Arc<Config>>, board: Board) -> anyhow::Result<Arc<Plane>> {
    let first = config.borrow().clone();
    network::require_free_port(&first.control_plane)?;
    let layout = Layout::new(&first.state_dir);
    etcd::refuse_newer(&layout)?;
    let servers = Servers::open(&layout)?;
    let pki = std::thread::scope(|scope| {
        let checked = scope.spawn(|| servers.require(&first));
        let pki = Pki::open(&layout);
        checked
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .and(pki)
    })?;
    pki.provide(Identity::Apiserver, &first.control_plane, Timestamp::now())?;
    Ok(Arc::new(Plane {
        config,
        board,
        layout,
        servers,
        pki: Mutex::new(pki),
        data_replaced: watch::Sender::new(()),
        repairs: etcd::RepairAttempts::default(),
        undecodable: watch::Sender::new(None),
    }))
}

/// Installs whichever of the servers that `config` needs are missing, as a start would.
pub fn install(config: &Config) -> anyhow::Result<Vec<(Tool, PathBuf)>> {
    Servers::open(&Layout::new(&config.state_dir))?.require(config)
}

/// What the services share.
struct Plane {
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    layout: Layout,
    servers: Servers,
    pki: Mutex<Pki>,
    /// etcd may have gone back in time, which the other servers' caches cannot follow.
    data_replaced: watch::Sender<()>,
    repairs: etcd::RepairAttempts,
    /// A type of which the apiserver has lately failed to decode a stored object.
    undecodable: watch::Sender<Option<String>>,
}

impl Plane {
    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// Resolves once `differs` holds, asking again each time that the config is sent.
    async fn config_comes_to(&self, differs: impl Fn(&Config) -> bool) {
        if self
            .config
            .clone()
            .wait_for(|config| differs(config))
            .await
            .is_err()
        {
            std::future::pending().await
        }
    }

    async fn program(self: &Arc<Self>, tool: Tool) -> anyhow::Result<Found> {
        let plane = self.clone();
        blocking(move || plane.servers.find(&plane.config(), tool)).await
    }

    /// Puts a server's files right, and says when they are next due for renewal.
    async fn credentials(self: &Arc<Self>, identity: Identity) -> anyhow::Result<Timestamp> {
        let plane = self.clone();
        blocking(move || {
            let pki = plane.pki.lock().unwrap_or_else(PoisonError::into_inner);
            pki.provide(identity, &plane.config().control_plane, Timestamp::now())
        })
        .await
    }

    /// A full disk must not take down a server that runs.
    async fn record_version(self: &Arc<Self>, tool: Tool, found: &Found) {
        let (plane, version) = (self.clone(), found.version);
        if let Err(error) = blocking(move || plane.servers.record(tool, version)).await {
            tracing::warn!("cannot record the version of {}: {error:#}", tool.name());
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
