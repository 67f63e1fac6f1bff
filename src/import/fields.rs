//! A spec from which a converter takes what it knows, so that the rest can be listed.

use serde_json::{Map, Value};

use crate::diagnostic::Diagnostic;

pub struct Fields {
    rest: Value,
}

impl Fields {
    pub fn of_spec(object: &Value) -> Self {
        Self {
            rest: object["spec"].clone(),
        }
    }

    /// Takes a value, which is `Null` if it is not set.
    pub fn take(&mut self, pointer: &str) -> Value {
        let value = self.rest.pointer_mut(pointer);
        value.map(Value::take).unwrap_or_default()
    }

    /// Takes a text, and gives `None` if it is empty. `version: 2` counts as text.
    pub fn text(&mut self, pointer: &str) -> Option<String> {
        let text = scalar_text(self.rest.pointer(pointer)?)?;
        self.take(pointer);
        Some(text).filter(|text| !text.is_empty())
    }

    /// A variable gives the word, and not the boolean.
    pub fn flag(&mut self, pointer: &str) -> Option<bool> {
        let flag = scalar_text(self.rest.pointer(pointer)?)?.parse().ok()?;
        self.take(pointer);
        Some(flag)
    }

    pub fn list(&mut self, pointer: &str) -> Vec<Value> {
        let list = self.rest.pointer_mut(pointer).and_then(Value::as_array_mut);
        list.map(std::mem::take).unwrap_or_default()
    }

    pub fn map(&mut self, pointer: &str) -> Map<String, Value> {
        let map = self
            .rest
            .pointer_mut(pointer)
            .and_then(Value::as_object_mut);
        map.map(std::mem::take).unwrap_or_default()
    }

    /// Passes over settings of the other tool's own machinery, such as how often it polls.
    pub fn ignore(&mut self, pointers: &[&str]) {
        for pointer in pointers {
            self.take(pointer);
        }
    }

    /// Takes the field if it asks for what trueup does anyway, and returns whether it did.
    pub fn ignore_if(&mut self, pointer: &str, usual: &[&str]) -> bool {
        let value = self.rest.pointer(pointer).and_then(scalar_text);
        let is_usual = value.is_some_and(|value| usual.contains(&value.as_str()));
        if is_usual {
            self.take(pointer);
        }
        is_usual
    }

    /// An omission for each field that was not taken, with that field's name. None has its value.
    pub fn omissions(self) -> Vec<(String, Diagnostic)> {
        self.omissions_below("spec")
    }

    /// The same for a spec that lies deeper in its object.
    pub fn omissions_below(self, field: &str) -> Vec<(String, Diagnostic)> {
        let mut left = Vec::new();
        collect_names(field.to_owned(), &self.rest, 2, &mut left);
        let omission = |name: String| {
            let omission = Diagnostic::new(format!("not carried over: {name}"));
            (
                name,
                omission.with_remedy("see whether the stack works without"),
            )
        };
        left.into_iter().map(omission).collect()
    }
}

pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The text at a JSON pointer, which is empty if there is none.
pub fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    let text = value.pointer(pointer).and_then(Value::as_str);
    text.unwrap_or_default()
}

fn collect_names(name: String, value: &Value, depth: usize, names: &mut Vec<String>) {
    match value {
        _ if is_unset(value) => {}
        Value::Object(entries) if depth > 0 => {
            for (key, child) in entries {
                collect_names(format!("{name}.{key}"), child, depth - 1, names);
            }
        }
        _ => names.push(name),
    }
}

fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.iter().all(is_unset),
        Value::Object(entries) => entries.values().all(is_unset),
        Value::String(text) => text.is_empty(),
        _ => false,
    }
}
