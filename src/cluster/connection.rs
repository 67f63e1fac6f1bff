//! One client, built in one place: no hidden retries, no proxy, a deadline on every call.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::{BoxError, ServiceBuilder};

use super::ApiError;
use crate::panics;

/// Longer than the server's own 34 s limit on a write, so that its explanation arrives.
const DEADLINE: Duration = Duration::from_secs(40);
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Connection {
    client: kube::Client,
    fence: Option<Fence>,
}

/// The time until which this daemon may start writes.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open_until(&self, deadline: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
    }

    pub fn is_open(&self) -> bool {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .is_some_and(|end| Instant::now() < end)
    }
}

/// One request. `path` includes the query.
pub struct Call {
    method: Method,
    path: String,
    content_type: &'static str,
    accept: &'static str,
    body: Vec<u8>,
    deadline: Duration,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        let (content_type, accept, body) = (JSON, JSON, Vec::new());
        Self {
            method: Method::GET,
            path: path.into(),
            content_type,
            accept,
            body,
            deadline: DEADLINE,
        }
    }

    pub fn post(path: impl Into<String>, body: &Value) -> Self {
        Self {
            method: Method::POST,
            body: body.to_string().into(),
            ..Self::get(path)
        }
    }

    pub fn put(path: impl Into<String>, body: &Value) -> Self {
        Self {
            method: Method::PUT,
            ..Self::post(path, body)
        }
    }

    pub fn delete(path: impl Into<String>, options: &Value) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::post(path, options)
        }
    }

    pub fn merge_patch(path: impl Into<String>, patch: &Value) -> Self {
        Self {
            method: Method::PATCH,
            content_type: "application/merge-patch+json",
            ..Self::post(path, patch)
        }
    }

    pub fn apply(path: impl Into<String>, object: &Value) -> Self {
        let (content_type, body) = (
            "application/apply-patch+yaml",
            yaml_safe(object.to_string()).into(),
        );
        Self {
            method: Method::PATCH,
            content_type,
            body,
            ..Self::get(path)
        }
    }

    /// Asks for one object's metadata alone.
    pub fn metadata_only(self) -> Self {
        Self {
            accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
            ..self
        }
    }

    pub(super) fn metadata_list(self) -> Self {
        let accept =
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        Self { accept, ..self }
    }

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }
}

impl Connection {
    /// Reads the kubeconfig afresh; sends nothing. `name` goes into the user agent.
    pub async fn open(kubeconfig: &Path, name: &str) -> Result<Self, ApiError> {
        let (kubeconfig, name) = (kubeconfig.to_owned(), name.to_owned());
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
        by_deadline(call.deadline, async {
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
        Ok(by_deadline(call.deadline, self.begin(call))
            .await?
            .into_body())
    }

    async fn begin(&self, call: Call) -> Result<Response<Body>, ApiError> {
        if call.method == Method::PATCH {
            panics::fail_point("write");
        }
        if call.method != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(ApiError::Fenced);
        }
        let request = Request::builder()
            .method(call.method)
            .uri(call.path)
            .header(ACCEPT, call.accept)
            .header(CONTENT_TYPE, call.content_type)
            .body(Body::from(call.body))
            .map_err(|error| ApiError::unreachable(&error))?;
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

/// Percent-encodes one path segment or query value.
pub fn encode(text: &str) -> String {
    text.bytes()
        .fold(String::with_capacity(text.len()), |mut encoded, byte| {
            if byte.is_ascii_alphanumeric() || b"-._~:".contains(&byte) {
                encoded.push(byte.into());
            } else {
                encoded.push_str(&format!("%{byte:02X}"));
            }
            encoded
        })
}

/// The server parses an apply as YAML, which refuses or silently changes these characters when raw.
fn yaml_safe(json: String) -> String {
    let unsafe_raw = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if (json.is_ascii() && !json.contains('\u{7f}')) || !json.contains(unsafe_raw) {
        return json;
    }
    json.chars()
        .fold(String::with_capacity(json.len()), |mut safe, c| {
            if unsafe_raw(c) {
                safe.push_str(&format!("\\u{:04x}", u32::from(c)))
            } else {
                safe.push(c)
            }
            safe
        })
}
