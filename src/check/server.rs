//! One check with a throwaway server, from its start to its removal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::desired::{DesiredSet, MOST_READINGS};
use super::foundation::Foundation;
use super::judge::{Missing, Subject, judge};
use super::report::CheckReport;
use super::throwaway::Throwaway;
use crate::config::Config;
use crate::sources::{self, ClusterUse};
use crate::status::Board;
use crate::supervise::Manager;
use crate::{control_plane, panics};

/// How long a render or the making of keys may go on after a signal, before their folder is removed.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// Checks the stacks against a throwaway apiserver. Blocks. When it returns, also after SIGINT, SIGTERM or SIGHUP, the
/// servers have ended and their folder is gone.
pub fn with_server(config: &Config, missing: Missing) -> anyhow::Result<CheckReport> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let signalled = runtime.block_on(async { on_signal() })?;
    let throwaway = Throwaway::beside(config)?;
    let report = runtime.block_on(serve_and_check(&throwaway, missing, signalled));
    runtime.shutdown_timeout(WIND_DOWN);
    report
}

/// Resolves at the first signal. Further signals do nothing, so that none cuts the removal short.
fn on_signal() -> std::io::Result<impl Future<Output = ()> + use<>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

async fn serve_and_check(
    throwaway: &Throwaway,
    missing: Missing,
    signalled: impl Future<Output = ()>,
) -> anyhow::Result<CheckReport> {
    let config = watch::Sender::new(Arc::new(throwaway.server.clone()));
    let board = Board::default();
    let services = control_plane::services(config.subscribe(), board.clone(), None);
    let manager = Manager::new(services, board)?.fail_fast();
    let stop = CancellationToken::new();
    let checking = check(Arc::new(throwaway.reader.clone()), missing, manager.ready());
    let until_done = async {
        let report = tokio::select! {
            biased;
            () = signalled => Some(Err(anyhow!("interrupted"))),
            () = stop.cancelled() => None,
            report = checking => Some(report),
        };
        stop.cancel();
        report
    };
    let (report, served) = tokio::join!(until_done, manager.run(stop.clone()));
    report.unwrap_or_else(|| {
        served.context("cannot start the throwaway apiserver")?;
        Err(anyhow!("the throwaway apiserver stopped"))
    })
}

async fn check(
    config: Arc<Config>,
    mut missing: Missing,
    server_ready: impl Future<Output = ()>,
) -> anyhow::Result<CheckReport> {
    let read = |cluster| {
        let config = config.clone();
        panics::blocking(move || DesiredSet::read(&config, cluster))
    };
    let (mut desired, ()) = tokio::join!(read(ClusterUse::Offline), server_ready);
    let mut server = Foundation::connect(&config.cluster_kubeconfig()).await?;
    server.extend(desired.objects()).await?;
    if desired.has_charts() {
        // Charts choose their objects by what the server has, and those can include more CRDs.
        for _ in 1..MOST_READINGS {
            desired = read(ClusterUse::Online).await;
            if !server.extend(desired.objects()).await? {
                break;
            }
        }
    }

    let mut report = CheckReport::of(&config, &desired);
    if desired.lacks_a_chart() {
        missing = Missing::IsAllowed;
    }
    let mut subjects = Vec::new();
    for (_, stack, object) in desired.resolved.objects {
        let stack = desired.paths[&stack].clone();
        subjects.push(Subject { object, stack });
    }
    if !report.errors.is_empty() {
        // One error spoils its stack, and the files beside it are still worth judging.
        let salvaged = panics::blocking(move || sources::objects_beside_errors(&config)).await;
        server
            .extend(salvaged.iter().map(|(_, object)| object))
            .await?;
        subjects.extend(
            salvaged
                .into_iter()
                .map(|(stack, object)| Subject { object, stack }),
        );
    }
    judge(&server, &subjects, missing, &mut report).await?;
    Ok(report)
}
