//! The `kube-apiserver` service of an attached cluster. It starts nothing, and is ready while the server answers.

use std::sync::Arc;

use tokio::sync::watch;

use crate::components::ApiserverDocuments;
use crate::config::Config;
use crate::control_plane::APISERVER;
use crate::panics;
use crate::status::{Board, Summary};
use crate::supervise::{Ready, Service};

/// It goes by the loop's connection, so it sends no request of its own and the status never contradicts itself.
pub fn service(
    config: watch::Receiver<Arc<Config>>,
    board: Board,
    summary: watch::Receiver<Summary>,
) -> Service {
    Service::new(APISERVER, move |ready, stop| {
        let reachability = report_reachability(summary.clone(), ready);
        let checksums = post_checksums(config.clone(), board.clone());
        async move {
            stop.run_until_cancelled(futures::future::join(reachability, checksums))
                .await;
            // Both end early if their sender goes, as at the end of `apply`.
            stop.cancelled().await;
            Ok(())
        }
    })
}

async fn report_reachability(mut summary: watch::Receiver<Summary>, ready: Ready) {
    loop {
        let reachable = summary.borrow_and_update().reachable;
        if reachable {
            ready.signal();
        } else {
            ready.waiting();
        }
        if summary
            .wait_for(|now| now.reachable != reachable)
            .await
            .is_err()
        {
            return;
        }
    }
}

/// Posts the checksums of the published ConfigMaps. An embedded apiserver posts the ones that it really runs with.
async fn post_checksums(mut config: watch::Receiver<Arc<Config>>, board: Board) {
    config.mark_changed();
    while config.changed().await.is_ok() {
        let present = config.borrow_and_update().clone();
        let read = panics::blocking(move || ApiserverDocuments::of(&present));
        // The loop reads the same files, and reports what is wrong with them.
        if let Ok(Ok(documents)) = panics::catch_async(read).await {
            board.edit(|posted| posted.checksums = documents.checksums);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::status::ServiceState;
    use crate::supervise::Manager;

    #[tokio::test(start_paused = true)]
    async fn a_dependent_waits_until_the_attached_apiserver_answers_and_outlasts_an_outage() {
        let (_sender, config) = watch::channel(Arc::new(Config::default()));
        let (board, summary) = (Board::default(), watch::Sender::new(Summary::default()));
        let dependent = Service::new("dependent", |ready, stop| async move {
            ready.signal();
            stop.cancelled().await;
            Ok(())
        });
        let services = vec![
            service(config, board.clone(), summary.subscribe()),
            dependent.after(APISERVER),
        ];
        tokio::spawn(
            Manager::new(services, board.clone())
                .unwrap()
                .run(CancellationToken::new()),
        );
        for (reachable, expected) in [
            (false, [ServiceState::Waiting, ServiceState::Waiting]),
            (true, [ServiceState::Ready, ServiceState::Ready]),
            (false, [ServiceState::Waiting, ServiceState::Ready]),
        ] {
            summary.send_modify(|now| now.reachable = reachable);
            sleep(Duration::from_secs(1)).await;
            let services = board.subscribe().borrow().services.clone();
            let states: Vec<_> = services.iter().map(|service| service.state).collect();
            assert_eq!(states, expected);
        }
    }
}
