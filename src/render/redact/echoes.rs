//! The places where Go's libraries repeat their input in an error. These are masked whatever they hold: the
//! value may be cut short, in bytes, or equal to an innocent word.

use crate::object::MASK;

/// A value stands between the two texts of each pair. An empty one is the end of the line.
const AROUND_A_VALUE: [(&str, &str); 11] = [
    // Templates.
    ("range can't iterate over ", ""),
    // YAML and JSON parsers.
    ("unknown anchor '", "' referenced"),
    ("!!str `", "`"),
    ("!!int `", "`"),
    ("!!float `", "`"),
    ("invalid character '", "' "),
    // The validator of `values.schema.json`.
    ("': '", "' does not match pattern"),
    ("': '", "' is not valid "),
    ("inimum: got ", ", want"),
    ("aximum: got ", ", want"),
    ("multipleOf: got ", ", want"),
];

pub fn mask(stderr: &str) -> String {
    // UTF-16 input is echoed with a NUL after each letter.
    let mut text = stderr.replace('\0', "").replace("\\x00", "");
    for (before, after) in AROUND_A_VALUE {
        let lines: Vec<_> = text
            .lines()
            .map(|line| mask_between(line, before, after))
            .collect();
        text = lines.join("\n");
    }
    mask_documents(&text)
}

fn mask_between(line: &str, before: &str, after: &str) -> String {
    let Some((head, rest)) = line.split_once(before) else {
        return line.to_owned();
    };
    match rest.rsplit_once(after) {
        Some((_, tail)) => [head, before, MASK, after, tail].concat(),
        None => line.to_owned(),
    }
}

/// Maps, JSON, lists of bytes, and quoted text of several lines.
fn mask_documents(text: &str) -> String {
    let mut shown = String::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let (length, is_document) = match first {
            '"' | '`' => {
                let length = quoted_length(rest, first);
                (
                    length,
                    rest[..length].contains('\n') || rest[..length].contains("\\n"),
                )
            }
            _ if starts_dump(rest) => (bracketed_length(rest), true),
            _ => (first.len_utf8(), false),
        };
        shown.push_str(if is_document { MASK } else { &rest[..length] });
        rest = &rest[length..];
    }
    shown
}

fn starts_dump(text: &str) -> bool {
    if let Some(inside) = text.strip_prefix("map[") {
        let is_type_or_empty = ["string]", "interface {}]", "]"]
            .iter()
            .any(|start| inside.starts_with(start));
        return !is_type_or_empty;
    }
    if let Some(inside) = text.strip_prefix('[') {
        let after_number = inside.trim_start_matches(|c: char| c.is_ascii_digit());
        return after_number.len() < inside.len() && after_number.starts_with(' ');
    }
    text.starts_with("{\"") || text.starts_with("{0x")
}

/// The length of a quoted text, up to the closing quote; 1 if there is none.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut escaped = false;
    for (at, character) in text.char_indices().skip(1) {
        if character == quote && !escaped {
            return at + 1;
        }
        escaped = quote == '"' && character == '\\' && !escaped;
    }
    1
}

/// The length of a bracketed text, up to the bracket that closes the first one; all of the text if none does.
fn bracketed_length(text: &str) -> usize {
    let mut depth = 0;
    for (at, character) in text.char_indices() {
        match character {
            '[' | '{' => depth += 1,
            ']' | '}' if depth <= 1 => return at + 1,
            ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}
