//! Tells an invalid manifest from a passing obstacle and from an outage, and words it safely.

use std::time::Duration;

use super::{ApiError, Refusal};
use crate::plan::{Failure, FailureKind};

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

/// For a `sensitive` object, the server's text is passed on only where it cannot quote a value.
pub fn classify(error: &ApiError, sensitive: bool) -> Failure {
    let Some(refusal) = error.refusal() else {
        return Failure::new(FailureKind::Outage, error.to_string());
    };
    let said = refusal.message.as_str();
    let denied = refusal.is_denial();
    let kind = match refusal.code {
        // A webhook that limits its own rate holds up this object, and not the others.
        429 if denied => FailureKind::Obstacle,
        429 => FailureKind::Throttled(refusal.retry_after.unwrap_or(Duration::from_secs(1))),
        _ if denied => FailureKind::Invalid,
        400 | 413 | 415 | 422 => FailureKind::Invalid,
        500 if INVALID_AS_500.iter().any(|sign| said.contains(sign)) => FailureKind::Invalid,
        409 => FailureKind::Raced,
        _ if error.suggests_outage() || said.contains("etcdserver:") => FailureKind::Outage,
        _ => FailureKind::Obstacle,
    };
    let message = match dead_webhook(refusal) {
        Some(message) => message,
        None if refusal.code == 404 && refusal.details.name.is_empty() => {
            "the cluster does not serve this apiVersion".into()
        }
        None if sensitive && (denied || !matches!(refusal.code, 401 | 403 | 404 | 409 | 429)) => {
            withheld(refusal)
        }
        None => shorten(without_preamble(said)),
    };
    let failure = Failure::new(kind, message);
    match refusal.code {
        _ if kind == FailureKind::Invalid => failure.with_remedy("correct the manifest"),
        404 if said.starts_with("namespaces") => {
            failure.with_remedy("declare that Namespace in a stack")
        }
        _ => failure,
    }
}

/// For a request that carried a secret.
pub fn explain(error: &ApiError) -> String {
    classify(error, true).message
}

/// A valid manifest that the live object cannot be changed into.
pub fn immutable(refusal: &Refusal, is_kept: bool, protected: bool) -> Failure {
    let field = immutable_field(refusal);
    let other_way = if is_kept {
        "first apply the removal of the annotation that keeps it from being deleted"
    } else if protected {
        "mark it trueup/recreate and trueup/prune \"true\", which loses its data"
    } else {
        "mark it trueup/recreate: \"true\""
    };
    Failure::new(
        FailureKind::Invalid,
        format!("{field} is immutable: the live object cannot take this change"),
    )
    .with_remedy(format!("undo the edit, delete the object, or {other_way}"))
}

pub fn immutable_field(refusal: &Refusal) -> &str {
    let mut fields = refusal
        .details
        .causes
        .iter()
        .map(|cause| cause.field.as_str());
    fields.rfind(|field| !field.is_empty()).unwrap_or("a field")
}

pub fn speaks_of_immutability(refusal: &Refusal) -> bool {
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
    let signs = if refusal.is_denial() {
        &["immutable"][..]
    } else {
        &SIGNS
    };
    signs.iter().any(|sign| refusal.message.contains(sign))
}

pub fn dead_webhook(refusal: &Refusal) -> Option<String> {
    let (_, rest) = refusal.message.split_once("failed calling webhook \"")?;
    let (name, rest) = rest.split_once('"')?;
    let cause = rest
        .rsplit_once("\": ")
        .map_or(rest.trim_start_matches(": "), |(_, cause)| cause);
    Some(shorten(&format!(
        "webhook {name} cannot be called: {cause}"
    )))
}

fn withheld(refusal: &Refusal) -> String {
    let causes = refusal
        .details
        .causes
        .iter()
        .filter(|cause| !cause.field.is_empty());
    let mut fields: Vec<_> = causes
        .map(|cause| format!("{} ({})", cause.field, cause.reason))
        .collect();
    // This one names a path, and no value.
    let undeclared = refusal
        .message
        .strip_suffix(": field not declared in schema");
    fields.extend(
        undeclared
            .and_then(|said| said.rsplit(": ").next())
            .map(|path| format!("{path} (unknown field)")),
    );
    let about = if fields.is_empty() {
        format!("with HTTP {}", refusal.code)
    } else {
        fields.join(", ")
    };
    shorten(&format!(
        "the server refused {about}; its words are withheld, since they may quote a secret"
    ))
}

/// Drops the part that only repeats which object this is.
fn without_preamble(said: &str) -> &str {
    let typed = said
        .strip_prefix("failed to create typed patch object")
        .and_then(|rest| rest.split_once("): "));
    typed
        .or_else(|| said.split_once("\" is invalid: "))
        .map_or(said, |(_, cause)| cause)
}

fn shorten(message: &str) -> String {
    const MOST: usize = 400;
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() > MOST {
        line.chars().take(MOST).chain(['…']).collect()
    } else {
        line
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(code: u16, retry_after: u64, message: &str) -> ApiError {
        let body = json!({"kind": "Status", "status": "Failure", "message": message, "code": code});
        ApiError::from_answer(
            code,
            Some(Duration::from_secs(retry_after)),
            body.to_string().as_bytes(),
        )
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
                classify(&answer(code, retry_after, message), false).kind,
                kind,
                "{code} {message}"
            );
        }
    }
}
