//! The values that SOPS keeps secret in a file, for whoever has to keep them out of other text.

use serde_json::Value;

use super::decrypt;
use super::encryption::SopsFormat;
use super::files::read_file;
use super::stage::Stage;
use crate::object::PrivateValues;
use crate::object::text::{Reader, decode};

/// An object's identity is shown everywhere, even if its whole file is encrypted.
const IDENTITY: [&str; 4] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
];

/// The values of the encrypted inputs, or `None` if one cannot be decrypted.
pub fn of_inputs(stage: &Stage) -> Option<PrivateValues> {
    let mut values = PrivateValues::default();
    for input in &stage.spec.inputs {
        let Some(format) = input.encrypted else {
            continue;
        };
        let encrypted = decode(read_file(&input.path).ok()?.bytes).ok()?;
        let plain = decrypt::plaintext(stage, input).ok()?;
        values.extend(of_file(
            format,
            &encrypted,
            &String::from_utf8_lossy(&plain),
        ));
    }
    Some(values)
}

fn of_file(format: SopsFormat, encrypted: &str, plain: &str) -> PrivateValues {
    let mut values = PrivateValues::default();
    let documents = |text| Reader::new("", "").values(text).ok();
    let trees = match format {
        SopsFormat::Yaml | SopsFormat::Json => documents(encrypted).zip(documents(plain)),
        SopsFormat::Dotenv | SopsFormat::Ini | SopsFormat::Binary => None,
    };
    let Some((encrypted, plain)) = trees else {
        values.insert(plain);
        for (_, value) in plain.lines().filter_map(|line| line.split_once(['=', ':'])) {
            values.insert(value.trim().trim_matches(['"', '\'']));
        }
        return values;
    };
    for (encrypted, mut plain) in encrypted.iter().zip(plain) {
        if plain["kind"].is_string() {
            for pointer in IDENTITY {
                if let Some(part) = plain.pointer_mut(pointer) {
                    *part = Value::Null;
                }
            }
        }
        collect(encrypted, &plain, &mut values);
    }
    values
}

/// Collects the secret values. SOPS can leave keys unencrypted, and what reads the same in both is no secret.
fn collect(encrypted: &Value, plain: &Value, values: &mut PrivateValues) {
    match plain {
        _ if encrypted == plain => {}
        Value::Null => {}
        Value::Object(entries) => {
            for (key, inner) in entries {
                collect(&encrypted[key], inner, values);
            }
        }
        Value::Array(items) => {
            for (index, inner) in items.iter().enumerate() {
                collect(&encrypted[index], inner, values);
            }
        }
        Value::String(text) => values.insert_base64(text),
        other => values.insert(&other.to_string()),
    }
}
