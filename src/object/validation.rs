//! The checks that a document must pass to become an object.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::field_error::FieldError;
use super::id::{GroupKind, ObjectId};

const NOT_A_MANIFEST: &str = "add it, or list the file in .trueupignore if it is no manifest";

/// The identity as declared, and the API version without its group.
pub fn identify<'a>(
    value: &'a Value,
    default_namespace: &str,
) -> Result<(ObjectId, &'a str), FieldError> {
    let kind = required_text(value, &["kind"], NOT_A_MANIFEST)?;
    if !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(FieldError::new(
            &["kind"],
            "kind must be one word, such as ConfigMap",
            "correct it",
        ));
    }
    let api_version = required_text(value, &["apiVersion"], NOT_A_MANIFEST)?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let is_plain = |part: &str| {
        part.chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
    };
    if !is_plain(group) || !is_plain(version) || group.starts_with('.') {
        return Err(FieldError::new(
            &["apiVersion"],
            "apiVersion must be like v1 or apps/v1",
            "correct it",
        ));
    }
    check_url_segment(&["apiVersion"], version)?;
    let remedy = "give it a fixed name; generateName cannot be applied";
    let name = required_text(value, &["metadata", "name"], remedy)?;
    check_url_segment(&["metadata", "name"], name)?;
    let declared = &value["metadata"]["namespace"];
    let namespace = if declared.is_null() || declared == "" {
        default_namespace
    } else {
        required_text(value, &["metadata", "namespace"], "")?
    };
    check_url_segment(&["metadata", "namespace"], namespace)?;
    let id = ObjectId::new(GroupKind::new(group, kind), Some(namespace), name);
    Ok((id, version))
}

fn field<'v>(value: &'v Value, path: &[&str]) -> &'v Value {
    path.iter().fold(value, |value, key| &value[key])
}

fn required_text<'v>(
    value: &'v Value,
    path: &[&str],
    remedy: &'static str,
) -> Result<&'v str, FieldError> {
    let (message, remedy) = match field(value, path) {
        Value::String(text) if !text.is_empty() => return Ok(text),
        Value::Null | Value::String(_) => {
            (format!("the document has no {}", path.join(".")), remedy)
        }
        _ => (
            format!("{} must be a string", path.join(".")),
            "put it in quotes",
        ),
    };
    Err(FieldError::new(path, message, remedy))
}

/// The text becomes a part of the object's URL.
fn check_url_segment(path: &[&str], text: &str) -> Result<(), FieldError> {
    let cause = if matches!(text, "" | "." | "..") {
        "is not valid"
    } else if text.contains(['/', '%']) || text.contains(char::is_control) {
        "may not hold `/`, `%` or a control character"
    } else {
        return Ok(());
    };
    Err(FieldError::new(
        path,
        format!("{} {cause}", path.join(".")),
        "correct it",
    ))
}

#[derive(Clone, Copy, PartialEq)]
enum MapValues {
    Text,
    Base64,
}

/// The apiserver answers these mistakes with a 500 that quotes the value, so they are caught here.
pub fn string_map_errors(value: &Value, kind: &GroupKind) -> Vec<FieldError> {
    use MapValues::{Base64, Text};
    type StringMap = (&'static [&'static str], MapValues);
    let of_any_kind: &[StringMap] = &[
        (&["metadata", "labels"], Text),
        (&["metadata", "annotations"], Text),
    ];
    let of_this_kind: &[StringMap] = match kind.pair() {
        ("", "ConfigMap") => &[(&["data"], Text), (&["binaryData"], Base64)],
        ("", "Secret") => &[(&["stringData"], Text), (&["data"], Base64)],
        _ => &[],
    };
    let mut errors = Vec::new();
    for &(path, values) in of_any_kind.iter().chain(of_this_kind) {
        match field(value, path) {
            Value::Null => {}
            Value::Object(entries) => {
                for (key, entry) in entries {
                    if let Some((cause, remedy)) = entry_error(entry, values) {
                        let path = [path, &[key]].concat();
                        errors.push(FieldError::new(
                            &path,
                            format!("{} {cause}", path.join(".")),
                            remedy,
                        ));
                    }
                }
            }
            _ => {
                let message = format!("{} must be a map", path.join("."));
                errors.push(FieldError::new(path, message, "write `key: value` lines"));
            }
        }
    }
    errors
}

/// The cause and the remedy.
fn entry_error(entry: &Value, values: MapValues) -> Option<(&'static str, &'static str)> {
    let is_base64 = |text: &str| {
        BASE64_STANDARD
            .decode(text.replace(['\n', '\r'], ""))
            .is_ok()
    };
    match entry {
        Value::String(text) if values == MapValues::Base64 && !is_base64(text) => Some((
            "is not base64",
            "encode it, or use stringData (in a ConfigMap, data) for plain text",
        )),
        Value::String(_) | Value::Null => None,
        Value::Number(_) => Some(("is a number, and must be a string", "put it in quotes")),
        Value::Bool(_) => Some(("is a boolean, and must be a string", "put it in quotes")),
        Value::Array(_) | Value::Object(_) => Some((
            "is a list or a map, and must be a string",
            "put it in quotes or a `|` block",
        )),
    }
}
