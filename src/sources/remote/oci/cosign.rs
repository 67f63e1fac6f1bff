//! cosign's signatures with a key, in both forms: a Sigstore bundle that refers to the artifact, and the older layer
//! under a `.sig` tag. Nothing is asked of a transparency log.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::signature::{self as ring_signature, UnparsedPublicKey, VerificationAlgorithm};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use crate::config::OciUrl;
use crate::object::Checksum;
use crate::oci::{Descriptor, Registry, registry_host};
use crate::transfer::{Failure, read_text};

const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const LEGACY_SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const PREDICATE_TYPE: &str = "dev.sigstore.bundle.predicateType";
const SIGNING: &str = "https://sigstore.dev/cosign/sign/v1";
/// How many of the newest signatures of either form are looked at.
const MAX_SIGNATURES: usize = 32;
/// Attestations and SBOMs are referrers too, and a scanner may add one each day.
const MAX_REFERRERS: usize = 256;
/// With a log's proof a signature has about 10 KB. A larger bundle is an attestation.
const LARGEST_SIGNATURE: u64 = 256 << 10;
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
    /// The serial from `cosign sign -a serial=N`.
    pub serial: Option<u64>,
    /// The repository from `-a repository=HOST/NAME`, or else the one that cosign has named. Its bundles may name none.
    pub repository: Option<String>,
    /// The checksum of the key that made it.
    pub key: Checksum,
}

/// A signature as a registry holds it. Its field names are stored.
#[derive(Serialize, Deserialize)]
pub struct SignedDocument {
    /// A Sigstore bundle, or the older form's payload, in base64.
    blob: String,
    /// That of the older form.
    signature: Option<String>,
}

impl SignedDocument {
    pub fn check(&self, keys: &Keys, digest: Checksum) -> Option<Signature> {
        let blob = BASE64_STANDARD.decode(&self.blob).ok()?;
        match &self.signature {
            Some(signature) => keys.check_legacy(&blob, signature, digest),
            None => keys.check_bundle(&blob, digest),
        }
    }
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

    pub fn has(&self, key: Checksum) -> bool {
        self.0.iter().any(|one| Checksum::of(one) == key)
    }

    /// The checksum of the key, if one of these has signed.
    fn signer_of(&self, message: &[u8], signature: &str) -> Option<Checksum> {
        let signature = BASE64_STANDARD.decode(signature).ok()?;
        let verifies = |key, algorithm| {
            let key = UnparsedPublicKey::new(algorithm, key);
            key.verify(message, &signature).is_ok()
        };
        let mut keys = self.0.iter();
        let key = keys.find(|key| {
            ALGORITHMS
                .iter()
                .any(|algorithm| verifies(*key, *algorithm))
        });
        key.map(Checksum::of)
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
        let key = self.signer_of(payload, signature)?;
        let is_valid = critical["type"] == "cosign container image signature"
            && critical["image"]["docker-manifest-digest"] == digest.to_string();
        let named = &critical["identity"]["docker-reference"];
        is_valid.then(|| Signature::with(key, named, &claim["optional"]))
    }

    /// Checks a signature in the form of a Sigstore bundle.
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
        let key = signatures.find_map(|one| self.signer_of(&message, one["sig"].as_str()?))?;
        let statement: Value = serde_json::from_slice(&payload).ok()?;
        let mut subjects = statement["subject"].as_array()?.iter();
        let subject = subjects.find(|subject| subject["digest"]["sha256"] == digest.hex())?;
        // Else any attestation by the same key would pass, even one that says the artifact is unsafe.
        let is_valid =
            kind == "application/vnd.in-toto+json" && statement["predicateType"] == SIGNING;
        is_valid.then(|| Signature::with(key, &subject["name"], &subject["annotations"]))
    }
}

impl Signature {
    fn with(key: Checksum, named: &Value, annotations: &Value) -> Self {
        let repository = annotations["repository"].as_str().or(named.as_str());
        Self {
            serial: annotations["serial"]
                .as_str()
                .and_then(|text| text.parse().ok()),
            // in-toto writes `_` for a subject with no name.
            repository: repository
                .filter(|name| !matches!(*name, "" | "_"))
                .map(Into::into),
            key,
        }
    }
}

/// Whether a signature that names this repository, or none, counts for one of these.
pub fn counts_for(named: Option<&str>, repositories: &[&OciUrl]) -> bool {
    named.is_none_or(|named| {
        let mut allowed = repositories.iter();
        allowed.any(|url| repository_of(url.as_str()) == repository_of(named))
    })
}

/// The host and the name, however a reference spells them, and with no tag or digest.
fn repository_of(reference: &str) -> (String, &str) {
    let reference = reference.trim_start_matches("oci://");
    let (host, rest) = reference.split_once('/').unwrap_or((reference, ""));
    let name = rest.split([':', '@']).next().unwrap_or_default();
    let host = host.trim_end_matches(":443").to_lowercase();
    (registry_host(&host).into(), name.trim_end_matches('/'))
}

/// Any one valid signature suffices, if it counts for one of `repositories`. Of several, the one with the highest
/// serial is taken. One that cannot be had is passed over, since anyone who may push can add such a one.
/// Each valid one is added to `valid`.
pub fn verify(
    registry: &mut Registry,
    keys: &Keys,
    digest: Checksum,
    repositories: &[&OciUrl],
    valid: &mut Vec<SignedDocument>,
) -> Result<Signature, Failure> {
    let mut check = |blob: Vec<u8>, signature: Option<&str>| {
        let document = SignedDocument {
            blob: BASE64_STANDARD.encode(blob),
            signature: signature.map(Into::into),
        };
        document
            .check(keys, digest)
            .inspect(|_| valid.push(document))
    };
    let tag = format!("manifests/sha256-{}", digest.hex());
    let mut found = Vec::new();
    for layer in bundle_layers(registry, digest, &tag)? {
        let bundle = registry.small_blob(&layer);
        found.push(bundle.map(|bundle| check(bundle, None)));
    }
    let legacy = registry
        .manifest_at(&format!("{tag}.sig"))?
        .unwrap_or_default();
    let layers = legacy.layers.iter().rev().filter(|it| is_small(it));
    for layer in layers.take(MAX_SIGNATURES) {
        if let Some(signature) = layer.annotation(LEGACY_SIGNATURE) {
            let payload = registry.small_blob(layer);
            found.push(payload.map(|payload| check(payload, Some(signature))));
        }
    }
    choose(found, digest, repositories)
}

pub(super) fn choose(
    found: Vec<Result<Option<Signature>, Failure>>,
    digest: Checksum,
    repositories: &[&OciUrl],
) -> Result<Signature, Failure> {
    let is_signed = !found.is_empty();
    let failure = found.iter().find_map(|one| one.as_ref().err()).cloned();
    let valid = found.into_iter().flatten().flatten();
    let (ours, borrowed): (Vec<_>, Vec<_>) =
        valid.partition(|it| counts_for(it.repository.as_deref(), repositories));
    if let Some(best) = ours.into_iter().max_by_key(|it| it.serial) {
        return Ok(best);
    }
    if let Some(failure) = failure {
        return Err(failure);
    }
    let refusal = match borrowed.first().and_then(|it| it.repository.as_deref()) {
        Some(other) => format!(
            "is signed for another repository, {other}; sign it for this one, or for a mirror set `verify.signedAs`"
        ),
        None if is_signed => {
            "has no valid signature by a key from `verify`; sign it with one, or add its key, which must be of the kind P-256, P-384 or RSA".into()
        }
        None => "is not signed; sign it with `cosign sign --key`".into(),
    };
    Err(Failure::refused(format!("{digest} {refusal}")))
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
    let may_sign = |one: &&Descriptor| {
        is_small(one)
            && one
                .annotation(PREDICATE_TYPE)
                .is_none_or(|it| it == SIGNING)
    };
    let mut layers = Vec::new();
    for referrer in referrers
        .manifests
        .iter()
        .rev()
        .filter(may_sign)
        .take(MAX_REFERRERS)
    {
        let manifest = registry.manifest_at(&format!("manifests/{}", referrer.digest))?;
        let is_bundle =
            |layer: &Descriptor| layer.media_type.starts_with(BUNDLE) && is_small(layer);
        layers.extend(
            manifest
                .unwrap_or_default()
                .layers
                .into_iter()
                .find(is_bundle),
        );
    }
    Ok(layers)
}

fn is_small(blob: &Descriptor) -> bool {
    blob.size <= LARGEST_SIGNATURE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_counts_for_its_repository_however_that_is_spelled() {
        let table = [
            ("host:5000/shops", "oci://host:5000/shops", true),
            (
                "host:5000/shops:stable@sha256:ab",
                "oci://host:5000/shops/",
                true,
            ),
            (
                "index.docker.io/team/shops",
                "oci://docker.io/team/shops",
                true,
            ),
            ("Host:443/shops", "oci://host/shops", true),
            ("host:5000/lab", "oci://host:5000/shops", false),
            ("host:5000/shops/lab", "oci://host:5000/shops", false),
            ("host:5001/shops", "oci://host:5000/shops", false),
            ("shops", "oci://host/shops", false),
        ];
        for (named, url, counts) in table {
            let url = OciUrl::try_from(url.to_owned()).unwrap();
            assert_eq!(counts_for(Some(named), &[&url]), counts, "{named}");
        }
    }
}
