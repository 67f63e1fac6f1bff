//! Finds SOPS ciphertext in objects, which means that a file was not decrypted on its way there.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::input::InputKind;
use super::job::{Job, Recipe};
use crate::files::read_bytes;
use crate::object::text::{Reader, decode};
use crate::object::{Diagnostic, Object};

const START: &str = "ENC[AES256_GCM,data:";

/// SOPS keeps its metadata at the end, so a file that was cut short no longer looks encrypted.
pub fn in_values(objects: &[Arc<Object>]) -> impl Iterator<Item = Diagnostic> {
    let remedy = "restore the whole file, with its `sops` section";
    objects
        .iter()
        .filter(|object| has_encrypted_value(object))
        .map(|object| diagnostic(object, remedy))
}

/// Ciphertext that a generator or a template has put inside a value, or into base64. A manifest may carry an
/// encrypted file on purpose, for its program to decrypt, and a chart may too.
pub fn passed_through(job: &Job, objects: &[Arc<Object>]) -> Vec<Diagnostic> {
    let found = objects.iter().filter(|object| !has_encrypted_value(object));
    let mut found: Vec<_> = found.map(|object| (object, in_object(object))).collect();
    found.retain(|(_, ciphertexts)| !ciphertexts.is_empty());
    if found.is_empty() {
        return Vec::new();
    }
    match job.recipe {
        Recipe::Sops => found.clear(),
        Recipe::Helm(_) => {
            let values = texts(job, &[InputKind::Values])
                .flat_map(|text| in_text(&text))
                .collect();
            found.retain(|(_, ciphertexts)| !ciphertexts.is_disjoint(&values));
        }
        Recipe::Kustomize(_) => {
            let manifests = texts(job, &[InputKind::Manifest, InputKind::Patch]);
            let declared = manifests.flat_map(|text| {
                Reader::new("", "default")
                    .read(&text, &mut |_| true)
                    .objects
            });
            let meant = declared.flat_map(|object| in_object(&object)).collect();
            found.retain(|(_, ciphertexts)| !ciphertexts.is_subset(&meant));
        }
    }
    let remedy = "keep the encrypted file whole and on this node, and name it by a relative path or in `valuesFiles`";
    found
        .into_iter()
        .map(|(object, _)| diagnostic(object, remedy))
        .collect()
}

fn has_encrypted_value(object: &Object) -> bool {
    object.json().contains(":\"ENC[AES256_GCM,data:")
}

fn diagnostic(object: &Object, remedy: &str) -> Diagnostic {
    let diagnostic =
        Diagnostic::new("it holds SOPS ciphertext that was not decrypted").at(&object.origin);
    Diagnostic {
        object: Some(object.declared.to_string()),
        column: diagnostic.line.map(|_| 1),
        ..diagnostic.with_remedy(remedy)
    }
}

fn texts(job: &Job, kinds: &[InputKind]) -> impl Iterator<Item = String> {
    let inputs = job
        .inputs
        .iter()
        .filter(|input| kinds.contains(&input.kind));
    inputs.filter_map(|input| decode(read_bytes(&input.path).ok()?.bytes).ok())
}

fn in_object(object: &Object) -> BTreeSet<String> {
    let mut found = in_text(object.json());
    let field = match object.kind().pair() {
        ("", "Secret") => "data",
        ("", "ConfigMap") => "binaryData",
        _ => return found,
    };
    let value = object.to_value(&object.declared);
    for encoded in value[field]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(_, entry)| entry.as_str())
    {
        let mut bytes = BASE64_STANDARD
            .decode(encoded.replace(['\n', '\r'], ""))
            .unwrap_or_default();
        // This leaves the ASCII letters of UTF-16 and UTF-32.
        bytes.retain(|byte| *byte != 0);
        found.extend(in_text(&String::from_utf8_lossy(&bytes)));
    }
    found
}

/// The encrypted part of each `ENC[AES256_GCM,data:…,iv:…]`.
fn in_text(text: &str) -> BTreeSet<String> {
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
