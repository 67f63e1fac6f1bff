//! Which of the files that an import writes hold a Secret, or a part of one, in clear text.

use std::collections::HashSet;

use serde_json::Value;

use super::fields::scalar_text;
use super::objects::entries;
use crate::object::text::{Reader, decode};
use crate::render::SopsFormat;

/// What the other tool's Secrets hold, reduced by [`gist`].
#[derive(Default)]
pub struct SecretValues(HashSet<String>);

impl SecretValues {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let secrets = objects.into_iter().filter(|object| is_secret(object));
        let texts = secrets
            .flat_map(|secret| entries(secret).into_values())
            .filter_map(|bytes| decode(bytes).ok());
        Self(
            texts
                .map(|text| gist(&text))
                .filter(|gist| !gist.is_empty())
                .collect(),
        )
    }

    /// Whether the file declares a Secret, or has one of the values as its text or as a scalar.
    pub fn are_in(&self, path: &str, bytes: Vec<u8>) -> bool {
        if SopsFormat::detect(path, &bytes).is_some() {
            return false;
        }
        let text = decode(bytes).unwrap_or_default();
        let documents = Reader::new("", "").values(&text).unwrap_or_default();
        self.0.contains(&gist(&text)) || documents.iter().any(|document| self.are_below(document))
    }

    fn are_below(&self, value: &Value) -> bool {
        match value {
            Value::Object(fields) => {
                is_secret(value) || fields.values().any(|field| self.are_below(field))
            }
            Value::Array(items) => items.iter().any(|item| self.are_below(item)),
            scalar => scalar_text(scalar).is_some_and(|text| self.0.contains(&gist(&text))),
        }
    }
}

/// A mere reference to a Secret has a kind too, but no values.
fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret" && !entries(object).is_empty()
}

/// A text without what a converter adds or drops: quotes, line ends, and the `$` that escapes a variable.
fn gist(text: &str) -> String {
    text.replace(|c: char| c.is_whitespace() || "'\"$".contains(c), "")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_found_whole_as_a_file_of_values_and_as_one_value() {
        let values = json!({"pin": "'1234'", "values.yaml": "password: ${a}\n", "none": ""});
        let secret = json!({"kind": "Secret", "stringData": values});
        let public = json!({"kind": "ConfigMap", "data": {"site": "oslo"}});
        let secrets = SecretValues::of([&secret, &public]);
        for (text, expected) in [
            (
                "{kind: List, items: [{kind: Secret, data: {a: Yg==}}]}",
                true,
            ),
            ("password: $${a}\n", true),
            ("helm: {values: {pin: 1234}}", true),
            ("vars: {SITE: oslo, EMPTY: ''}", false),
            ("valuesFrom: [{kind: Secret, name: a}]", false),
            (
                "kind: Secret\ndata:\n  a: ENC[AES256_GCM,data:AA==]\nsops:\n  mac: a\n",
                false,
            ),
            ("", false),
        ] {
            assert_eq!(secrets.are_in("a.yaml", text.into()), expected, "{text}");
        }
    }
}
