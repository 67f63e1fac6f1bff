//! How a request can fail.

use std::time::Duration;

use serde::Deserialize;

use super::kubeconfig::SUPPORTED_KEYS;

/// A proxy or a webhook can ask for hours, during which nothing would be repaired.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// No answer came, or none that could be read.
    #[error("{0}")]
    Unreachable(String),
    #[error("{}", .0.message)]
    Refused(Box<ApiStatus>),
    #[error("this daemon does not hold the lease")]
    Fenced,
}

/// The `Status` object of an answer other than success. Its text may quote the request.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiStatus {
    pub code: u16,
    /// The Status's reason, which is empty when the answer was no Kubernetes Status, such as the 404 of an unserved
    /// path.
    pub reason: String,
    pub message: String,
    pub details: StatusDetails,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StatusDetails {
    pub name: String,
    pub causes: Vec<StatusCause>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StatusCause {
    pub reason: String,
    pub message: String,
    pub field: String,
}

impl ApiStatus {
    /// A webhook or an admission policy said no. They choose the HTTP code, so it says little.
    pub fn is_denial(&self) -> bool {
        self.message.contains("denied the request") || self.message.contains("denied request")
    }
}

impl ApiError {
    pub fn from_answer(code: u16, retry_after: Option<Duration>, body: &[u8]) -> Self {
        let status = serde_json::from_slice(body).unwrap_or_else(|_| {
            let message = String::from_utf8_lossy(body)
                .trim()
                .chars()
                .take(300)
                .collect();
            ApiStatus {
                message,
                ..ApiStatus::default()
            }
        });
        let retry_after = retry_after.map(|asked| asked.min(LONGEST_RETRY_AFTER));
        Self::Refused(Box::new(ApiStatus {
            code,
            retry_after,
            ..status
        }))
    }

    /// Names the innermost cause, which is the one that a person can act on.
    pub fn unreachable(error: &dyn std::error::Error) -> Self {
        let innermost = std::iter::successors(Some(error), |error| error.source()).last();
        let cause = innermost.unwrap_or(error).to_string();
        // How rustls reports a server, or a CA, whose key it cannot check.
        let may_be_its_key = ["HandshakeFailure", "UnsupportedSignatureAlgorithm"]
            .iter()
            .any(|sign| cause.contains(sign));
        Self::Unreachable(if may_be_its_key {
            format!("{cause}; check the keys of the server and its CA: {SUPPORTED_KEYS}")
        } else {
            cause
        })
    }

    /// Leaves out the parser's text, which can quote the answer.
    pub fn unreadable(_: serde_json::Error) -> Self {
        Self::Unreachable("the server's answer could not be read".into())
    }

    pub fn status(&self) -> Option<&ApiStatus> {
        match self {
            Self::Refused(status) => Some(status),
            Self::Unreachable(_) | Self::Fenced => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// The server says that this object does not exist. A bare 404 proves nothing of the kind.
    pub fn is_missing_object(&self) -> bool {
        self.status()
            .is_some_and(|status| status.code == 404 && !status.details.name.is_empty())
    }

    /// Whether asking again soon will not change this answer.
    pub fn is_forbidden_or_not_found(&self) -> bool {
        matches!(self.code(), Some(403 | 404))
    }

    /// The error may lie with the connection and not with this request.
    pub fn suggests_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_)) || matches!(self.code(), Some(401 | 502 | 504))
    }

    /// The server's cache for this kind is still filling.
    pub fn is_warming_up(&self) -> bool {
        self.status()
            .is_some_and(|status| status.code == 429 && status.message.contains("(re)initializing"))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.status()?.retry_after
    }

    /// How long to wait before the next try: `backoff`, or longer if the server asked for that.
    pub fn delay_at_least(&self, backoff: Duration) -> Duration {
        backoff.max(self.retry_after().unwrap_or_default())
    }
}
