//! cosign's signatures with a key, in both forms: a Sigstore bundle that refers to the artifact, and the older layer
//! under a `.sig` tag. Nothing is asked of a transparency log.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::signature::{self as ring_signature, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::Value;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::manifest::Descriptor;
use super::registry::Registry;
use crate::object::Checksum;
use crate::transfer::{Failure, read_text};

const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const LEGACY_SIGNATURE: &str = "dev.cosignproject.cosign/signature";
/// Of either form, the newest that are looked at.
const MAX_SIGNATURES: usize = 32;
/// A key fits one of these at most, but for the hash of P-384, which differs between cosign's releases.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &ring_signature::ECDSA_P256_SHA256_ASN1,
    &ring_signature::ECDSA_P384_SHA256_ASN1,
    &ring_signature::ECDSA_P384_SHA384_ASN1,
    &ring_signature::RSA_PKCS1_2048_8192_SHA256,
    &ring_signature::ED25519,
];

pub struct Keys(Vec<Vec<u8>>);

/// What a valid signature says besides the digest.
#[derive(Debug, PartialEq)]
pub struct Signature {
    /// From `cosign sign -a serial=N`.
    pub serial: Option<u64>,
}

impl Keys {
    pub fn read(files: &[PathBuf]) -> Result<Self, Failure> {
        let mut keys = Vec::new();
        for file in files {
            let found = Self::parse(&read_text(file)?).0;
            if found.is_empty() {
                let file = file.display();
                return Err(Failure::refused(format!(
                    "{file} holds no public key; name cosign.pub"
                )));
            }
            keys.extend(found);
        }
        Ok(Self(keys))
    }

    pub fn parse(text: &str) -> Self {
        let key_of = |pem: Pem| {
            let (_, info) = SubjectPublicKeyInfo::from_der(&pem.contents).ok()?;
            Some(info.subject_public_key.data.to_vec())
        };
        let blocks = Pem::iter_from_buffer(text.as_bytes()).map_while(Result::ok);
        Self(blocks.filter_map(key_of).collect())
    }

    fn have_signed(&self, message: &[u8], signature: &str) -> bool {
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        let verifies = |key, algorithm| {
            let key = UnparsedPublicKey::new(algorithm, key);
            key.verify(message, &signature).is_ok()
        };
        self.0
            .iter()
            .any(|key| ALGORITHMS.iter().any(|algorithm| verifies(key, *algorithm)))
    }

    /// The signature in a layer of the older form, if it is valid and is for this digest.
    pub fn check_legacy(
        &self,
        payload: &[u8],
        signature: &str,
        digest: Checksum,
    ) -> Option<Signature> {
        let claim: Value = serde_json::from_slice(payload).ok()?;
        let critical = &claim["critical"];
        let is_valid = self.have_signed(payload, signature)
            && critical["type"] == "cosign container image signature"
            && critical["image"]["docker-manifest-digest"] == digest.to_string();
        is_valid.then(|| Signature::with(&claim["optional"]))
    }

    /// The same for a bundle.
    pub fn check_bundle(&self, bundle: &[u8], digest: Checksum) -> Option<Signature> {
        let bundle: Value = serde_json::from_slice(bundle).ok()?;
        let envelope = &bundle["dsseEnvelope"];
        let kind = envelope["payloadType"].as_str()?;
        let payload = BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?;
        let prefix = format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len());
        let message = [prefix.as_bytes(), &payload].concat();
        let mut signatures = envelope["signatures"]
            .as_array()?
            .iter()
            .take(MAX_SIGNATURES);
        let is_signed = signatures
            .any(|one| self.have_signed(&message, one["sig"].as_str().unwrap_or_default()));
        let statement: Value = serde_json::from_slice(&payload).ok()?;
        let mut subjects = statement["subject"].as_array()?.iter();
        let subject = subjects.find(|subject| subject["digest"]["sha256"] == digest.hex())?;
        // Else any attestation by the same key would pass, even one that says the artifact is unsafe.
        let is_valid = is_signed
            && kind == "application/vnd.in-toto+json"
            && statement["predicateType"] == "https://sigstore.dev/cosign/sign/v1";
        is_valid.then(|| Signature::with(&subject["annotations"]))
    }
}

impl Signature {
    fn with(annotations: &Value) -> Self {
        Self {
            serial: annotations["serial"]
                .as_str()
                .and_then(|text| text.parse().ok()),
        }
    }
}

/// Any one valid signature suffices. Of several, the one with the highest serial counts.
pub fn verify(
    registry: &mut Registry,
    keys: &Keys,
    digest: Checksum,
) -> Result<Signature, Failure> {
    let tag = format!("manifests/sha256-{}", digest.hex());
    let mut found = Vec::new();
    for layer in bundle_layers(registry, digest, &tag)? {
        found.push(keys.check_bundle(&registry.small_blob(&layer)?, digest));
    }
    let legacy = registry
        .manifest_at(&format!("{tag}.sig"))?
        .unwrap_or_default();
    for layer in legacy.layers.iter().rev().take(MAX_SIGNATURES) {
        if let Some(signature) = layer.annotation(LEGACY_SIGNATURE) {
            found.push(keys.check_legacy(&registry.small_blob(layer)?, signature, digest));
        }
    }
    let refusal = if found.is_empty() {
        "is not signed; sign it with `cosign sign --key`"
    } else {
        "has no valid signature by a key from `verify`; sign it with one, or add its key"
    };
    let valid = found.into_iter().flatten();
    valid
        .max_by_key(|signature| signature.serial)
        .ok_or_else(|| Failure::refused(format!("{digest} {refusal}")))
}

/// Each referrer is opened, since cosign lists its own under another type than they have.
fn bundle_layers(
    registry: &mut Registry,
    digest: Checksum,
    tag: &str,
) -> Result<Vec<Descriptor>, Failure> {
    let referrers = match registry.manifest_at(&format!("referrers/{digest}"))? {
        Some(index) if !index.manifests.is_empty() => index,
        _ => registry.manifest_at(tag)?.unwrap_or_default(),
    };
    let mut layers = Vec::new();
    for referrer in referrers.manifests.iter().rev().take(MAX_SIGNATURES) {
        let manifest = registry.manifest_at(&format!("manifests/{}", referrer.digest))?;
        let mut own = manifest.unwrap_or_default().layers.into_iter();
        layers.extend(own.find(|layer| layer.media_type.starts_with(BUNDLE)));
    }
    Ok(layers)
}
