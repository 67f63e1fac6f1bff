//! JSON patches. Unlike a rewritten pod, a patch keeps the fields that this release does not know.

use serde_json::{Value, json};

/// The operations that turn `before` into `after`.
pub fn between(before: &Value, after: &Value) -> Vec<Value> {
    let mut operations = Vec::new();
    compare("", before, after, &mut operations);
    operations
}

fn compare(path: &str, before: &Value, after: &Value, operations: &mut Vec<Value>) {
    let child = |key: &str| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
    match (before, after) {
        _ if before == after => {}
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().filter(|key| !after.contains_key(*key)) {
                operations.push(json!({"op": "remove", "path": child(key)}));
            }
            for (key, value) in after {
                let earlier = before.get(key).unwrap_or(&Value::Null);
                compare(&child(key), earlier, value, operations);
            }
        }
        // Containers. Replacing such a list would drop every field that the rules do not read.
        (Value::Array(before), Value::Array(after))
            if before.len() == after.len() && after.iter().all(Value::is_object) =>
        {
            for (index, (earlier, value)) in before.iter().zip(after).enumerate() {
                compare(&child(&index.to_string()), earlier, value, operations);
            }
        }
        // On a key that exists, `add` replaces.
        _ => operations.push(json!({"op": "add", "path": path, "value": after})),
    }
}
