//! Sends the status home, on every change and as a heartbeat: as JSON, or as metrics to a Pushgateway.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use http::Method;
use serde_json::json;
use tokio::sync::watch;

use super::metrics;
use crate::config::{Config, HttpUrl, ReportFormat};
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::status::{Board, Handle, Notice, Reply, Request, Status};
use crate::supervise::Service;
use crate::transfer::{self, Cancellation, Client, Credentials, Failure, Pace};
use crate::{disk, panics, timing};

const NOTICE: &str = "report";
/// A rollout changes the status many times a second, and only where it has come to is worth sending.
const SETTLE: Duration = Duration::from_secs(1);

pub fn service(config: watch::Receiver<Arc<Config>>, board: Board, reconciler: Handle) -> Service {
    Service::new("report", move |ready, stop| {
        let (mut config, board, reconciler) = (config.clone(), board.clone(), reconciler.clone());
        async move {
            loop {
                let current = config.borrow_and_update().clone();
                let reporter = Reporter::new(current, &board, &reconciler);
                match &reporter {
                    Some(_) => ready.signal(),
                    None => ready.turned_off(),
                }
                board.notice(NOTICE, None);
                tokio::select! {
                    () = stop.cancelled() => return Ok(()),
                    Ok(()) = config.changed() => {}
                    Some(()) = async { reporter?.run().await; Some(()) } => {}
                }
            }
        }
    })
}

/// Dropping it stops a report that is under way.
struct Reporter<'a> {
    config: Arc<Config>,
    url: HttpUrl,
    board: &'a Board,
    reconciler: &'a Handle,
    cancellation: Cancellation,
}

impl<'a> Reporter<'a> {
    fn new(config: Arc<Config>, board: &'a Board, reconciler: &'a Handle) -> Option<Self> {
        Some(Self {
            url: config.report.url.clone()?,
            config,
            board,
            reconciler,
            cancellation: Cancellation::default(),
        })
    }

    /// Never returns.
    async fn run(self) {
        let mut pace = Pace::new(&self.config, self.config.report.interval);
        let (mut summary, mut posted) = (self.reconciler.summary(), self.board.subscribe());
        let mut sent = None;
        let mut due = Instant::now();
        loop {
            tokio::time::sleep(SETTLE).await;
            summary.mark_unchanged();
            posted.mark_unchanged();
            let Reply::Status(status) = self.reconciler.ask(Request::Status).await else {
                continue;
            };
            let gist = Some(gist(&status));
            if gist != sent || due <= Instant::now() {
                let failure = self.send(&status).await.err();
                self.post(failure.as_ref());
                due = Instant::now() + pace.after(failure.as_ref());
                if failure.is_some() {
                    // No change cuts a backoff short.
                    timing::sleep_until(Some(due)).await;
                    continue;
                }
                sent = gist;
            }
            tokio::select! {
                Ok(()) = summary.changed() => {}
                Ok(()) = posted.changed() => {}
                () = timing::sleep_until(due.checked_sub(SETTLE)) => {}
            }
        }
    }

    async fn send(&self, status: &Status) -> Result<(), Failure> {
        let body = match self.config.report.format {
            ReportFormat::Json => json!(status).to_string(),
            ReportFormat::Pushgateway => metrics::encode(status),
        };
        let (config, url) = (self.config.clone(), self.url.clone());
        let cancellation = self.cancellation.clone();
        panics::blocking(move || deliver(&config, url, body.as_bytes(), cancellation)).await
    }

    fn post(&self, failure: Option<&Failure>) {
        // Services that take reports put the token in the path.
        let server = self.url.origin();
        let warning = |failure| Diagnostic::new(format!("cannot report to {server}: {failure}"));
        self.board
            .notice(NOTICE, failure.map(warning).map(Notice::warning));
    }
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

/// A checksum of what counts as a change. Times, counters and the progress of a rollout wait for the heartbeat.
fn gist(status: &Status) -> Checksum {
    let states: Vec<_> = status
        .stacks
        .iter()
        .map(|stack| (&stack.name, stack.state))
        .collect();
    let sources = status.sources.iter();
    let sources: Vec<_> = sources
        .map(|source| (&source.revision, source.error.is_some()))
        .collect();
    let verdict = (status.converged, status.healthy, status.apiserver.reachable);
    let files = (status.inputs, status.checksum, sources);
    Checksum::of(json!((verdict, files, states, status.held.len())).to_string())
}

/// Blocks.
fn deliver(
    config: &Config,
    url: HttpUrl,
    body: &[u8],
    cancellation: Cancellation,
) -> Result<(), Failure> {
    let client = Client {
        ca_file: config.report.ca_file.clone(),
        credentials: Credentials::read(config.report.token_file.as_deref())?,
        cancellation,
    };
    let (method, url, content_type) = match config.report.format {
        ReportFormat::Json => (Method::POST, url, "application/json"),
        // A PUT replaces the whole group, so the series of an earlier revision goes.
        ReportFormat::Pushgateway => (
            Method::PUT,
            group_url(config, url)?,
            "text/plain; version=0.0.4",
        ),
    };
    let request = transfer::Request {
        method,
        url: &url,
        headers: &[("content-type", content_type)],
        body,
    };
    client.send(&request)?.head.require_success()
}

/// `id` keeps apart boxes that were cloned with one host name. A URL that names an instance is taken as it is.
fn group_url(config: &Config, url: HttpUrl) -> Result<HttpUrl, Failure> {
    let names = |part| url.as_str().contains(part);
    if names("/metrics/job") && names("/instance") {
        return Ok(url);
    }
    let job = if names("/metrics/job") {
        ""
    } else {
        "metrics/job/trueup/"
    };
    let node = config.vars.get("NODE_NAME").cloned();
    let node = node.unwrap_or_else(|| config.node.node_name());
    let instance = if crate::object::is_dns_subdomain(&node) {
        format!("instance/{node}")
    } else {
        format!("instance@base64/{}", BASE64_URL_SAFE.encode(node))
    };
    let id = disk::instance_id(&config.state_dir);
    url.below(&format!("{job}{instance}/name/{}/id/{id}", config.name))
        .map_err(Failure::refused)
}
