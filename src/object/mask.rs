//! Hiding the values of a sensitive object.

use serde_json::Value;

use super::keys;

pub const MASK: &str = "***";

/// For objects that are `sensitive`. Keys stay. A Secret loses its data. A decrypted value may stand
/// anywhere, so an object that was `decrypted` loses every value but its identity.
pub fn mask(object: &mut Value, decrypted: bool) {
    let secret = !decrypted && object["kind"] == "Secret" && object["apiVersion"] == "v1";
    for (key, value) in object.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("apiVersion" | "kind", _) => {}
            ("type" | "immutable", _) if secret => {}
            ("metadata", Value::Object(metadata)) => {
                for (key, value) in metadata {
                    match key.as_str() {
                        "name" | "namespace" => {}
                        _ if !secret => hide(value),
                        _ => {
                            let copy = value.get_mut(keys::LAST_APPLIED);
                            copy.into_iter().for_each(hide);
                        }
                    }
                }
            }
            (_, value) => hide(value),
        }
    }
}

fn hide(value: &mut Value) {
    match value {
        Value::Object(entries) => entries.values_mut().for_each(hide),
        Value::Array(items) => items.iter_mut().for_each(hide),
        Value::Null => {}
        _ => *value = MASK.into(),
    }
}
