//! Keeps what an artifact's proof needs, while the registry is at hand.

use std::path::PathBuf;

use super::cosign::SignedDocument;
use crate::object::Checksum;
use crate::oci::{Descriptor, Manifest, Registry};
use crate::sources::remote::fetch::Fetch;
use crate::sources::remote::parts;
use crate::transfer::Failure;

pub const SIGNATURES: &str = "signatures";

pub(super) fn stage(
    fetch: &Fetch,
    registry: &mut Registry,
    digest: Checksum,
    signatures: &[SignedDocument],
    (layers, files): (&[Descriptor], &[PathBuf]),
) -> Result<(), Failure> {
    if !fetch.source.configures {
        return Ok(());
    }
    let signatures = serde_json::json!(signatures).to_string();
    let mut documents = vec![(SIGNATURES.into(), signatures.into_bytes())];
    Manifest::of_artifact(digest, |digest| {
        let text = registry.manifest_text(digest)?;
        documents.push((digest.hex(), text.clone()));
        Ok(text)
    })?;
    let digests = layers.iter().map(|layer| layer.digest);
    let blobs: Vec<_> = digests.zip(files.iter().map(AsRef::as_ref)).collect();
    parts::stage(fetch, &digest.to_string(), &documents, &blobs)
}
