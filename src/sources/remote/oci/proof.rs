//! An artifact's proof: its signatures, its manifests and its layers.

use std::path::Path;

use super::artifact::{add_layers, content_layers, created};
use super::cosign::{self, Keys, SignedDocument};
use super::staging::SIGNATURES;
use crate::config::{OciSource, Source};
use crate::object::Checksum;
use crate::oci::Manifest;
use crate::sources::remote::parts::{Floor, Parts, forged};
use crate::sources::remote::tree::Tree;
use crate::transfer::Failure;

pub fn prove(
    source: &Source,
    oci: &OciSource,
    offer: &str,
    parts: Parts,
    scratch: &Path,
    tree: &mut Tree,
) -> Result<Floor, Failure> {
    let digest = Checksum::parse(offer).filter(|it| oci.digest.is_none_or(|pin| pin == *it));
    let digest = digest.ok_or_else(forged)?;
    let documents: Vec<SignedDocument> =
        serde_json::from_slice(&parts.read(SIGNATURES)?).map_err(|_| forged())?;
    let keys = Keys::read(&source.verify.cosign_keys)?;
    let found = documents.iter().map(|it| Ok(it.check(&keys, digest)));
    let repositories: Vec<_> = source.verify.signed_as.iter().chain([&oci.url]).collect();
    let signature = cosign::choose(found.collect(), digest, &repositories)?;
    let manifest = Manifest::of_artifact(digest, |digest| parts.read_checked(digest))?;
    let layers = content_layers(&manifest)?;
    let files = layers.iter().map(|it| parts.copy_checked(it, scratch));
    add_layers(tree, layers, &files.collect::<Result<Vec<_>, _>>()?)?;
    Ok(Floor {
        revision: digest.to_string(),
        serial: signature.serial,
        created: created(&manifest),
        ..Floor::default()
    })
}
