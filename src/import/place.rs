//! The lines that an omission is about. kustomize tells only the file of an object.

use std::path::Path;

use serde_json::Value;

use super::fields::text_at;
use crate::object::text::{declarations, decode_lossy};

/// The line of a field, such as `spec.test.enable`, or of as much of it as the file has.
pub fn line_of_field(file: &Path, object: &Value, field: &str) -> Option<u32> {
    let text = decode_lossy(&std::fs::read(file).ok()?).to_string();
    let name = text_at(object, "/metadata/name");
    let mut alike = declarations(&text, |_| true);
    alike.retain(|declared| declared.value["kind"] == object["kind"]);
    // A kustomization may have given it a prefix, a suffix or a namespace.
    let declared = alike.iter().rev().max_by_key(|declared| {
        let written = text_at(&declared.value, "/metadata/name");
        let namespace = &declared.value["metadata"]["namespace"];
        (
            name.contains(written).then_some(written.len()),
            *namespace == object["metadata"]["namespace"],
        )
    })?;
    if field.is_empty() {
        return Some(declared.line);
    }
    let keys: Vec<_> = field.split('.').map(str::to_owned).collect();
    declared.place_of(&keys, "").line
}

/// The first line that holds the text.
pub fn line_with(file: &Path, wanted: &str) -> Option<u32> {
    let text = decode_lossy(&std::fs::read(file).ok()?).to_string();
    let found = (1..).zip(text.lines()).find(|(_, it)| it.contains(wanted));
    found.map(|(line, _)| line)
}
