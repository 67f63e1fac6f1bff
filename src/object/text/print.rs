//! YAML that reads back the same under YAML 1.1, kubectl's dialect included, and under 1.2.

use std::fmt::Write;

use serde_json::{Number, Value};

use super::scalar::resolve;

/// The longest key that is printed plainly. YAML limits a key that stands on the line of its `:` to 1,024 characters.
const MAX_SIMPLE_KEY: usize = 1000;

/// One document, ending in a newline, with no `---`.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    node(&mut out, value, 0);
    out
}

/// The cursor stands where the node begins; `indent` is for its further lines.
fn node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (index, (key, value)) in entries.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                entry(out, key, value, indent);
            }
            return;
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                node(out, item, indent + 2);
            }
            return;
        }
        Value::String(text) if indent > 0 && fits_a_block(text) => return block(out, text, indent),
        Value::String(text) => string(out, text),
        Value::Number(value) => number(out, value),
        other => out.push_str(&other.to_string()),
    }
    out.push('\n');
}

fn entry(out: &mut String, key: &str, value: &Value, indent: usize) {
    let start = out.len();
    string(out, key);
    if out.len() - start > MAX_SIMPLE_KEY {
        out.insert_str(start, "? ");
        out.push('\n');
        pad(out, indent);
    }
    out.push(':');
    let below = match value {
        Value::Object(entries) if !entries.is_empty() => Some(indent + 2),
        Value::Array(items) if !items.is_empty() => Some(indent),
        _ => None,
    };
    out.push(if below.is_some() { '\n' } else { ' ' });
    pad(out, below.unwrap_or(0));
    node(out, value, below.unwrap_or(indent + 2));
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

/// Prints a number. YAML 1.1 wants a dot and a signed exponent.
fn number(out: &mut String, number: &Number) {
    let text = number.to_string();
    let Some((digits, exponent)) = text.split_once('e') else {
        return out.push_str(&text);
    };
    let dot = if digits.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['+', '-']) {
        ""
    } else {
        "+"
    };
    out.extend([digits, dot, "e", sign, exponent]);
}

fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text
            .strip_suffix('\n')
            .unwrap_or(text)
            .ends_with(char::is_whitespace)
        && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

fn block(out: &mut String, text: &str, indent: usize) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.extend([line, "\n"]);
    }
}

fn can_be_plain(text: &str) -> bool {
    let like_a_number_or_date = || {
        text.starts_with(|c: char| c.is_ascii_digit() || c == '-')
            && text
                .chars()
                .all(|c| c.is_ascii_hexdigit() || "xXoOtTZ_+-.: ".contains(c))
    };
    (text.starts_with(|c: char| c.is_alphanumeric() || c == '/')
        || text
            .strip_prefix("--")
            .is_some_and(|flag| flag.starts_with(char::is_alphabetic)))
        && !text.ends_with(|c: char| c == ':' || c.is_whitespace())
        && !text.contains(needs_escape)
        && !text.contains(": ")
        && !text.contains(" #")
        && !like_a_number_or_date()
        && resolve(text).is_none()
}

fn string(out: &mut String, text: &str) {
    if can_be_plain(text) {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if needs_escape(c) => _ = write!(out, "\\u{:04X}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
}
