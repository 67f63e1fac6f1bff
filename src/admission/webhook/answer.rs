//! The reply to a review.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

#[derive(Debug, PartialEq)]
pub enum Answer {
    Allow,
    Patch(Vec<Value>),
    Warn(String),
    Deny(String),
    /// There is no such pod to connect to.
    NotFound(String),
}

impl Answer {
    pub fn into_review(self, uid: &str) -> Value {
        let denial = |code: u16, reason: &str, message: String| json!({"allowed": false, "status": {"code": code, "reason": reason, "message": message}});
        let mut response = match self {
            Self::Allow => json!({"allowed": true}),
            Self::Patch(operations) => {
                let patch = BASE64_STANDARD.encode(Value::Array(operations).to_string());
                json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
            }
            // The apiserver drops a warning that has a control character.
            Self::Warn(text) => {
                json!({"allowed": true, "warnings": [text.replace(char::is_control, " ")]})
            }
            Self::Deny(message) => denial(403, "Forbidden", message),
            Self::NotFound(message) => denial(404, "NotFound", message),
        };
        response["uid"] = uid.into();
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
