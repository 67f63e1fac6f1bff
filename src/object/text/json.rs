//! JSON documents, one after another.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::document::{Document, Position, TextError};
use super::limits::{Budget, MAP, MAX_OBJECTS, NODE, check_depth};
use super::scalar::whole_if_possible;

/// Checks the syntax and finds the documents, building nothing.
pub fn split(text: &str) -> Result<Vec<(Position, &str)>, TextError> {
    let documents = Deserializer::from_str(text)
        .into_iter::<&RawValue>()
        .collect::<Result<Vec<_>, _>>();
    Ok(place(
        text,
        Position::START,
        documents.map_err(|error| syntax_error(&error, Position::START))?,
    ))
}

pub fn document(at: Position, text: &str) -> Result<Document<'_>, TextError> {
    let invalid = |error| syntax_error(&error, at);
    let mut root = Value::Null;
    let mut list = text.starts_with('[').then_some(text);
    if text.starts_with('{') {
        let mut entries: BTreeMap<String, &RawValue> =
            serde_json::from_str(text).map_err(invalid)?;
        list = entries
            .get("items")
            .map(|items| items.get())
            .filter(|items| items.starts_with('['));
        entries.retain(|key, _| list.is_none() || key != "items");
        let mut budget = Budget::default();
        let built = entries.into_iter().map(|(key, raw)| {
            measure(raw.get(), 1, at, &mut budget)?;
            let located = |error| syntax_error(&error, place(text, at, [raw])[0].0);
            Ok((key, parse(raw.get()).map_err(located)?))
        });
        root = Value::Object(built.collect::<Result<_, _>>()?);
    } else if list.is_none() {
        root = parse(text).map_err(invalid)?;
    }
    let mut items = None;
    if let Some(list) = list {
        let counted: Vec<IgnoredAny> = serde_json::from_str(list).map_err(invalid)?;
        if counted.len() > MAX_OBJECTS {
            return Err(TextError::new(
                at,
                format!("the list holds more than the limit of {MAX_OBJECTS} objects"),
                "split it into several stacks, or list the file in .trueupignore if it is no manifest",
            ));
        }
        let found = place(
            text,
            at,
            serde_json::from_str::<Vec<&RawValue>>(list).map_err(invalid)?,
        );
        for (at, item) in &found {
            measure(item, 0, *at, &mut Budget::default())?;
            parse(item).map_err(|error| syntax_error(&error, *at))?;
        }
        items = Some(
            found
                .into_iter()
                .map(|(at, item)| (at, Cow::Borrowed(item)))
                .collect(),
        );
    }
    Ok(Document {
        at,
        root,
        items,
        source: (text, at, 0),
        verbatim: true,
    })
}

/// The tree of an item that has passed a parser once.
pub fn tree(text: &str) -> Value {
    parse(text).unwrap_or_default()
}

/// The whole document as one tree, with its `items` back in place.
pub fn into_value(document: Document) -> Value {
    let Some(items) = document.items else {
        return document.root;
    };
    let items = items.iter().map(|(_, text)| tree(text)).collect();
    match document.root {
        Value::Object(mut entries) => {
            entries.insert("items".into(), items);
            entries.into()
        }
        _ => items,
    }
}

fn parse(text: &str) -> serde_json::Result<Value> {
    let mut reader = Deserializer::from_str(text);
    reader.disable_recursion_limit();
    let mut value = Value::deserialize(&mut reader)?;
    normalize_numbers(&mut value);
    Ok(value)
}

fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            for entry in entries.values_mut() {
                normalize_numbers(entry);
            }
        }
        Value::Array(items) => {
            for item in items {
                normalize_numbers(item);
            }
        }
        Value::Number(number) if !number.is_i64() => {
            *value = whole_if_possible(number.as_f64().unwrap_or_default());
        }
        _ => {}
    }
}

/// The positions of parts that were borrowed from `text`, in order.
fn place<'a>(
    text: &'a str,
    mut at: Position,
    parts: impl IntoIterator<Item = &'a RawValue>,
) -> Vec<(Position, &'a str)> {
    let mut passed = 0;
    let placed = parts.into_iter().map(|part| {
        let offset = part.get().as_ptr().addr() - text.as_ptr().addr();
        at = at.after(&text[passed..offset]);
        passed = offset;
        (at, part.get())
    });
    placed.collect()
}

/// Applies the limits to valid JSON before a tree is built from it.
fn measure(
    text: &str,
    mut depth: usize,
    at: Position,
    budget: &mut Budget,
) -> Result<(), TextError> {
    let mut quoted = false;
    let mut escaped = false;
    let mut memory = text.len();
    for byte in text.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            _ if quoted => {}
            b'{' | b'[' => {
                depth += 1;
                memory += if byte == b'{' { MAP } else { 2 * NODE };
                check_depth(depth, at)?;
            }
            b'}' | b']' => depth -= 1,
            b',' => memory += NODE,
            _ => {}
        }
    }
    budget.allocate(memory, at)
}

fn syntax_error(error: &serde_json::Error, start: Position) -> TextError {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let at = start.plus(Position {
        line: error.line().max(1),
        column: error.column().max(1),
    });
    TextError::new(at, format!("invalid JSON: {cause}"), "correct the syntax")
}
