//! Lays layers over the box's own settings.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::layer::{Layer, Layers, Pin};
use super::rules::refuse_fixed_keys;
use super::unpacked::Unpacked;
use crate::config::document::{PATH_KEYS, merge};
use crate::config::lists::FILE_KEYS;
use crate::diagnostic::Diagnostic;

/// The keys by which git and OCI pick a revision.
const PICKS: [&str; 5] = ["branch", "tag", "semver", "commit", "digest"];

/// Returns the pointers of the merged values that were decrypted.
pub fn lay_over(
    merged: &mut Map<String, Value>,
    layers: &Layers,
    schema: &Value,
    errors: &mut Vec<Diagnostic>,
) -> BTreeSet<String> {
    let mut decrypted = BTreeSet::new();
    for layer in layers.iter() {
        for document in &layer.documents {
            let first = errors.len();
            errors.extend(refuse_fixed_keys(document));
            let settings = Value::Object(document.file().settings(schema, errors));
            errors[first..].sort_by_key(|error| (error.line, error.column));
            decrypted.retain(|pointer: &String| !replaces(&settings, pointer));
            decrypted.extend(document.decrypted.iter().cloned());
            if let Value::Object(settings) = settings {
                merge(merged, settings);
            }
        }
        if let Some(pin) = &layer.ring.pin {
            hold(merged, layer, pin, &mut decrypted);
        }
    }
    decrypted
}

/// Whether these settings take the place of the value at `pointer`.
fn replaces(settings: &Value, pointer: &str) -> bool {
    let mut value = settings;
    for key in pointer.split('/').skip(1) {
        match value.as_object().map(|entries| entries.get(key)) {
            Some(Some(inner)) => value = inner,
            Some(None) => return false,
            None => break,
        }
    }
    true
}

/// Where the ring's config names the same server, all else in it counts, such as a change of keys.
fn hold(
    merged: &mut Map<String, Value>,
    layer: &Layer,
    pin: &Pin,
    decrypted: &mut BTreeSet<String>,
) {
    let entries = merged.get_mut("sources").and_then(Value::as_array_mut);
    let mut entries = entries.into_iter().flatten().enumerate();
    let Some((place, entry)) = entries.find(|(_, entry)| entry["name"] == *layer.source) else {
        return;
    };
    let has_same_server = |kind: &&str| {
        pin.entry[kind]["url"].is_string() && pin.entry[kind]["url"] == entry[kind]["url"]
    };
    let kind = ["git", "oci"].into_iter().find(has_same_server);
    match kind.filter(|_| layer.sets_sources()) {
        Some(kind) => {
            for (key, value) in entry[kind].as_object_mut().into_iter().flatten() {
                if PICKS.contains(&key.as_str()) {
                    *value = pin.entry[kind][key].clone();
                }
            }
        }
        None => *entry = pin.entry.clone(),
    }
    let pointers = pin.decrypted.iter();
    decrypted.extend(pointers.map(|pointer| format!("/sources/{place}{pointer}")));
}

/// Puts the path of the unpacked file in the place of each label. Returns the labels, each with the key that has it.
pub fn resolve_labels(
    merged: &mut Value,
    layers: &Layers,
    unpacked: &Unpacked,
) -> BTreeMap<String, &'static str> {
    let mut labels = BTreeMap::new();
    let lists = ["sources", "helmRepositories", "backup.repository"];
    for key in PATH_KEYS.iter().copied().chain(lists) {
        let Some(value) = merged.pointer_mut(&format!("/{}", key.replace('.', "/"))) else {
            continue;
        };
        Layer::visit_paths(value, &mut |inner, path| {
            // The box's own paths are absolute, `source:NAME` places a source, and a server has another scheme.
            let is_label = match key {
                "directories" | "backup.repository" => {
                    path.starts_with("source:") && path.contains('/') || !path.contains(':')
                }
                _ => true,
            };
            if !is_label || path.starts_with('/') {
                return;
            }
            let key = if inner == "path" { "sources.path" } else { key };
            labels.insert(path.clone(), key);
            if let Some(file) = layers.file(path) {
                *path = unpacked.path_of(path, file).to_string_lossy().into();
            }
        });
    }
    labels
}

impl Layer {
    /// Visits each path in the value of a key that holds paths, or in entries such as those of `sources`. It is given
    /// with its key in the entry.
    pub fn visit_paths(value: &mut Value, visit: &mut dyn FnMut(&str, &mut String)) {
        fn walk(key: &str, value: &mut Value, visit: &mut dyn FnMut(&str, &mut String)) {
            match value {
                Value::String(path) if key.is_empty() || FILE_KEYS.contains(&key) => {
                    visit(key, path)
                }
                Value::Array(items) => {
                    for item in items {
                        walk(key, item, visit);
                    }
                }
                Value::Object(entries) => {
                    for (key, inner) in entries {
                        walk(key, inner, visit);
                    }
                }
                _ => {}
            }
        }
        walk("", value, visit);
    }
}
