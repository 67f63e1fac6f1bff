//! Which parts of each kind of input are secret.

use std::io::{self, Read};

use flate2::read::GzDecoder;
use serde_json::Value;

use super::provenance::{Provenance, words};
use crate::object::text::{MAX_FILE_BYTES, Reader, decode_lossy};
use crate::render::input::InputKind;

/// The greatest depth of charts in charts, each as an archive.
const MAX_ARCHIVE_DEPTH: usize = 4;

/// The fields by which an object, a patch or a kustomization refers to objects and to their fields.
const REFERENCES: [&str; 16] = [
    "apiVersion",
    "behavior",
    "fieldPath",
    "fieldPaths",
    "from",
    "group",
    "kind",
    "labelSelector",
    "name",
    "namePrefix",
    "nameSuffix",
    "namespace",
    "op",
    "path",
    "type",
    "version",
];

/// The keywords of a JSON Schema whose values a validator repeats.
const SCHEMA_RULES: [&str; 10] = [
    "const",
    "enum",
    "format",
    "maxLength",
    "maximum",
    "minLength",
    "minimum",
    "pattern",
    "required",
    "type",
];

impl Provenance {
    /// Adds an input's words. `bytes` are decrypted already, if the input was `encrypted`.
    pub fn add_input(&mut self, kind: InputKind, bytes: Vec<u8>, encrypted: bool) {
        if kind == InputKind::Archive {
            // What cannot be unpacked here, helm cannot read or quote either.
            let _ = self.add_archive(&bytes, 1);
            return;
        }
        let text = decode_lossy(&bytes);
        match kind {
            InputKind::Values => self.add_documents(&text, Self::add_values),
            InputKind::Kustomization | InputKind::Patch => {
                self.add_documents(&text, Self::add_patch)
            }
            InputKind::Manifest if encrypted => self.add_documents(&text, Self::add_patch),
            InputKind::Env => self.add_assignments(&text),
            InputKind::Data | InputKind::Archive => self.add_lines(&text),
            _ if encrypted => self.add_lines(&text),
            InputKind::Manifest => self.add_documents(&text, Self::add_manifest),
            InputKind::Template => self.add_template(&text),
            InputKind::Schema => self.add_documents(&text, Self::add_schema),
            InputKind::Description => self.add_description(&text),
        }
    }

    fn add_archive(&mut self, bytes: &[u8], depth: usize) -> io::Result<()> {
        let mut archive = tar::Archive::new(GzDecoder::new(bytes).take(MAX_FILE_BYTES));
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = entry.path()?.to_string_lossy().into_owned();
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            self.add_name(&path);
            match InputKind::in_chart(&path) {
                InputKind::Archive if depth < MAX_ARCHIVE_DEPTH => {
                    self.add_archive(&content, depth + 1)?
                }
                InputKind::Archive => {}
                kind => self.add_input(kind, content, false),
            }
        }
        Ok(())
    }

    /// Adds the values of YAML documents. In text that does not parse, nothing tells a key from a value, so all of it
    /// is secret.
    fn add_documents(&mut self, text: &str, add: fn(&mut Self, &Value)) {
        let Ok(documents) = Reader::new("", "").values(text) else {
            return self.add_lines(text);
        };
        for document in &documents {
            add(self, document);
        }
    }

    fn add_lines(&mut self, text: &str) {
        self.add_secret(text);
        for line in text.lines() {
            self.add_secret(line.trim());
        }
    }

    /// Adds the values of `KEY=value` lines.
    fn add_assignments(&mut self, text: &str) {
        for line in text.lines() {
            match line.split_once('=') {
                // Base64 on a line of its own ends in `=` too.
                Some((key, value)) if is_plain_key(key) && !value.trim_matches('=').is_empty() => {
                    self.add_name(key);
                    self.add_secret(value);
                }
                _ => self.add_secret(line),
            }
        }
    }

    /// Adds a key. YAML makes keys of `{hunter2}` and of `{password:hunter2}`, so an odd key or one with no value is
    /// secret.
    fn add_key(&mut self, key: &str, value: &Value) {
        if is_plain_key(key) && !value.is_null() {
            self.add_name(key);
        } else {
            self.add_secret(key);
        }
    }

    /// Adds every value as a secret.
    pub fn add_values(&mut self, value: &Value) {
        match value {
            Value::Object(entries) => {
                for (key, inner) in entries {
                    self.add_key(key, inner);
                    self.add_values(inner);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.add_values(item);
                }
            }
            Value::String(text) => self.add_lines(text),
            Value::Number(number) => self.add_secret(&number.to_string()),
            Value::Bool(_) | Value::Null => {}
        }
    }

    /// Adds a patch. Every value but the references is secret, since wrong indentation can move a literal under any
    /// key.
    fn add_patch(&mut self, value: &Value) {
        match value {
            Value::Object(entries) => {
                for (key, inner) in entries {
                    self.add_key(key, inner);
                    self.add_patch_field(key, inner);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.add_patch(item);
                }
            }
            _ => self.add_values(value),
        }
    }

    fn add_patch_field(&mut self, key: &str, value: &Value) {
        match (key, value) {
            ("data" | "stringData" | "binaryData" | "value" | "annotations", _) => {
                self.add_values(value)
            }
            ("literals", Value::Object(_)) => self.add_values(value),
            (_, Value::Array(items)) => {
                for item in items {
                    self.add_patch_field(key, item);
                }
            }
            ("literals", Value::String(text)) => self.add_assignments(text),
            (
                "patch" | "patches" | "patchesStrategicMerge" | "generators" | "transformers",
                Value::String(text),
            ) => {
                self.add_documents(text, Self::add_patch);
            }
            // The URL of a remote base may hold credentials.
            ("resources" | "bases" | "components", Value::String(text))
                if !text.contains(['@', '?', '\n']) =>
            {
                self.add_name(text);
            }
            (_, Value::String(text))
                if REFERENCES.contains(&key) && !text.contains([' ', '\n']) =>
            {
                self.add_name(text)
            }
            _ => self.add_patch(value),
        }
    }

    fn add_manifest(&mut self, object: &Value) {
        // With no kind it may be a piece of a Secret, parted from it by a stray `---`.
        let may_be_secret = object["kind"]
            .as_str()
            .is_none_or(|kind| kind.to_lowercase().starts_with("secret"));
        if may_be_secret || object["stringData"].is_object() || object["apiVersion"] == "builtin" {
            self.add_patch(object);
        } else if let Some(items) = object["items"].as_array() {
            for item in items {
                self.add_manifest(item);
            }
        } else {
            for name in [
                &object["kind"],
                &object["metadata"]["name"],
                &object["metadata"]["namespace"],
            ] {
                self.add_name(name.as_str().unwrap_or_default());
            }
            self.add_public(&object.to_string());
        }
    }

    /// What a Secret's template holds outside `{{ }}` is the Secret's own text.
    fn add_template(&mut self, template: &str) {
        let makes_secret = template
            .lines()
            .any(|line| line.contains("kind") && line.contains("Secret"));
        for piece in template.split("}}") {
            let (literal, action) = piece.split_once("{{").unwrap_or((piece, ""));
            if makes_secret {
                self.add_lines(literal);
            } else {
                self.add_public(literal);
            }
            self.add_public(action);
            for field in words(action).filter(|word| action[..word.start].ends_with('.')) {
                self.add_name(&action[field]);
            }
        }
    }

    fn add_schema(&mut self, schema: &Value) {
        for (key, inner) in schema.as_object().into_iter().flatten() {
            self.add_name(key);
            if SCHEMA_RULES.contains(&key.as_str()) && !inner.is_object() {
                self.add_name(&inner.to_string());
            } else {
                self.add_schema(inner);
            }
        }
        for item in schema.as_array().into_iter().flatten() {
            self.add_schema(item);
        }
    }

    /// Adds a chart's description. Helm starts the path of each template with the `name` or `alias` of its chart.
    fn add_description(&mut self, text: &str) {
        self.add_public(text);
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            if matches!(key.trim_start_matches([' ', '-']), "name" | "alias") {
                self.add_name(value);
            }
        }
    }
}

fn is_plain_key(key: &str) -> bool {
    key.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}
