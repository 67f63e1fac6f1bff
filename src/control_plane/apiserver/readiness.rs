//! Asks the apiserver's `/readyz`, as the admin.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::header::USER_AGENT;
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::Connect;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::time::timeout;

use crate::object::text::Reader;
use crate::panics::blocking;
use crate::supervise::Probe;

const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const AGENT: &str = concat!("trueup/", env!("CARGO_PKG_VERSION"), " (readiness probe)");

/// Builds the probe. `kubeconfig` is one of our own, so it names no further file and no plugin.
pub async fn probe(kubeconfig: PathBuf) -> anyhow::Result<Probe> {
    let unusable = format!("cannot use the kubeconfig {}", kubeconfig.display());
    let file = blocking(move || read(&kubeconfig)).await;
    let file = file.context(unusable)?;
    let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    let client = Client::builder(TokioExecutor::new()).build(config.rustls_https_connector()?);
    let mut url = config.cluster_url.into_parts();
    url.path_and_query = Some("/readyz".parse()?);
    let url = Uri::from_parts(url)?;
    Ok(Probe::new(move || {
        let asking = timeout(ANSWER_LIMIT, ask(client.clone(), url.clone()));
        async { asking.await.context("it did not answer")? }
    }))
}

/// The parser's error is dropped, since it can quote a key.
fn read(kubeconfig: &Path) -> Option<Kubeconfig> {
    let text = std::fs::read_to_string(kubeconfig).ok()?;
    let document = Reader::new("", "").values(&text).ok()?.pop()?;
    serde_json::from_value(document).ok()
}

async fn ask<C>(client: Client<C, Empty<Bytes>>, url: Uri) -> anyhow::Result<()>
where
    C: Connect + Clone + Send + Sync + 'static,
{
    let request = Request::get(url).header(USER_AGENT, AGENT);
    let response = client.request(request.body(Empty::new())?).await?;
    let status = response.status();
    let report = response.into_body().collect().await?.to_bytes();
    // The report has a line for each check, and `[-]` starts those that fail.
    let report = String::from_utf8_lossy(&report);
    let failing: Vec<_> = report.lines().filter(|it| it.starts_with("[-]")).collect();
    ensure!(
        status.is_success(),
        "/readyz answered {status} {}",
        failing.join(" ")
    );
    Ok(())
}
