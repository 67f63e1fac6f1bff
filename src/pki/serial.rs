//! The authority that signs clients' certificates, which is replaced to end all of them at once.
//!
//! It follows from the cluster's key and a serial, so no new secret has to be stored: a kill at any step, a backup or
//! a second node comes to the same one. The cluster's own authority goes on signing servers, so pods notice nothing.

use std::path::PathBuf;

use anyhow::Context;
use rcgen::KeyPair;
use ring::hmac;

use super::certificate::Credential;
use super::keys::Keys;
use crate::disk::{Format, Layout, ReadError};

const NOTE: Format = Format {
    name: "credentials-serial",
    version: 1,
};
/// PKCS #8 for an Ed25519 key, up to its 32 bytes, from RFC 8410. Any 32 bytes are such a key.
const ED25519_PREFIX: [u8; 16] = [
    0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20,
];

/// The highest `credentialsSerial` that was ever set. It never falls, or a lost config would bring credentials back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(pub u64);

impl Serial {
    /// Reads the serial, and changes nothing. A damaged note counts as none, since the config restores it.
    pub fn read(layout: &Layout) -> Result<Self, ReadError> {
        match NOTE.read_json(&note(layout)) {
            Err(ReadError::Damaged { .. }) => Ok(Self::default()),
            read => Ok(Self(read?.unwrap_or_default())),
        }
    }

    /// Makes it the one in force, unless that is higher. The caller holds the state lock.
    pub fn raise(self, layout: &Layout) -> anyhow::Result<()> {
        if self > Self::read(layout)? {
            let written = NOTE.write_json(&note(layout), &self.0);
            written.with_context(|| format!("cannot write {}", note(layout).display()))?;
        }
        Ok(())
    }

    pub(super) fn client_authority(self, keys: &Keys) -> anyhow::Result<Credential> {
        if self == Self::default() {
            return Ok(keys.ca.clone());
        }
        let name = format!("trueup-client-ca-{}", self.0);
        let secret = hmac::Key::new(hmac::HMAC_SHA256, keys.ca.key.as_bytes());
        let seed = hmac::sign(&secret, name.as_bytes());
        let key = KeyPair::try_from([&ED25519_PREFIX, seed.as_ref()].concat())?;
        Credential::authority_with(&name, &key)
    }
}

fn note(layout: &Layout) -> PathBuf {
    layout.root().join(NOTE.name)
}
