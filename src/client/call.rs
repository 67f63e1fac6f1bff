//! One request to the apiserver, before it is sent.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// The time for a request. It is longer than the server's own 34 s limit on a write, so that its explanation arrives.
const DEADLINE: Duration = Duration::from_secs(40);
const JSON: &str = "application/json";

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
        Self {
            method: Method::GET,
            path: path.into(),
            content_type: JSON,
            accept: JSON,
            body: Vec::new(),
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
        Self {
            method: Method::PATCH,
            content_type: "application/apply-patch+yaml",
            body: yaml_safe(object.to_string()).into(),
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

    pub(super) fn deadline(&self) -> Duration {
        self.deadline
    }

    pub(super) fn into_request(self) -> http::Result<Request<Body>> {
        Request::builder()
            .method(self.method)
            .uri(self.path)
            .header(ACCEPT, self.accept)
            .header(CONTENT_TYPE, self.content_type)
            .body(Body::from(self.body))
    }
}

/// Percent-encodes one path segment or query value.
pub fn encode(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~')
        .remove(b':');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The server parses an apply as YAML, which refuses or silently changes these characters when raw.
fn yaml_safe(json: String) -> String {
    let needs_escape = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    // The first two checks are much faster than the third, and settle nearly every manifest.
    if (json.is_ascii() && !json.contains('\u{7f}')) || !json.contains(needs_escape) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if needs_escape(c) {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_path_segment_or_query_value() {
        for (text, encoded) in [
            ("system:node-a_1.b~", "system:node-a_1.b~"),
            ("../a b", "..%2Fa%20b"),
            ("a?b=c&d#e%+", "a%3Fb%3Dc%26d%23e%25%2B"),
            ("é", "%C3%A9"),
        ] {
            assert_eq!(encode(text), encoded);
        }
    }

    #[test]
    fn only_what_yaml_would_change_is_escaped() {
        assert_eq!(yaml_safe("é\u{85}\u{2028}".into()), r"é\u0085\u2028");
        assert_eq!(yaml_safe("a\u{7f}".into()), r"a\u007f");
    }
}
