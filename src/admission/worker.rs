//! The admission thread: one server, and one session with the apiserver after another.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::registry::Registrar;
use super::saved::SavedFile;
use super::setup::Setup;
use super::view::View;
use super::webhook::{Reviewer, Server};
use super::{ranges, survey};
use crate::client::ApiError;
use crate::config::Enforcement;
use crate::diagnostic::Diagnostic;
use crate::supervise::Ready;
use crate::timing::doubling;

const RECONNECT_FIRST: Duration = Duration::from_millis(50);
/// Reviews wait for the next session, so this stays well below their patience.
const RECONNECT_LONGEST: Duration = Duration::from_secs(3);
/// A session that lasted this long has worked, so the backoff starts afresh.
const RECOVERED: Duration = Duration::from_secs(30);
/// Fewer failures in a row are usual while an apiserver starts or stops.
const WORTH_REPORTING: u32 = 5;

struct Worker {
    setup: Setup,
    saved: SavedFile,
    server: Server,
    /// `None` between sessions.
    view: watch::Sender<Option<Arc<View>>>,
}

/// Returns once `enforcement` is `none` and the registration is gone.
pub async fn run(setup: Setup, ready: Ready) {
    let view = watch::Sender::new(None);
    let reviewer = Reviewer::new(setup.settings.clone(), view.subscribe());
    let mut server = Server::new(reviewer, setup.config.leader_election.enabled);
    let saved = SavedFile::open(&setup.config.state_dir);
    if setup.config.embedded() {
        // The apiserver has to start even if this fails. The registrar tries again, and reports it.
        let _ = server.listen(saved.get().await.port);
    }
    ready.signal();
    let worker = Worker {
        setup,
        saved,
        server,
        view,
    };
    worker.stay_connected().await;
}

impl Worker {
    async fn stay_connected(mut self) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(error) = self.session().await else {
                return;
            };
            self.view.send_replace(None);
            if began.elapsed() > RECOVERED {
                failures = 0;
            }
            let was_reachable = self.setup.summary.borrow().reachable;
            // The loop reports outages.
            if was_reachable && !error.suggests_outage() && failures >= WORTH_REPORTING {
                let error =
                    Diagnostic::new(format!("SCC admission cannot read the cluster: {error}"))
                        .with_remedy("use an admin's kubeconfig, or set `enforcement: none`");
                self.setup.reporter.connection_error(Some(error));
            }
            let backoff = doubling(RECONNECT_FIRST, RECONNECT_LONGEST, failures);
            failures = tokio::select! {
                () = sleep(backoff) => failures.saturating_add(1),
                () = self.setup.until(|now| now.reachable), if !was_reachable => 0,
            };
        }
    }

    async fn session(&mut self) -> Result<(), ApiError> {
        let Self {
            setup,
            saved,
            server,
            ..
        } = self;
        let connection = setup.connect().await?;
        let in_force = watch::Sender::new(Enforcement::None);
        let view = Arc::new(View::new(connection));
        let registrar = Registrar::new(setup, &view, saved, server, &in_force);
        if setup.settings.borrow().enforcement == Enforcement::None {
            // Turning it off has to work even where the watches are what fails.
            return registrar.run().await;
        }
        self.view.send_replace(Some(view.clone()));
        tokio::select! {
            ended = registrar.run() => ended,
            error = view.follow(&setup.reporter) => Err(error),
            never = ranges::allocate(setup, &view, saved, in_force.subscribe()) => match never {},
            never = survey::run(setup, &view, in_force.subscribe()) => match never {},
        }
    }
}
