//! Sends the status home, on every change and as a heartbeat: as JSON, or as metrics to a Pushgateway.

use std::collections::{BTreeMap, BTreeSet};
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
use crate::disk::Format;
use crate::object::Checksum;
use crate::render::Variables;
use crate::status::{Board, Cause, Handle, Notice, Reply, Request, Status};
use crate::supervise::Service;
use crate::transfer::{self, Cancellation, Client, Credentials, Failure, Pace};
use crate::{disk, panics, timing};

const NOTICE: &str = "report";
const LABEL_NOTICE: &str = "report-labels";
/// The node's name and the config's, as the Pushgateway last got them.
const GROUP: Format = Format {
    name: "report-group",
    version: 1,
};
/// A rollout changes the status many times a second, and only where it has come to is worth sending.
const SETTLE: Duration = Duration::from_secs(1);

pub fn service(config: watch::Receiver<Arc<Config>>, board: Board, reconciler: Handle) -> Service {
    Service::new("report", move |ready, stop| {
        let (mut config, board, reconciler) = (config.clone(), board.clone(), reconciler.clone());
        async move {
            loop {
                let current = config.borrow_and_update().clone();
                post_labels(current.clone(), &board).await;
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

/// A label whose variable is not set is left out.
async fn post_labels(config: Arc<Config>, board: &Board) {
    let (labels, warning) = panics::blocking(move || {
        let variables = Variables::of(&config, []);
        let (mut labels, mut warning) = (BTreeMap::new(), None);
        for (name, value) in &config.report.labels {
            match variables.expand(value) {
                Ok(_) if variables.is_secret_in(value) => {
                    drop(labels.insert(name.clone(), crate::object::MASK.into()))
                }
                Ok(value) => drop(labels.insert(name.clone(), value)),
                Err(error) => {
                    let message = format!("`report.labels.{name}` is left out: {}", error.message);
                    let remedy = "set the variable under `vars`, or correct the label";
                    warning = Some(
                        Diagnostic::new(message)
                            .in_file(&config.file)
                            .with_remedy(remedy),
                    );
                }
            }
        }
        (labels, warning)
    })
    .await;
    board.edit(|posted| posted.labels = labels);
    board.notice(LABEL_NOTICE, warning.map(Notice::warning));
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
            let Reply::Status(mut status) = self.reconciler.ask(Request::Status).await else {
                continue;
            };
            for stack in status
                .stacks
                .iter_mut()
                .filter(|_| !self.config.report.logs)
            {
                stack.last_lines = None;
            }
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
            ReportFormat::Pushgateway => {
                metrics::encode_for_push(status, self.config.report.interval)
            }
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

/// A checksum of what counts as a change. Times, counts and free room wait for the heartbeat.
fn gist(status: &Status) -> Checksum {
    let states: Vec<_> = status
        .stacks
        .iter()
        .map(|stack| (&stack.name, stack.state, stack.last_lines.is_some()))
        .collect();
    let sources = status.sources.iter();
    let sources: Vec<_> = sources
        .map(|source| (&source.revision, &source.in_force))
        .collect();
    let verdict = (status.converged, status.healthy, status.running);
    let causes: BTreeSet<_> = status.causes().iter().map(Cause::likeness).collect();
    let files = (status.inputs, status.checksum, sources);
    Checksum::of(
        json!((
            verdict,
            files,
            states,
            causes,
            &status.versions,
            &status.backup,
            &status.upgrade
        ))
        .to_string(),
    )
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
    let send = |method, url: &HttpUrl, content_type, body| {
        let request = transfer::Request {
            method,
            url,
            headers: &[("content-type", content_type)],
            body,
        };
        client.send(&request)?.head.require_success()
    };
    if config.report.format == ReportFormat::Json {
        return send(Method::POST, &url, "application/json", body);
    }
    let node = config.vars.get("NODE_NAME").cloned();
    let names = (
        node.unwrap_or_else(|| config.node.node_name()),
        config.name.clone(),
    );
    let (group, text) = (
        group_url(config, &url, &names)?,
        "text/plain; version=0.0.4",
    );
    // A PUT replaces the whole group, so the series of an earlier revision goes.
    send(Method::PUT, &group, text, body)?;
    // The group of an earlier name would stay for ever, as a box that is silent.
    let file = config.state_dir.join(GROUP.name);
    let earlier: Option<(String, String)> = GROUP.read_json(&file).unwrap_or_default();
    if let Some(earlier) = &earlier {
        let earlier = group_url(config, &url, earlier)?;
        if earlier != group && send(Method::DELETE, &earlier, text, &[]).is_err() {
            return Ok(());
        }
    }
    if earlier.as_ref() != Some(&names) {
        // A report must go out even from a full disk.
        let _ = GROUP.write_json(&file, &names);
    }
    Ok(())
}

/// `id` keeps apart boxes that were cloned with one host name. A URL that names an instance is taken as it is.
fn group_url(
    config: &Config,
    url: &HttpUrl,
    (node, name): &(String, String),
) -> Result<HttpUrl, Failure> {
    let names = |part| url.as_str().contains(part);
    if names("/metrics/job") && names("/instance") {
        return Ok(url.clone());
    }
    let job = if names("/metrics/job") {
        ""
    } else {
        "metrics/job/trueup/"
    };
    let instance = if crate::object::is_dns_subdomain(node) {
        format!("instance/{node}")
    } else {
        format!("instance@base64/{}", BASE64_URL_SAFE.encode(node))
    };
    let id = disk::instance_id(&config.state_dir);
    url.below(&format!("{job}{instance}/name/{name}/id/{id}"))
        .map_err(Failure::refused)
}
