//! One client, built in one place: no hidden retries, no proxy, a deadline on every call.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::de::DeserializeOwned;
use tower::{BoxError, ServiceBuilder};

use super::call::Call;
use super::error::ApiError;
use super::fence::Fence;
use crate::panics;

/// Cheap to clone; clones share their sockets.
#[derive(Clone)]
pub struct Connection {
    client: kube::Client,
    fence: Option<Fence>,
}

impl Connection {
    /// Reads the kubeconfig afresh, on another thread, and sends nothing. `name` goes into the user agent.
    pub async fn open(kubeconfig: &Path, name: &str) -> Result<Self, ApiError> {
        let kubeconfig = kubeconfig.to_owned();
        let name = name.to_owned();
        panics::blocking(move || Self::open_blocking(&kubeconfig, &name)).await
    }

    /// kube reads certificates and runs exec plugins with blocking calls, also in its `async` functions.
    fn open_blocking(kubeconfig: &Path, name: &str) -> Result<Self, ApiError> {
        let unusable = |why: &dyn std::fmt::Display| {
            ApiError::Unreachable(format!(
                "cannot use the kubeconfig {}: {why}",
                kubeconfig.display()
            ))
        };
        let file = Kubeconfig::read_from(kubeconfig).map_err(|error| match error {
            KubeconfigError::ReadConfig(cause, _) => unusable(&cause),
            // The parser's text can quote a key or a token.
            _ => unusable(&"it is not a valid kubeconfig"),
        })?;
        let mut config = tokio::runtime::Handle::current()
            .block_on(kube::Config::from_custom_kubeconfig(
                file,
                &KubeConfigOptions::default(),
            ))
            .map_err(|error| unusable(&error))?;

        let agent = format!("trueup/{} ({name})", env!("CARGO_PKG_VERSION"));
        config.headers.push((
            USER_AGENT,
            HeaderValue::try_from(agent).map_err(|error| unusable(&error))?,
        ));
        Ok(Self {
            client: client(&config).map_err(|error| unusable(&error))?,
            fence: None,
        })
    }

    /// The same client, refusing to start a write while the fence is closed.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self {
            client: self.client.clone(),
            fence: Some(fence),
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, call: Call) -> Result<T, ApiError> {
        serde_json::from_slice(self.send(call).await?.body()).map_err(ApiError::unreadable)
    }

    /// As [`Self::json`], with `None` for an object that does not exist.
    pub async fn find<T: DeserializeOwned>(&self, call: Call) -> Result<Option<T>, ApiError> {
        match self.json(call).await {
            Err(error) if error.is_missing_object() => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn send(&self, call: Call) -> Result<Response<Bytes>, ApiError> {
        by_deadline(call.deadline(), async {
            let (head, body) = self.begin(call).await?.into_parts();
            let body = body
                .collect_bytes()
                .await
                .map_err(|error| ApiError::unreachable(&error))?;
            Ok(Response::from_parts(head, body))
        })
        .await
    }

    /// The body of a successful answer, still arriving.
    pub(super) async fn stream(&self, call: Call) -> Result<Body, ApiError> {
        Ok(by_deadline(call.deadline(), self.begin(call))
            .await?
            .into_body())
    }

    async fn begin(&self, call: Call) -> Result<Response<Body>, ApiError> {
        let request = call
            .into_request()
            .map_err(|error| ApiError::unreachable(&error))?;
        if request.method() == Method::PATCH {
            panics::fail_point("write");
        }
        let is_fenced = self.fence.as_ref().is_some_and(|fence| !fence.is_open());
        if is_fenced && request.method() != Method::GET {
            return Err(ApiError::Fenced);
        }
        let response = self
            .client
            .send(request)
            .await
            .map_err(|error| ApiError::unreachable(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let seconds = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(Duration::from_secs);
        let body = body.collect_bytes().await.unwrap_or_default();
        Err(ApiError::from_answer(
            head.status.as_u16(),
            retry_after,
            &body,
        ))
    }
}

/// kube's own stack adds a proxy and retries, and leaves Nagle's algorithm on, which holds up the first
/// request on each connection for 40 ms.
fn client(config: &kube::Config) -> Result<kube::Client, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let http = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, &config.default_namespace))
}

async fn by_deadline<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| {
        ApiError::Unreachable(format!(
            "no answer within {}",
            humantime::format_duration(deadline)
        ))
    };
    tokio::time::timeout(deadline, work).await.map_err(late)?
}
