//! Decides what is registered, and has the server follow it.

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::authority;
use super::client::Registry;
use super::hindrance::Hindrance;
use super::hooks::{Endpoint, Registration};
use super::probe::{Probed, probe};
use crate::admission::saved::SavedFile;
use crate::admission::scc::DEFAULT_SCCS;
use crate::admission::setup::Setup;
use crate::admission::view::View;
use crate::admission::webhook::Server;
use crate::client::ApiError;
use crate::config::{DefaultSccs, Enforcement};
use crate::diagnostic::Diagnostic;
use crate::status::Role;
use crate::timing::{doubling, sleep_until};

/// A user may mask a default SCC. Without it, the first registration waits this long for the others to arrive.
const SCC_PATIENCE: Duration = Duration::from_secs(5);
const HINDRANCE_RECHECK: Duration = Duration::from_secs(300);
/// The apiserver may call a webhook for a moment after its configuration is deleted.
const LINGER: Duration = Duration::from_secs(2);
/// The least time between repairs, which bounds the writes in a fight with someone who keeps changing the registration.
const REPAIR_SPACING: Duration = Duration::from_millis(200);
/// The number of failures that is reported. Fewer failures in a row are usual while an apiserver starts.
const WORTH_REPORTING: u32 = 3;

pub struct Registrar<'a> {
    setup: &'a Setup,
    view: &'a View,
    saved: &'a SavedFile,
    server: &'a mut Server,
    /// What the allocator and the survey go by. Unlike the config, it heeds hindrances.
    in_force: &'a watch::Sender<Enforcement>,
    registry: Registry,
    /// The last probe that arrived was sent here.
    reached: Option<Endpoint>,
    written: Option<Written>,
    first_scc_seen: Option<Instant>,
}

/// A server may store a registration a little differently, such as without a field that it does not know.
#[derive(PartialEq)]
struct Written {
    wanted: Registration,
    stored: Registration,
}

/// Where one round has left things.
enum Standing {
    InEffect,
    Hindered(Hindrance),
    /// The leader's port is taken on this machine.
    CannotFollow(u16),
    AwaitsElection,
    /// The SCCs are missing, and the next look is at this time, if there is one.
    AwaitsSccs(Option<Instant>),
    TurnedOff,
}

impl<'a> Registrar<'a> {
    pub fn new(
        setup: &'a Setup,
        view: &'a View,
        saved: &'a SavedFile,
        server: &'a mut Server,
        in_force: &'a watch::Sender<Enforcement>,
    ) -> Self {
        Self {
            registry: Registry::new(view.connection.clone(), &setup.config.name),
            setup,
            view,
            saved,
            server,
            in_force,
            reached: None,
            written: None,
            first_scc_seen: None,
        }
    }

    /// Returns once `enforcement` is `none` and the registration is gone, or with the error of a watch.
    pub async fn run(mut self) -> Result<(), ApiError> {
        let watched = Registry::new(self.view.connection.clone(), &self.setup.config.name);
        let changed = Notify::new();
        if self.setup.settings.borrow().enforcement == Enforcement::None {
            return self.turn_off().await;
        }
        tokio::select! {
            Err(error) = watched.follow(&changed) => return Err(error),
            () = self.keep_registered(&changed) => {}
        }
        self.turn_off().await
    }

    async fn turn_off(&mut self) -> Result<(), ApiError> {
        self.set_in_force(Enforcement::None);
        if self.setup.role() == Some(Role::Leader) {
            match self.remove_everything().await {
                // Credentials that may not see a registration have not made one.
                Err(error) if error.code() != Some(403) => return Err(error),
                _ => {}
            }
        }
        let mut settings = self.setup.settings.clone();
        if settings.borrow_and_update().enforcement == Enforcement::None {
            self.setup.reporter.withdraw_all();
            tokio::select! {
                () = sleep(LINGER) => {}
                _ = settings.changed() => {}
            }
        }
        Ok(())
    }

    /// A probe that did not arrive has left an authority, but no registration.
    async fn remove_everything(&self) -> Result<(), ApiError> {
        self.registry.remove().await?;
        authority::delete(&self.view.connection, &self.setup.config.name).await
    }

    /// Returns once `enforcement` is `none`.
    async fn keep_registered(&mut self, registration_changed: &Notify) {
        let setup = self.setup;
        let mut edits = setup.settings.clone();
        let mut sccs = self.view.sccs();
        let mut failures = 0;
        loop {
            let settings = edits.borrow_and_update().clone();
            let role = setup.role();
            sccs.mark_unchanged();
            let standing = self.round(&settings, role).await;
            if edits.has_changed().unwrap_or(false) {
                continue;
            }
            let awaits_sccs = matches!(standing, Ok(Standing::AwaitsSccs(_)));
            let next_round = match standing {
                Ok(Standing::TurnedOff) => return,
                Ok(standing) => {
                    failures = 0;
                    self.report(standing, &settings)
                }
                Err(error) => {
                    failures += 1;
                    Some(self.report_failure(&error, failures))
                }
            };
            tokio::select! {
                Ok(()) = edits.changed() => {}
                Ok(()) = sccs.changed(), if awaits_sccs => {}
                () = setup.role_differs_from(role) => {}
                () = registration_changed.notified() => sleep(REPAIR_SPACING).await,
                () = sleep_until(next_round) => {}
            }
        }
    }

    /// Returns when to look again although nothing was seen to change.
    fn report(&self, standing: Standing, settings: &DefaultSccs) -> Option<Instant> {
        let reporter = &self.setup.reporter;
        match standing {
            Standing::InEffect => reporter.settled(None),
            Standing::Hindered(hindrance) => {
                reporter.settled(Some(hindrance.diagnostic()));
                return Some(Instant::now() + HINDRANCE_RECHECK);
            }
            Standing::CannotFollow(port) => {
                let message =
                    format!("cannot serve the SCC webhooks: port {port} of 127.0.0.1 is taken");
                reporter.settled(Some(Diagnostic::new(message).with_remedy("free that port")));
                return Some(Instant::now() + SCC_PATIENCE);
            }
            Standing::AwaitsSccs(until) => {
                let why = Diagnostic::new("SCC enforcement waits for the SCCs to be installed")
                    .with_remedy("if this lasts, see the stack builtin:default-sccs");
                reporter.settling(settings, why);
                return until;
            }
            Standing::AwaitsElection | Standing::TurnedOff => {}
        }
        None
    }

    fn report_failure(&self, error: &anyhow::Error, failures: u32) -> Instant {
        // The loop reports outages.
        let is_outage = error.downcast_ref().is_some_and(ApiError::suggests_outage);
        if !is_outage && failures >= WORTH_REPORTING {
            let error = Diagnostic::new(format!("cannot register the SCC webhooks: {error:#}"))
                .with_remedy("fix that, or set `enforcement: none`");
            self.setup.reporter.registration_failed(error);
        }
        Instant::now() + doubling(Duration::from_millis(50), Duration::from_secs(30), failures)
    }

    async fn round(
        &mut self,
        settings: &DefaultSccs,
        role: Option<Role>,
    ) -> anyhow::Result<Standing> {
        if settings.enforcement == Enforcement::None {
            return Ok(Standing::TurnedOff);
        }
        let stored = self.registry.read().await?;
        // Before anything else can fail or wait, since the apiserver may be calling already.
        let endpoint = self.serve(&stored).await?;
        let hindrance =
            Hindrance::find(&self.view.connection, &self.setup.config, settings).await?;
        let standing = match (hindrance, role) {
            (Some(hindrance), _) => Standing::Hindered(hindrance),
            (None, Some(Role::Leader)) => self.lead(settings, stored, endpoint).await?,
            (None, None) => Standing::AwaitsElection,
            (None, Some(Role::Standby)) => match (stored.port(), endpoint) {
                (Some(port), Some(own)) if own.port != port => Standing::CannotFollow(port),
                _ => Standing::InEffect,
            },
        };
        match standing {
            Standing::InEffect => self.set_in_force(settings.in_effect()),
            Standing::Hindered(_) => {
                self.set_in_force(Enforcement::None);
                if role == Some(Role::Leader) {
                    self.registry.remove().await?;
                }
            }
            _ => {}
        }
        Ok(standing)
    }

    /// Serves the stored endpoint, or as much of it as can be had. `None` if there is no authority yet.
    async fn serve(&mut self, stored: &Registration) -> anyhow::Result<Option<Endpoint>> {
        let found = authority::find(&self.view.connection, &self.setup.config).await?;
        let Some(authority) = found else {
            return Ok(None);
        };
        let listening = self.server.listen(stored.port());
        let port = listening.context("cannot listen on 127.0.0.1")?;
        self.server.serve(&authority)?;
        self.saved.edit(|saved| saved.port = Some(port)).await;
        Ok(Some(Endpoint {
            port,
            authority: authority.certificate,
        }))
    }

    async fn lead(
        &mut self,
        settings: &DefaultSccs,
        stored: Registration,
        mut endpoint: Option<Endpoint>,
    ) -> anyhow::Result<Standing> {
        let config = &self.setup.config;
        if stored.validating.is_none()
            && let Some(waiting) = self.wait_for_sccs()
        {
            return Ok(waiting);
        }
        if endpoint.is_none() {
            authority::create(&self.view.connection, &config.name).await?;
            endpoint = self.serve(&stored).await?;
        }
        let endpoint = endpoint.context("the webhooks' Secret was deleted at once")?;
        let wanted = Registration::wanted(settings, &endpoint);
        let pair = Written { wanted, stored };
        let is_current = pair.wanted == pair.stored || self.written.as_ref() == Some(&pair);

        // An attached apiserver may have moved since the registration was written.
        if (!is_current || !config.embedded()) && self.reached.as_ref() != Some(&endpoint) {
            match probe(&self.view.connection, &self.registry, &endpoint).await? {
                Probed::Arrived => self.reached = Some(endpoint.clone()),
                Probed::Unreachable(said) => {
                    return Ok(Standing::Hindered(Hindrance::Unreachable(said)));
                }
            }
        }
        if !is_current {
            self.set_in_force(settings.in_effect());
            self.register(pair.wanted, &endpoint).await?;
            tracing::info!(
                "registered the SCC webhooks at 127.0.0.1:{} for `enforcement: {}`",
                endpoint.port,
                crate::status::word(settings.enforcement)
            );
        }
        Ok(Standing::InEffect)
    }

    async fn register(&mut self, wanted: Registration, endpoint: &Endpoint) -> anyhow::Result<()> {
        self.registry.write(&wanted).await?;
        let stored = self.registry.read().await?;
        // A configuration that is gone already was not altered by the server, and has to be written again.
        if stored.mutating.is_some() == wanted.mutating.is_some() && stored.validating.is_some() {
            self.written = Some(Written { wanted, stored });
        }
        probe(&self.view.connection, &self.registry, endpoint).await?;
        Ok(())
    }

    /// Waits for all the SCCs. With only some of the SCCs installed, a pod would be refused, or get the wrong one for
    /// life.
    fn wait_for_sccs(&mut self) -> Option<Standing> {
        let sccs = self.view.sccs().borrow().clone().unwrap_or_default();
        if DEFAULT_SCCS.iter().all(|name| sccs.get(name).is_some()) {
            return None;
        }
        if sccs.iter().next().is_none() {
            return Some(Standing::AwaitsSccs(None));
        }
        let until = *self.first_scc_seen.get_or_insert_with(Instant::now) + SCC_PATIENCE;
        (Instant::now() < until).then_some(Standing::AwaitsSccs(Some(until)))
    }

    fn set_in_force(&self, enforcement: Enforcement) {
        let replace = |now: &mut Enforcement| std::mem::replace(now, enforcement) != enforcement;
        self.in_force.send_if_modified(replace);
    }
}
