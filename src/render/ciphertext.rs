//! Finds SOPS ciphertext in objects, which means that a file was not decrypted on its way there.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::files::read_file;
use super::input::InputKind;
use super::spec::RenderSpec;
use crate::diagnostic::Diagnostic;
use crate::object::Object;
use crate::object::text::{decode, decode_lossy};

const START: &str = "ENC[AES256_GCM,data:";

/// Finds ciphertext that is left in values. SOPS keeps its metadata at the end, so a file that was cut short no longer
/// looks encrypted.
pub fn in_values(objects: &[Arc<Object>]) -> impl Iterator<Item = Diagnostic> {
    let remedy = "restore the whole file, with its `sops` section";
    objects
        .iter()
        .filter(|object| has_encrypted_value(object))
        .map(|object| not_decrypted(object, remedy))
}

/// Which ciphertext a job's objects may hold inside a value, as an encrypted file for their own program to decrypt.
pub enum AllowedCiphertext {
    Any,
    AllBut(BTreeSet<String>),
    Only(BTreeSet<String>),
}

impl AllowedCiphertext {
    fn covers(&self, found: &BTreeSet<String>) -> bool {
        match self {
            Self::Any => true,
            Self::AllBut(forbidden) => found.is_disjoint(forbidden),
            Self::Only(allowed) => found.is_subset(allowed),
        }
    }
}

/// Finds ciphertext that a generator or a template has put inside a value, or into base64.
pub fn embedded(
    objects: &[Arc<Object>],
    allowed: impl FnOnce() -> AllowedCiphertext,
) -> Vec<Diagnostic> {
    let remedy = "keep the encrypted file whole and on this node, and name it by a relative path or in `valuesFiles`";
    let allowed = std::cell::LazyCell::new(allowed);
    let mut errors = Vec::new();
    // `in_values` reports the others.
    for object in objects.iter().filter(|object| !has_encrypted_value(object)) {
        let found = in_object(object);
        if !found.is_empty() && !allowed.covers(&found) {
            errors.push(not_decrypted(object, remedy));
        }
    }
    errors
}

fn has_encrypted_value(object: &Object) -> bool {
    object.json().contains(":\"ENC[AES256_GCM,data:")
}

fn not_decrypted(object: &Object, remedy: &str) -> Diagnostic {
    let error =
        Diagnostic::new("it holds SOPS ciphertext that was not decrypted").at(&object.origin);
    Diagnostic {
        object: Some(object.declared.to_string()),
        column: error.line.map(|_| 1),
        ..error.with_remedy(remedy)
    }
}

/// The job's inputs of these kinds, as they lie on the disk.
pub fn input_texts(spec: &RenderSpec, kinds: &[InputKind]) -> impl Iterator<Item = String> {
    let inputs = spec
        .inputs
        .iter()
        .filter(|input| kinds.contains(&input.kind));
    inputs.filter_map(|input| decode(read_file(&input.path).ok()?.bytes).ok())
}

pub fn in_object(object: &Object) -> BTreeSet<String> {
    let mut found = in_text(object.json());
    let base64_field = match object.kind().pair() {
        ("", "Secret") => "data",
        ("", "ConfigMap") => "binaryData",
        _ => return found,
    };
    let value = object.to_value(&object.declared);
    let Some(entries) = value[base64_field].as_object() else {
        return found;
    };
    for encoded in entries.values().filter_map(|entry| entry.as_str()) {
        let bytes = BASE64_STANDARD
            .decode(encoded.replace(['\n', '\r'], ""))
            .unwrap_or_default();
        found.extend(in_text(&decode_lossy(&bytes)));
    }
    found
}

/// The encrypted part of each `ENC[AES256_GCM,data:…,iv:…]`.
pub fn in_text(text: &str) -> BTreeSet<String> {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    let parts = text
        .split(START)
        .skip(1)
        .map(|rest| rest.split(|c| !is_base64(c)).next().unwrap_or_default());
    parts
        .filter(|part| !part.is_empty())
        .map(str::to_owned)
        .collect()
}
