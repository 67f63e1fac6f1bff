//! One client: no hidden retries, and a deadline on every call.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{Method, Response};
use kube::client::Body;
use serde::de::DeserializeOwned;

use super::call::Call;
use super::error::ApiError;
use super::fence::Fence;
use super::kubeconfig;
use super::token_file::TokenFile;
use crate::panics;

/// A connection to one apiserver. It is cheap to clone; clones share their sockets.
#[derive(Clone)]
pub struct Connection {
    client: kube::Client,
    token_file: Option<Arc<TokenFile>>,
    fence: Option<Fence>,
}

impl Connection {
    /// Reads the kubeconfig afresh, on another thread, and sends nothing. `name` goes into the user agent.
    pub async fn open(kubeconfig: &Path, name: &str) -> Result<Self, ApiError> {
        let kubeconfig = kubeconfig.to_owned();
        let name = name.to_owned();
        panics::blocking(move || Self::open_blocking(&kubeconfig, &name)).await
    }

    /// Opens a connection on this thread. kube reads certificates and runs exec plugins with blocking calls, also in
    /// its `async` functions.
    fn open_blocking(path: &Path, name: &str) -> Result<Self, ApiError> {
        let credentials = kubeconfig::load(path, name).map_err(|why| {
            let path = path.display();
            ApiError::Unreachable(format!("cannot use the kubeconfig {path}: {why:#}"))
        })?;
        Ok(Self {
            client: credentials.client,
            token_file: credentials.token_file.map(Arc::new),
            fence: None,
        })
    }

    /// The same client, refusing to start a write while the fence is closed.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self {
            fence: Some(fence),
            ..self.clone()
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, call: Call) -> Result<T, ApiError> {
        serde_json::from_slice(self.send(call).await?.body()).map_err(ApiError::unreadable)
    }

    /// Works as [`Self::json`], and gives `None` for an object that does not exist.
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
        let mut request = call
            .into_request()
            .map_err(|error| ApiError::unreachable(&error))?;
        if let Some(file) = &self.token_file {
            let token = file.header().await;
            request.headers_mut().insert(AUTHORIZATION, token);
        }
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
