//! The objects of one document, which may be a list of them.

use std::sync::Arc;

use serde_json::Value;

use super::document::{Document, Expand, Position, TextError, Unexpanded};
use super::events::{Part, locate};
use super::json;
use super::limits::MAX_OBJECTS;
use super::parsed::{MAX_ERRORS, Parsed};
use super::report::Reporter;
use crate::diagnostic::{Diagnostic, Origin};
use crate::object::field_error::FieldError;
use crate::object::manifest::Object;

/// What is wrong with one object. They are placed once their document is done, all in one pass.
pub struct UnplacedError {
    at: Position,
    object: Option<String>,
    error: FieldError,
    fatal: bool,
}

pub struct Unpacker<'a, 'r, 'p> {
    pub source: &'a Arc<str>,
    pub namespace: &'a str,
    pub secret: bool,
    pub reporter: &'a Reporter<'r>,
    pub expand: Option<Expand<'a>>,
    pub prepare: &'a mut (dyn FnMut(&mut Value) -> bool + 'p),
    pub parsed: &'a mut Parsed,
    pub findings: Vec<UnplacedError>,
}

impl Unpacker<'_, '_, '_> {
    pub fn unpack(mut self, document: Document) {
        let (text, start, index) = document.source;
        self.document(document);
        self.place_findings(text, start, index);
    }

    /// Places the findings. Their paths start at the `index`th document of `text`, which begins at `start`.
    fn place_findings(&mut self, text: &str, start: Position, index: usize) {
        if self.findings.is_empty() {
            return;
        }
        let paths: Vec<_> = self
            .findings
            .iter()
            .map(|finding| &finding.error.path[..])
            .collect();
        let places = locate(text, index, &paths, Part::Key);
        for (finding, place) in std::mem::take(&mut self.findings).into_iter().zip(places) {
            let at = place.map_or(finding.at, |place| start.plus(place));
            let error = TextError::new(at, finding.error.message, finding.error.remedy);
            let diagnostic = Diagnostic {
                object: finding.object,
                ..self.reporter.diagnostic(error)
            };
            if finding.fatal {
                self.parsed.errors.push(diagnostic);
            } else {
                self.parsed.warnings.push(diagnostic);
            }
        }
    }

    fn document(&mut self, document: Document) {
        let is_map = document.root.is_object();
        match &document.items {
            Some(items) if !is_map || is_list(&document.root) => {
                for (index, (at, text)) in items.iter().enumerate() {
                    if self.has_had_enough() {
                        return;
                    }
                    if document.verbatim {
                        // Within its own text, an error is placed without parsing the whole list again.
                        self.value(json::tree(text), &document.root, *at, Vec::new());
                        self.place_findings(text, *at, 0);
                        continue;
                    }
                    let path = is_map
                        .then(|| "items".to_owned())
                        .into_iter()
                        .chain([index.to_string()]);
                    self.value(json::tree(text), &document.root, *at, path.collect());
                }
            }
            None if document.root.is_null() => {}
            _ => {
                let at = document.at;
                self.value(json::into_value(document), &Value::Null, at, Vec::new());
            }
        }
    }

    fn value(&mut self, mut value: Value, list: &Value, at: Position, path: Vec<String>) {
        if self.has_had_enough() {
            return;
        }
        let unnamed = |message: String, remedy| {
            let error = FieldError {
                path: path.clone(),
                message,
                remedy,
            };
            UnplacedError {
                at,
                object: None,
                error,
                fatal: true,
            }
        };
        if !value.is_object() {
            let remedy = "list the file in .trueupignore if it is no manifest";
            return self.findings.push(unnamed(
                "this is not a map with apiVersion and kind".into(),
                remedy,
            ));
        }
        if is_list(&value) && (value["items"].is_array() || value["items"].is_null()) {
            let Value::Array(items) = value["items"].take() else {
                return;
            };
            for (index, item) in items.into_iter().enumerate() {
                self.value(
                    item,
                    &value,
                    at,
                    [&path[..], &["items".into(), index.to_string()]].concat(),
                );
            }
            return;
        }
        let item_kind = list["kind"]
            .as_str()
            .and_then(|kind| kind.strip_suffix("List"));
        if let Some(kind) = item_kind.filter(|kind| !kind.is_empty() && value["kind"].is_null()) {
            value["kind"] = kind.into();
            if value["apiVersion"].is_null() {
                value["apiVersion"] = list["apiVersion"].clone();
            }
        }
        if let Some(Err(error)) = self.expand.map(|expand| expand_strings(&mut value, expand)) {
            let remedy = error.remedy;
            let message = self.reporter.message(TextError::unexpanded(at, error));
            return self.findings.push(unnamed(message, remedy));
        }
        if !(self.prepare)(&mut value) {
            return;
        }
        if self.parsed.objects.len() == MAX_OBJECTS {
            let message = format!("the file holds more than the limit of {MAX_OBJECTS} objects");
            self.findings
                .push(unnamed(message, "split it into several stacks"));
        }
        self.object(value, at, &path);
    }

    fn has_had_enough(&self) -> bool {
        let has_failed = self.findings.last().is_some_and(|finding| finding.fatal);
        self.parsed.objects.len() > MAX_OBJECTS
            || self.parsed.errors.len() >= MAX_ERRORS
            || has_failed && self.findings.len() > 2 * MAX_ERRORS
    }

    fn object(&mut self, value: Value, at: Position, path: &[String]) {
        let metadata = &value["metadata"];
        let parts = [&value["kind"], &metadata["namespace"], &metadata["name"]].map(Value::as_str);
        let named = parts[0]
            .and(parts[2])
            .map(|_| parts.into_iter().flatten().collect::<Vec<_>>().join("/"));
        let mut note = |error: FieldError, fatal| {
            let error = FieldError {
                path: [path, &error.path].concat(),
                ..error
            };
            self.findings.push(UnplacedError {
                at,
                object: named.clone(),
                error,
                fatal,
            });
        };
        if metadata["ownerReferences"]
            .as_array()
            .is_some_and(|owners| !owners.is_empty())
        {
            let message =
                "it has ownerReferences, so the cluster deletes it whenever that owner is absent";
            note(
                FieldError::new(&["metadata", "ownerReferences"], message, "remove them"),
                false,
            );
        }
        let origin = Origin {
            source: self.source.clone(),
            line: self.reporter.line(at.line),
        };
        match Object::new(value, self.namespace, origin) {
            Ok(mut object) => {
                // The server refuses a misspelt kind, but its values are no less secret for that.
                object.sensitive |=
                    self.secret || object.kind().kind().eq_ignore_ascii_case("secret");
                object.decrypted = self.secret;
                self.parsed.objects.push(Arc::new(object));
            }
            Err(errors) => {
                for error in errors {
                    note(error, true);
                }
            }
        }
    }
}

/// A custom kind may end in `List` or have `items`, but unlike a list it has a name.
fn is_list(value: &Value) -> bool {
    let kind = value["kind"].as_str().unwrap_or_default();
    kind == "List"
        || kind.ends_with("List") && value["metadata"]["name"].is_null() && value["spec"].is_null()
}

pub fn expand_strings(value: &mut Value, expand: Expand) -> Result<(), Unexpanded> {
    match value {
        Value::String(text) if text.contains('$') => *text = expand(text)?,
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| expand_strings(item, expand))?,
        Value::Object(entries) => {
            for (key, mut value) in std::mem::take(entries) {
                expand_strings(&mut value, expand)?;
                entries.insert(expand(&key)?, value);
            }
        }
        _ => {}
    }
    Ok(())
}
