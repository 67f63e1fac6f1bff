//! Reads objects that nothing has checked yet.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::fields::{scalar_text, text_at};

pub fn group_of(object: &Value) -> &str {
    let parts = text_at(object, "/apiVersion").split_once('/');
    parts.map_or("", |(group, _)| group)
}

pub fn namespace_of(object: &Value) -> &str {
    match text_at(object, "/metadata/namespace") {
        "" => "default",
        namespace => namespace,
    }
}

/// What a ConfigMap or a Secret holds. A value that SOPS has encrypted is given as it stands.
pub fn entries(object: &Value) -> BTreeMap<String, Vec<u8>> {
    let mut entries = BTreeMap::new();
    for field in ["data", "stringData"] {
        let is_base64 = field == "data" && object["kind"] == "Secret";
        for (key, value) in object[field].as_object().into_iter().flatten() {
            let text = scalar_text(value).unwrap_or_default();
            let decoded = is_base64.then(|| BASE64_STANDARD.decode(text.replace('\n', "")).ok());
            entries.insert(key.clone(), decoded.flatten().unwrap_or(text.into_bytes()));
        }
    }
    entries
}
