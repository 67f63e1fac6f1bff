//! The one list of services.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::reload::Reloader;
use super::{attached, reconciler, token_invalidator};
use crate::admin::{self, systemd};
use crate::admission::{self, Lifetime};
use crate::config::Config;
use crate::control_plane::{self, APISERVER, ETCD};
use crate::reconcile::Reconciler;
use crate::shipping::Courier;
use crate::status::{Board, Handle, Summary};
use crate::supervise::Service;
use crate::upgrade;

/// What a service may take a clone of, in either mode.
pub struct Shared {
    /// The config in force. Under `apply` it never changes.
    pub config: watch::Receiver<Arc<Config>>,
    pub board: Board,
    pub summary: watch::Receiver<Summary>,
}

/// The command that runs, with the parts that only it has.
pub enum RunMode {
    Daemon {
        reconciler: Box<Reconciler>,
        handle: Handle,
        reloader: Arc<Reloader>,
        courier: Box<Courier>,
        /// Cancelled once the daemon has started.
        started: CancellationToken,
        programs: Box<upgrade::Start>,
        /// Cancelled to have the daemon start again, with other programs.
        restart: CancellationToken,
    },
    Once {
        pass: BoxFuture<'static, ()>,
        /// The one that the pass reads. The services' own states are not on it.
        board: Board,
    },
}

/// The status lists services in this order. Only `after`, `before` and `stops_before` order their starts and stops.
pub fn list(shared: &Shared, mode: RunMode) -> Vec<Service> {
    let Shared {
        config,
        board,
        summary,
    } = shared;
    let embedded = config.borrow().embedded();

    // The cluster, and whatever it needs in order to take writes.
    let mut services = Vec::new();
    if embedded {
        let emulated = match &mode {
            RunMode::Daemon { programs, .. } => programs.emulated(),
            RunMode::Once { .. } => None,
        };
        let servers = control_plane::services(config.clone(), board.clone(), emulated);
        services.extend(servers.into_iter().map(Service::required_for_ready));
    } else {
        // Not required: an attached apiserver that is down must not fail the boot.
        services.push(attached::service(
            config.clone(),
            board.clone(),
            summary.clone(),
        ));
    }

    let has_etcd = embedded && config.borrow().control_plane.etcd.servers.is_empty();
    let first_server = if has_etcd { ETCD } else { APISERVER };

    if config.borrow().node.enabled && matches!(mode, RunMode::Daemon { .. }) {
        services.push(crate::node::report::receiver(board.clone()).unlisted());
    }

    // With a node, that makes the backups, since only root can read volumes and freeze pods.
    if !config.borrow().node.enabled && matches!(mode, RunMode::Daemon { .. }) {
        services.push(crate::backup::service(config.clone(), None, board.clone()));
    }

    let (its_board, lifetime) = match &mode {
        RunMode::Daemon { .. } => (board.clone(), Lifetime::Daemon),
        RunMode::Once { board, .. } => (board.clone(), Lifetime::OnePass),
    };
    let admission = admission::service(config.clone(), summary.clone(), its_board, lifetime);
    services.push(admission.before(APISERVER));

    match mode {
        // These wait for nothing, so `status` names a broken manifest even while the apiserver cannot start.
        RunMode::Daemon {
            reconciler,
            handle,
            reloader,
            courier,
            started,
            programs,
            restart,
        } => services.extend([
            reconciler::service(*reconciler)
                .stops_before(APISERVER)
                .required_for_ready(),
            token_invalidator::service(config.clone())
                .stops_before(APISERVER)
                .required_for_ready(),
            admin::service(
                config.clone(),
                board.clone(),
                handle.clone(),
                reloader.on_request(),
            )
            .required_for_ready(),
            admin::report::service(config.clone(), board.clone(), handle.clone()),
            reloader
                .courier_service(*courier, handle.clone())
                .unlisted(),
            reloader.service(handle.clone(), started.clone()).unlisted(),
            upgrade::service(
                *programs,
                config.clone(),
                board.clone(),
                handle.clone(),
                restart.clone(),
            )
            .before(first_server)
            .unlisted(),
            systemd::service(handle, started, restart).unlisted(),
        ]),
        RunMode::Once { pass, .. } if embedded => {
            services.push(reconciler::one_pass(pass).after(APISERVER))
        }
        // The pass itself finds out whether an attached apiserver answers, and gives up if it does not.
        RunMode::Once { pass, .. } => services.push(reconciler::one_pass(pass)),
    }
    services
}
