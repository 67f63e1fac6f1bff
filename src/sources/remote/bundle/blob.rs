//! One part of a bundle that is being written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};

use crate::disk::checksum_of;
use crate::oci::Descriptor;

/// A blob, and where its bytes are.
pub struct Blob {
    pub descriptor: Descriptor,
    pub content: File,
}

impl Blob {
    pub fn new(media_type: &str, mut content: File) -> io::Result<Self> {
        content.rewind()?;
        let descriptor = Descriptor {
            media_type: media_type.into(),
            digest: checksum_of(&content)?,
            size: content.metadata()?.len(),
            platform: None,
            annotations: BTreeMap::new(),
        };
        Ok(Self {
            descriptor,
            content,
        })
    }

    pub fn of_bytes(media_type: &str, bytes: &[u8]) -> io::Result<Self> {
        let mut content = tempfile::tempfile()?;
        content.write_all(bytes)?;
        Self::new(media_type, content)
    }
}
