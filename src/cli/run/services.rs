//! The daemon's services. Those of the control plane have a manager of their own, since they exist only
//! once their programs are installed, and `status` must answer before that.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::Reloader;
use crate::components::ApiserverDocuments;
use crate::config::Config;
use crate::reconcile::Reconciler;
use crate::status::{Board, Handle, ServiceState, ServiceStatus};
use crate::supervise::{Manager, Ready, Service};
use crate::{admin, control_plane, panics, token_invalidator};

const APISERVER: &str = "kube-apiserver";

#[derive(Clone)]
pub struct Services {
    pub config: watch::Receiver<Arc<Config>>,
    pub board: Board,
    pub daemon: Handle,
    pub reloader: Arc<Reloader>,
}

impl Services {
    /// Runs until `stop`, which it cancels itself if a service fails for good. The control plane stops last.
    pub async fn run(
        &self,
        reconciler: Reconciler,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let parts = [Board::default(), Board::default()];
        let own = vec![
            reconciler_service(reconciler),
            self.token_invalidator(),
            self.admin(),
        ];
        let stop_cluster = CancellationToken::new();
        let own = async {
            let _then = (stop.drop_guard_ref(), stop_cluster.drop_guard_ref());
            Manager::new(own, parts[1].clone())?.run(stop.clone()).await
        };
        let cluster = async {
            let _then = stop.drop_guard_ref();
            self.run_cluster(&parts[0], &stop_cluster).await
        };
        tokio::select! {
            (own, cluster) = async { tokio::join!(own, cluster) } => cluster.and(own),
            never = self.post_together(&parts) => match never {},
        }
    }

    /// Ends once the services are up and the first pass was tried. An attached cluster may be down.
    pub async fn started(&self) {
        let embedded = self.config.borrow().embedded();
        let up = |service: &ServiceStatus| {
            service.state == ServiceState::Ready || service.name == APISERVER && !embedded
        };
        let mut posted = self.board.subscribe();
        let _ = posted
            .wait_for(|posted| !posted.services.is_empty() && posted.services.iter().all(up))
            .await;
        let _ = self
            .daemon
            .summary()
            .wait_for(|now| now.tried && (now.reachable || !embedded))
            .await;
    }

    async fn run_cluster(&self, part: &Board, stop: &CancellationToken) -> anyhow::Result<()> {
        let post = |state| {
            let apiserver = ServiceStatus {
                name: APISERVER.into(),
                state,
                ..Default::default()
            };
            part.edit(|posted| posted.services = vec![apiserver]);
        };
        post(ServiceState::Waiting);
        if !self.config.borrow().embedded() {
            let mut summary = self.daemon.summary();
            let follow = async {
                while summary.changed().await.is_ok() {
                    post(if summary.borrow().reachable {
                        ServiceState::Ready
                    } else {
                        ServiceState::Waiting
                    });
                }
            };
            stop.run_until_cancelled(async { tokio::join!(follow, self.post_checksums()) })
                .await;
            return Ok(());
        }
        let services = control_plane::services(self.config.clone(), self.board.clone());
        Manager::new(services, part.clone())?
            .run(stop.clone())
            .await
    }

    /// Those of the published ConfigMaps. An embedded apiserver posts the ones that it really runs with.
    async fn post_checksums(&self) {
        let mut config = self.config.clone();
        config.mark_changed();
        while config.changed().await.is_ok() {
            let present = config.borrow_and_update().clone();
            let read = panics::blocking(move || ApiserverDocuments::of(&present));
            // The loop reads the same files, and reports what is wrong with them.
            if let Ok(Ok(documents)) = panics::catch_async(read).await {
                self.board
                    .edit(|posted| posted.checksums = documents.checksums);
            }
        }
    }

    async fn post_together(&self, parts: &[Board; 2]) -> Infallible {
        let [mut first, mut second] = parts.each_ref().map(Board::subscribe);
        loop {
            let all =
                [&mut first, &mut second].map(|part| part.borrow_and_update().services.clone());
            self.board.edit(|posted| posted.services = all.concat());
            tokio::select! {
                _ = first.changed() => {}
                _ = second.changed() => {}
            }
        }
    }

    fn admin(&self) -> Service {
        let Self {
            config,
            board,
            daemon,
            reloader,
        } = self.clone();
        let reload: admin::Reload = Arc::new(move || {
            let reloader = reloader.clone();
            Box::pin(async move { _ = reloader.reload().await })
        });
        Service::new("admin", move |ready, stop| {
            admin::run(
                config.clone(),
                daemon.clone(),
                board.clone(),
                reload.clone(),
                move || ready.signal(),
                stop,
            )
        })
    }

    /// It follows the config by itself; the status shows it only while it is enabled.
    fn token_invalidator(&self) -> Service {
        let config = self.config.clone();
        Service::new("token-invalidator", move |ready, stop| {
            let config = config.clone();
            async move {
                tokio::select! {
                    ended = token_invalidator::run(config.clone(), || {}, stop) => ended,
                    ended = show_while_enabled(config, ready) => ended,
                }
            }
        })
    }
}

async fn show_while_enabled(
    mut config: watch::Receiver<Arc<Config>>,
    ready: Ready,
) -> anyhow::Result<()> {
    loop {
        if config
            .borrow_and_update()
            .components
            .token_invalidator
            .enabled
        {
            ready.signal()
        } else {
            ready.turned_off()
        }
        config.changed().await?;
    }
}

fn reconciler_service(reconciler: Reconciler) -> Service {
    let reconciler = Arc::new(Mutex::new(reconciler));
    Service::new("reconciler", move |ready, stop| {
        let reconciler = reconciler.clone();
        async move {
            reconciler
                .lock()
                .await
                .run(move || ready.signal(), stop)
                .await
        }
    })
}
