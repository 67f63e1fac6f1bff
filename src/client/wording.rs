//! Says the server's refusals in short, and without the secrets that they may quote.

use super::error::{ApiError, ApiStatus};
use super::go_syntax::without_go_syntax;

/// Whether the server's text may be passed on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerText {
    Shown,
    /// The request carried a secret, so only text that cannot quote a value is passed on.
    Withheld,
}

/// The error of a request that carried a secret.
pub fn explain(error: &ApiError) -> String {
    match error.status() {
        Some(status) => message_of(status, ServerText::Withheld),
        None => error.to_string(),
    }
}

pub fn message_of(status: &ApiStatus, text: ServerText) -> String {
    if let Some(message) = dead_webhook(status) {
        return message;
    }
    if status.code == 404 && status.details.name.is_empty() {
        return "the cluster does not serve this apiVersion".into();
    }
    // With these codes the server names only the object and the user. A webhook writes what it likes.
    let may_quote_values =
        status.is_denial() || !matches!(status.code, 401 | 403 | 404 | 409 | 429);
    if text == ServerText::Withheld && may_quote_values {
        return withheld(status);
    }
    shorten(&without_go_syntax(without_preamble(&status.message)))
}

pub fn dead_webhook(status: &ApiStatus) -> Option<String> {
    let (_, rest) = status.message.split_once("failed calling webhook \"")?;
    let (name, rest) = rest.split_once('"')?;
    let cause = rest
        .rsplit_once("\": ")
        .map_or(rest.trim_start_matches(": "), |(_, cause)| cause);
    Some(shorten(&format!(
        "webhook {name} cannot be called: {cause}"
    )))
}

fn withheld(status: &ApiStatus) -> String {
    let causes = status
        .details
        .causes
        .iter()
        .filter(|cause| !cause.field.is_empty());
    let mut fields: Vec<_> = causes
        .map(|cause| format!("{} ({})", cause.field, cause.reason))
        .collect();
    // This message names a path, and no value.
    if let Some(rest) = status
        .message
        .strip_suffix(": field not declared in schema")
        && let Some(path) = rest.rsplit(": ").next()
    {
        fields.push(format!("{path} (unknown field)"));
    }
    let about = if fields.is_empty() {
        format!("with HTTP {}", status.code)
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

pub fn shorten(message: &str) -> String {
    const MOST: usize = 400;
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() > MOST {
        line.chars().take(MOST).chain(['…']).collect()
    } else {
        line
    }
}
