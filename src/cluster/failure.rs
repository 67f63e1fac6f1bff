//! Tells an invalid manifest from a passing obstacle and from an outage.

use std::time::Duration;

use crate::client::{ApiError, ApiStatus, ServerText, message_of};
use crate::diagnostic::Refusal;
use crate::plan::{Action, Failure, FailureKind, Work};

/// The server sends these errors of the manifest as HTTP 500.
const INVALID_AS_500: [&str; 7] = [
    "failed to create typed patch object",
    "failed to create manager for existing fields",
    "failed to convert new object",
    "error decoding patch",
    "request is too large",
    "larger than max",
    "cannot be handled as",
];

/// Whether the server's answer to this action may be passed on.
pub fn server_text_of(action: &Action) -> ServerText {
    let is_sensitive = match &action.work {
        Work::Write(write) => write.object.sensitive,
        Work::Delete { .. } => action.id.kind().is_secret(),
    };
    if is_sensitive {
        ServerText::Withheld
    } else {
        ServerText::Shown
    }
}

pub fn classify(error: &ApiError, text: ServerText) -> Failure {
    let Some(status) = error.status() else {
        return Failure::new(FailureKind::Outage, error.to_string());
    };
    // An obstacle, because a grant clears it with no change to the manifest.
    if let Some(refusal) = Refusal::find_in(&status.message).filter(|_| text == ServerText::Shown) {
        return Failure {
            remedy: refusal.remedy,
            ..Failure::new(FailureKind::Obstacle, refusal.cause)
        };
    }
    let failure = Failure::new(kind_of(error, status), message_of(status, text));
    if failure.kind == FailureKind::Invalid {
        failure.with_remedy("correct the manifest")
    } else if status.code == 404 && status.message.starts_with("namespaces") {
        failure.with_remedy("declare that Namespace in a stack")
    } else {
        failure
    }
}

fn kind_of(error: &ApiError, status: &ApiStatus) -> FailureKind {
    let said = &status.message;
    if status.is_denial() {
        // A webhook that limits its own rate holds up this object, and not the others.
        return if status.code == 429 {
            FailureKind::Obstacle
        } else {
            FailureKind::Invalid
        };
    }
    let is_outage = error.suggests_outage() || said.contains("etcdserver:");
    match status.code {
        429 => FailureKind::Throttled(status.retry_after.unwrap_or(Duration::from_secs(1))),
        400 | 413 | 415 | 422 => FailureKind::Invalid,
        500 if INVALID_AS_500.iter().any(|sign| said.contains(sign)) => FailureKind::Invalid,
        409 => FailureKind::Raced,
        _ if is_outage => FailureKind::Outage,
        _ => FailureKind::Obstacle,
    }
}

pub fn immutable_field(status: &ApiStatus) -> &str {
    let mut fields = status
        .details
        .causes
        .iter()
        .map(|cause| cause.field.as_str());
    fields.rfind(|field| !field.is_empty()).unwrap_or("a field")
}

pub fn speaks_of_immutability(status: &ApiStatus) -> bool {
    /// How the server's own validation, and rules in CRDs, say that a field cannot take a change.
    const SIGNS: [&str; 9] = [
        "immutable",
        "cannot change",
        "cannot be changed",
        "may not change",
        "may not be changed",
        "updates to",
        "can not be less than",
        "can only be modified",
        "oldSelf",
    ];
    // "Updates to this namespace are frozen" is a policy's decision, and no property of a field.
    let signs = if status.is_denial() {
        &["immutable"][..]
    } else {
        &SIGNS
    };
    signs.iter().any(|sign| status.message.contains(sign))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::client::explain;

    fn answer(code: u16, retry_after: u64, message: &str) -> ApiError {
        let body = json!({"kind": "Status", "status": "Failure", "message": message, "code": code});
        ApiError::from_answer(
            code,
            Some(Duration::from_secs(retry_after)),
            body.to_string().as_bytes(),
        )
    }

    /// An answer of kube-apiserver 1.34.3 to a server-side apply. `hunter2` stands for a secret value.
    fn recorded(name: &str) -> ApiError {
        let answers: serde_json::Value =
            serde_json::from_str(include_str!("../../tests/fixtures/refused-applies.json"))
                .unwrap();
        let code = answers[name]["code"].as_u64().unwrap();
        let body = answers[name]["body"].as_str().unwrap();
        ApiError::from_answer(code.try_into().unwrap(), None, body.as_bytes())
    }

    #[test]
    fn recorded_answers_are_classified_and_worded() {
        use FailureKind::{Invalid, Obstacle, Outage, Raced};
        let correct = Some("correct the manifest");
        for (name, kind, start, remedy) in [
            (
                "unknown-field",
                Invalid,
                ".dta: field not declared in schema",
                correct,
            ),
            (
                "wrong-type",
                Invalid,
                ".stringData.pin: expected string",
                correct,
            ),
            (
                "invalid-value",
                Invalid,
                "metadata.labels: Invalid value",
                correct,
            ),
            ("immutable", Invalid, "type: Invalid value", correct),
            ("too-large", Invalid, "Request entity too large", correct),
            (
                "denied",
                Invalid,
                "secrets \"c\" is forbidden: ValidatingAdmissionPolicy",
                correct,
            ),
            (
                "no-namespace",
                Obstacle,
                "namespaces \"shop\" not found",
                Some("declare that Namespace in a stack"),
            ),
            (
                "unserved",
                Obstacle,
                "the cluster does not serve this apiVersion",
                None,
            ),
            (
                "forbidden",
                Obstacle,
                "secrets \"a\" is forbidden: User \"nobody\"",
                None,
            ),
            (
                "dead-webhook",
                Obstacle,
                "webhook check.example.test cannot be called: service \"check\" not found",
                None,
            ),
            ("conflict", Raced, "Operation cannot be fulfilled", None),
            ("unauthorized", Outage, "Unauthorized", None),
        ] {
            let failure = classify(&recorded(name), ServerText::Shown);
            assert_eq!(failure.kind, kind, "{name}");
            assert!(
                failure.message.starts_with(start),
                "{name}: {}",
                failure.message
            );
            assert_eq!(failure.remedy.as_deref(), remedy, "{name}");
        }
    }

    #[test]
    fn text_that_can_quote_a_secret_is_withheld_and_the_field_is_still_named() {
        for name in ["wrong-type", "invalid-value", "denied"] {
            assert!(recorded(name).to_string().contains("hunter2"), "{name}");
        }
        for (name, about) in [
            ("wrong-type", "with HTTP 500"),
            ("invalid-value", "metadata.labels (FieldValueInvalid)"),
            ("denied", "with HTTP 403"),
            ("unknown-field", ".dta (unknown field)"),
        ] {
            let expected = format!(
                "the server refused {about}; its words are withheld, since they may quote a secret"
            );
            assert_eq!(explain(&recorded(name)), expected);
        }
        for name in ["forbidden", "conflict", "no-namespace"] {
            assert_eq!(explain(&recorded(name)), recorded(name).to_string());
        }
    }

    #[test]
    fn only_a_field_that_cannot_change_counts_as_immutable() {
        for (name, field) in [
            ("immutable", Some("type")),
            ("invalid-value", None),
            ("denied", None),
        ] {
            let error = recorded(name);
            let status = error.status().unwrap();
            assert_eq!(
                speaks_of_immutability(status).then(|| immutable_field(status)),
                field,
                "{name}"
            );
        }
    }

    #[test]
    fn only_the_server_throttles_and_never_for_long() {
        let throttled = |seconds| FailureKind::Throttled(Duration::from_secs(seconds));
        let busy = "Too many requests, please try again later.";
        let denied = r#"admission webhook "quota.example.test" denied the request: slow down"#;
        for (code, retry_after, message, kind) in [
            (429, 2, busy, throttled(2)),
            (429, 64_800, busy, throttled(60)),
            (429, 2, denied, FailureKind::Obstacle),
            (403, 2, denied, FailureKind::Invalid),
            (500, 2, "etcdserver: request timed out", FailureKind::Outage),
            (
                500,
                2,
                "etcdserver: request is too large",
                FailureKind::Invalid,
            ),
        ] {
            assert_eq!(
                classify(&answer(code, retry_after, message), ServerText::Shown).kind,
                kind,
                "{code} {message}"
            );
        }
    }
}
