//! The reply to our last apply, against which drift is judged, and its stored form.

use super::object::Live;
use crate::plan::hashes::{AppliedHash, Fingerprint, ObjectKey, UidHash};
use crate::status::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Baseline {
    /// The hash of the annotations that we sent.
    pub applied_hash: AppliedHash,
    pub fingerprint: Fingerprint,
    pub uid: UidHash,
    pub generation: i64,
    pub version: u64,
    pub adopted: bool,
    /// When a write of ours last changed the object; 0 if unknown.
    pub changed: Timestamp,
}

impl Baseline {
    pub const STORED_SIZE: usize = 64;

    pub fn of(live: &Live, applied_hash: AppliedHash, changed: Timestamp) -> Self {
        Self {
            applied_hash,
            fingerprint: live.fingerprint(),
            uid: live.uid_hash(),
            generation: live.generation,
            version: live.version,
            adopted: live.adopted,
            changed,
        }
    }

    pub fn encode(&self, key: ObjectKey) -> impl Iterator<Item = u8> + use<> {
        let words = [
            key.0,
            self.applied_hash.0,
            self.fingerprint.0,
            self.uid.0,
            self.generation as u64,
            self.version,
            self.adopted.into(),
            self.changed.0,
        ];
        words.into_iter().flat_map(u64::to_le_bytes)
    }

    pub fn decode(bytes: &[u8; Self::STORED_SIZE]) -> (ObjectKey, Self) {
        let [
            key,
            applied_hash,
            fingerprint,
            uid,
            generation,
            version,
            adopted,
            changed,
        ] = std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
        let baseline = Self {
            applied_hash: AppliedHash(applied_hash),
            fingerprint: Fingerprint(fingerprint),
            uid: UidHash(uid),
            generation: generation as i64,
            version,
            adopted: adopted != 0,
            changed: Timestamp(changed),
        };
        (ObjectKey(key), baseline)
    }
}
