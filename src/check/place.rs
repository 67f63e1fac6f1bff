//! From a field of an object to its line in a file.

use std::path::Path;

use serde_json::Value;

use super::stack_folder::text_of;
use crate::diagnostic::Diagnostic;
use crate::object::Object;
use crate::object::text::{Declaration, declarations};
use crate::render::names;

/// Places a finding as near to the field as can be told, and at worst at the object's origin. `stack` is its file or
/// folder.
pub fn placed(
    diagnostic: Diagnostic,
    object: &Object,
    field: &[String],
    stack: &str,
) -> Diagnostic {
    let source = &*object.origin.source;
    let place = if object.origin.line > 0 {
        in_manifest(object, field)
    } else if names::KUSTOMIZATIONS.contains(&names::split(source).1) {
        in_kustomization(object, field, stack)
    } else {
        in_template(source, field)
    };
    let Some(place) = place else {
        return diagnostic.at(&object.origin);
    };
    Diagnostic {
        file: place.file,
        line: place.line,
        column: place.column,
        snippet: place.snippet.filter(|_| !object.sensitive),
        ..diagnostic
    }
}

fn in_manifest(object: &Object, field: &[String]) -> Option<Diagnostic> {
    let file = &*object.origin.source;
    let text = text_of(Path::new(file))?;
    let line = object.origin.line;
    let all = declarations(&text, |section| section.contains_line(line));
    // SOPS lays the decrypted text out anew, so there the lines can differ.
    let is_it =
        |it: &&Declaration| it.line == line || object.decrypted && declares(&it.value, object);
    Some(all.iter().find(is_it)?.place_of(field, file))
}

/// Finds an object's place in a kustomization. kustomize does not say where an object came from. The document that has
/// the field's very value is the one, and failing that the only one of that kind and name.
fn in_kustomization(object: &Object, field: &[String], stack: &str) -> Option<Diagnostic> {
    let rendered = object.to_value(&object.declared);
    let mut namesakes = Vec::new();
    let files = ignore::WalkBuilder::new(stack)
        .standard_filters(false)
        .sort_by_file_path(Path::cmp)
        .build();
    for entry in files.flatten() {
        let is_manifest = |file: &&str| names::manifest_stem(file).is_some();
        let (Some(file), Some(text)) = (
            entry.path().to_str().filter(is_manifest),
            text_of(entry.path()),
        ) else {
            continue;
        };
        let found = declarations(&text, |section| section.text.contains(object.kind().kind()));
        for declaration in found.iter().filter(|it| declares(&it.value, object)) {
            let own = value_at(&declaration.value, field);
            if own.is_some() && own == value_at(&rendered, field) {
                return Some(declaration.place_of(field, file));
            }
            namesakes.push(declaration.place_of(field, file));
        }
    }
    let [only] = namesakes.try_into().ok()?;
    Some(only)
}

/// A template is no YAML, so this goes by the field's key, if just one line has it.
fn in_template(file: &str, field: &[String]) -> Option<Diagnostic> {
    let key = format!("{}:", field.last()?);
    let text = text_of(Path::new(file))?;
    let has_key = |line: &str| line.trim_start_matches([' ', '-']).starts_with(&key);
    let lines: Vec<_> = (1..)
        .zip(text.lines())
        .filter(|(_, it)| has_key(it))
        .collect();
    let [(line, _)] = lines[..] else {
        return None;
    };
    Some(Diagnostic {
        line: Some(line),
        ..Diagnostic::default().in_file(file)
    })
}

/// A kustomization can add a prefix and a suffix to the name.
fn declares(document: &Value, object: &Object) -> bool {
    let name = document["metadata"]["name"].as_str();
    document["kind"] == object.kind().kind()
        && name.is_some_and(|name| object.declared.name().contains(name))
}

pub fn value_at<'a>(value: &'a Value, field: &[String]) -> Option<&'a Value> {
    field.iter().try_fold(value, |value, key| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    })
}
