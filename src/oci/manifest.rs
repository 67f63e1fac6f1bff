//! As much of OCI's manifests and indexes as we read and write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::platform::Platform;
use crate::object::Checksum;
use crate::transfer::Failure;

/// An image manifest, which has `layers`, or an index, which has `manifests`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Manifest {
    pub schema_version: u32,
    pub media_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Descriptor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Descriptor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<Descriptor>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: Checksum,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Manifest {
    pub const IMAGE: &str = "application/vnd.oci.image.manifest.v1+json";
    pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";

    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        serde_json::from_slice(bytes)
            .map_err(|error| Failure::refused(format!("it is no OCI manifest: {error}")))
    }

    /// The manifest of an artifact, for which an index of that one manifest may stand. `text_of` checks digests.
    pub fn of_artifact(
        digest: Checksum,
        mut text_of: impl FnMut(Checksum) -> Result<Vec<u8>, Failure>,
    ) -> Result<Self, Failure> {
        let mut outer = Self::parse(&text_of(digest)?)?;
        if outer.manifests.is_empty() {
            return Ok(outer);
        }
        let entry = outer.only_entry().ok_or_else(|| {
            Failure::refused(format!(
                "{digest} is an index of several manifests; give one of them a tag of its own"
            ))
        })?;
        let mut manifest = Self::parse(&text_of(entry.digest)?)?;
        manifest.annotations.append(&mut outer.annotations);
        Ok(manifest)
    }

    /// OCI's first version left the type out.
    pub fn stated_or_evident_type(&self) -> &str {
        match self.media_type.as_str() {
            "" if self.manifests.is_empty() => Self::IMAGE,
            "" => Self::INDEX,
            stated => stated,
        }
    }

    /// The entry of an index that suits `machine` best. One that names no platform comes last.
    pub fn entry_for(&self, machine: &Platform) -> Option<&Descriptor> {
        let rank = |entry: &Descriptor| match &entry.platform {
            Some(platform) => platform.rank_on(machine),
            None => Some(u8::MAX),
        };
        let fitting = self.manifests.iter().filter(|it| rank(it).is_some());
        fitting.min_by_key(|it| rank(it))
    }

    /// The one manifest of an index that has no other. `docker buildx` adds attestations, for no known platform.
    pub fn only_entry(&self) -> Option<&Descriptor> {
        let is_attestation =
            |it: &&Descriptor| it.platform.as_ref().is_some_and(Platform::is_unknown);
        let mut entries = self.manifests.iter().filter(|it| !is_attestation(it));
        entries.next().filter(|_| entries.next().is_none())
    }
}

impl Descriptor {
    /// The annotation that names a layer's file.
    pub const TITLE: &str = "org.opencontainers.image.title";

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}
