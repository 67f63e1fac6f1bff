//! Every string in an object, with the way to it.

use serde_json::Value;

pub struct TextField<'a> {
    /// Keys and indexes from the root.
    pub path: Vec<String>,
    pub text: &'a str,
}

pub fn text_fields(root: &Value) -> Vec<TextField<'_>> {
    let mut found = Vec::new();
    collect(root, &mut Vec::new(), &mut found);
    found
}

fn collect<'a>(value: &'a Value, path: &mut Vec<String>, found: &mut Vec<TextField<'a>>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(entries) => entries.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => (0..)
            .map(|index: usize| index.to_string())
            .zip(items)
            .collect(),
        Value::String(text) => {
            let path = path.clone();
            return found.push(TextField { path, text });
        }
        _ => return,
    };
    for (key, child) in children {
        path.push(key);
        collect(child, path, found);
        path.pop();
    }
}
