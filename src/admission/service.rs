//! Admission as a service: it follows the config on the main thread, and starts the worker's thread when needed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::registry::Registry;
use super::report::Reporter;
use super::setup::{Lifetime, Setup};
use super::worker;
use crate::client::ApiError;
use crate::config::{Config, DefaultSccs, Enforcement};
use crate::diagnostic::Diagnostic;
use crate::panics::{self, Panicked};
use crate::status::{Board, Role, Summary};
use crate::supervise::{Ready, Service};
use crate::timing::doubling;

/// The status shows it only while `enforcement` is not `none`.
pub fn service(
    config: watch::Receiver<Arc<Config>>,
    summary: watch::Receiver<Summary>,
    board: Board,
    lifetime: Lifetime,
) -> Service {
    Service::new("admission", move |ready, stop| {
        let first = config.borrow().clone();
        let settings = watch::Sender::new(first.components.default_sccs.clone());
        let setup = Setup {
            config: first,
            settings: settings.subscribe(),
            summary: summary.clone(),
            lifetime,
            reporter: Reporter::new(board.clone()),
        };
        announce(&setup.reporter, &settings.borrow());
        let config = config.clone();
        async move {
            tokio::select! {
                ended = run(&setup, &ready, &stop) => ended,
                never = forward(config, settings, &setup.reporter) => match never {},
            }
        }
    })
}

/// Announces an edit before the worker can see it, so that the worker's word on it comes last.
async fn forward(
    mut config: watch::Receiver<Arc<Config>>,
    settings: watch::Sender<DefaultSccs>,
    reporter: &Reporter,
) -> Infallible {
    loop {
        let edited = config.borrow_and_update().components.default_sccs.clone();
        let earlier = settings.borrow().clone();
        if edited != earlier {
            if earlier.enforcement != Enforcement::None {
                reporter.settling(&edited, Diagnostic::new("SCC enforcement is changing"));
            } else {
                announce(reporter, &edited);
            }
            settings.send_replace(edited);
        }
        if config.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

fn announce(reporter: &Reporter, settings: &DefaultSccs) {
    if settings.enforcement != Enforcement::None {
        reporter.settling(settings, Diagnostic::new("SCC enforcement is starting"));
    }
}

async fn run(setup: &Setup, ready: &Ready, stop: &CancellationToken) -> anyhow::Result<()> {
    let mut settings = setup.settings.clone();
    let is_on = |settings: &DefaultSccs| settings.enforcement != Enforcement::None;
    while !stop.is_cancelled() {
        if is_on(&settings.borrow()) {
            run_worker(setup.clone(), ready.clone(), stop.child_token()).await?;
            continue;
        }
        setup.reporter.withdraw_all();
        ready.turned_off();
        let turned_on = async { settings.wait_for(is_on).await.is_ok() };
        tokio::select! {
            () = stop.cancelled() => {}
            true = turned_on => {}
            never = remove_leftovers(setup) => match never {},
        }
    }
    Ok(())
}

/// Returns once the thread has ended. Dropping this ends it too.
async fn run_worker(setup: Setup, ready: Ready, stop: CancellationToken) -> anyhow::Result<()> {
    let _stop_on_drop = stop.clone().drop_guard();
    let (sender, outcome) = oneshot::channel();
    let work = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(stop.run_until_cancelled(worker::run(setup, ready)));
        runtime.shutdown_background();
        anyhow::Ok(())
    };
    std::thread::Builder::new()
        .name("admission".into())
        .spawn(move || sender.send(panics::catch(work)))?;
    outcome.await.unwrap_or(Err(Panicked))?
}

/// A registration can outlast its setting: the config was edited while the daemon was down, or etcd was restored.
/// Nobody would serve it, so this looks for one each time that the apiserver comes up.
async fn remove_leftovers(setup: &Setup) -> Infallible {
    let may_write = |now: &Summary| now.reachable && setup.role_by(now) == Some(Role::Leader);
    let remove = async || -> Result<(), ApiError> {
        let connection = setup.connect().await?;
        Registry::new(connection, &setup.config.name).remove().await
    };
    loop {
        setup.until(may_write).await;
        for failures in 0.. {
            match remove().await {
                // Credentials that may not see a registration have not made one.
                Err(error) if error.code() != Some(403) => {
                    tracing::debug!("cannot look for leftover SCC webhooks: {error}");
                    let (first, longest) = (Duration::from_millis(500), Duration::from_secs(30));
                    sleep(doubling(first, longest, failures)).await;
                }
                _ => break,
            }
        }
        setup.until(|now| !may_write(now)).await;
    }
}
