//! The names in a bundle. Released bundles have them, so they never change.

use crate::object::Checksum;
use crate::oci::Descriptor;
use crate::programs::{Offered, Version};

pub const VERSION: &str = "1";

pub const INDEX: &str = "index.json";
pub const SIGNATURE: &str = "index.json.sig";

// The annotations of the index.
pub const FORMAT: &str = "trueup.bundle.format";
pub const SERIAL: &str = "trueup.bundle.serial";
pub const SOURCE: &str = "trueup.bundle.source";

// The types of the layers.
pub const FILES: &str = "application/vnd.trueup.files.v1.tar+gzip";
pub const IMAGE: &str = "application/vnd.trueup.image-archive.v1.tar";
pub const PROGRAM: &str = "application/vnd.trueup.program.v1+gzip";

// The annotations of a program. They speak of the file once it is unpacked.
pub const PROGRAM_DIGEST: &str = "trueup.program.digest";
pub const PROGRAM_SIZE: &str = "trueup.program.size";
pub const PROGRAM_VERSION: &str = "trueup.program.version";

pub fn blob_path(digest: Checksum) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

/// What the descriptor of a program says.
pub fn offered(blob: &Descriptor) -> Option<Offered> {
    Some(Offered {
        name: blob.annotation(Descriptor::TITLE)?.into(),
        digest: Checksum::parse(blob.annotation(PROGRAM_DIGEST)?)?,
        size: blob.annotation(PROGRAM_SIZE)?.parse().ok()?,
        architecture: blob.platform.as_ref().map(|it| it.architecture.clone()),
        version: (blob.annotation(PROGRAM_VERSION)).and_then(Version::first_in),
    })
}
