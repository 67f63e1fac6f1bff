//! Hiding the values of a sensitive object.

use serde_json::Value;

use super::keys;

pub const MASK: &str = "***";

/// Hides the values of an object that is `sensitive`. Keys stay. A Secret loses its data. A decrypted value may stand
/// anywhere, so an object that was `decrypted` loses every value but its identity.
pub fn mask(object: &mut Value, decrypted: bool) {
    let is_plain_secret = !decrypted && object["kind"] == "Secret" && object["apiVersion"] == "v1";
    let Some(fields) = object.as_object_mut() else {
        return;
    };
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("apiVersion" | "kind", _) => {}
            ("type" | "immutable", _) if is_plain_secret => {}
            ("metadata", Value::Object(metadata)) => {
                let others = metadata
                    .iter_mut()
                    .filter(|(key, _)| *key != "name" && *key != "namespace");
                for (_, value) in others {
                    if !is_plain_secret {
                        hide(value);
                    } else if let Some(copy) = value.get_mut(keys::LAST_APPLIED) {
                        hide(copy);
                    }
                }
            }
            (_, value) => hide(value),
        }
    }
}

fn hide(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            for entry in entries.values_mut() {
                hide(entry);
            }
        }
        Value::Array(items) => {
            for item in items {
                hide(item);
            }
        }
        Value::Null => {}
        _ => *value = MASK.into(),
    }
}
